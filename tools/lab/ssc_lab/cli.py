"""The command line."""

import argparse
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import NoReturn

from ssc_lab import lab, network, parties, state
from ssc_lab.build import Build
from ssc_lab.errors import LabError
from ssc_lab.host import DASHBOARD
from ssc_lab.lab import Lab, Request

_MAX_HOSTS = 8
_MIN_MEMORY_MIB = 2048


def _open() -> Lab:
    return Lab(state.lab_folder(), Build.from_environment())


def _up(args: argparse.Namespace) -> None:
    if args.stock and args.image:
        raise LabError("a host image boots SSC: give only one of --stock and --image")
    request = Request(**{field.name: getattr(args, field.name) for field in fields(Request)})
    lab.up(state.lab_folder(), Build.from_environment(), request)
    hint = "ssc-lab ssh h1 -- xl info" if args.stock else 'eval "$(ssc-lab env alice)"; ssc login'
    print(f"The lab is up. Next: {hint}", file=sys.stderr)


def _down(args: argparse.Namespace) -> None:
    lab.down(state.lab_folder(), Build.from_environment(), args.purge)


def _kill(args: argparse.Namespace) -> None:
    current = _open()
    daemons = current.cloud.daemons if current.settings.cloud else {}
    if args.host in daemons:
        daemons[args.host].stop()
    else:
        current.host(args.host).power_off()


def _status(args: argparse.Namespace) -> None:
    current = _open()
    hosts = [
        {
            "name": host.name,
            "state": "running" if host.is_running() else "off",
            "enrolled": parties.is_enrolled(host),
            "address": host.address,
            "ssh_port": host.ports.ssh,
            "uplink": network.uplink_address(host.number),
            "folder": str(host.folder),
        }
        for host in current.hosts
    ]
    stock, stale = current.settings.stock, current.is_stale()
    if args.json:
        report = {"folder": str(current.folder), "stock": stock, "stale": stale, "hosts": hosts}
        print(json.dumps(report, indent=2))
        return
    print(f"{'Stock Xen' if stock else 'SSC'} lab in {current.folder}")
    row = "{name:<6}{state:<9}{enrolled:<10}{address:<17}{uplink}".format
    print(row(name="HOST", state="STATE", enrolled="ENROLLED", address="ADDRESS", uplink="UPLINK"))
    for host in hosts:
        print(row(**{**host, "enrolled": "yes" if host["enrolled"] else "no"}))
    if stale:
        print("It was made from another build: run `ssc-lab down --purge`, then `ssc-lab up`.")


def _env(args: argparse.Namespace) -> None:
    current = _open()
    if current.settings.stock:
        raise LabError("a stock lab has no tenants: use `ssc-lab ssh h1 -- xl ...`")
    front = current.host(DASHBOARD if current.settings.cloud else "h1")
    variables = {"SSC_LAB": str(current.folder), "SSC_ADDRESS": front.address}
    if args.name == "provider":
        variables["SSC_PROVIDER_HOME"] = str(parties.provider_home(current.folder))
        if current.settings.cloud:
            variables["SSC_CONTROLLER_HOME"] = str(current.cloud.home)
    else:
        variables["SSC_HOME"] = str(parties.tenant_home(current.folder, args.name))
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")
    programs = str(current.build.folder / "bin")
    if programs not in os.get_exec_path():
        print(f'export PATH={shlex.quote(programs)}:"$PATH"')


def _ssh(args: argparse.Namespace) -> None:
    host = _open().host(args.host)
    if not host.is_running():
        raise LabError(f"{host.name} is off: run `ssc-lab up`")
    os.chdir(host.folder)
    _become(host.ssh(*args.words), os.environ)


def _client(args: argparse.Namespace) -> None:
    uplink = _open().network
    _become([*uplink.enter(), *(args.words or ["bash"])], uplink.client_environment())


def _become(command: list[str], env: Mapping[str, str]) -> NoReturn:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, env)


def _host_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_HOSTS:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MAX_HOSTS}, not {text!r}")
    return int(text)


def _mebibytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+)(?:([MG])(?:i?B)?)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"give a size such as 6G or 3072M, not {text!r}")
    size = int(match[1]) * (1024 if match[2] in ("G", "g") else 1)
    if size < _MIN_MEMORY_MIB:
        raise argparse.ArgumentTypeError(f"a host needs at least {_MIN_MEMORY_MIB}M, not {size}M")
    return size


def _file(text: str) -> str:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return str(Path(text).resolve())


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="ssc-lab",
        description="Run real SSC hosts under QEMU, on loopback only.\n"
        "SSC_LAB names the lab's folder (default: ~/.local/state/ssc-lab).",
        epilog='example:\n  ssc-lab up\n  eval "$(ssc-lab env alice)"\n  ssc login',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, action: Callable[[argparse.Namespace], None], summary: str, example: str
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(action=action)
        return sub

    switch = argparse.BooleanOptionalAction
    up = command("up", _up, "make the lab, and start any host that is off", "ssc-lab up --hosts 2")
    up.add_argument("--hosts", type=_host_count, metavar="N", help="hosts h1 to hN (default: 1)")
    kind = up.add_mutually_exclusive_group()
    kind.add_argument("--stock", action="store_true", help="run Debian's Xen with xl, not SSC")
    kind.add_argument(
        "--cloud", action="store_true", help="add etcd, two controllers and the dashboard host d1"
    )
    up.add_argument(
        "--memory",
        dest="memory_mib",
        type=_mebibytes,
        metavar="SIZE",
        help="of each host (default: 4G)",
    )
    up.add_argument("--no-enrol", dest="enrol", action="store_false", help="skip enrolment")
    up.add_argument("--internet", action=switch, help="let Sdom0 reach this machine's networks")
    up.add_argument("--durable", action=switch, help="pass disk flushes on, which is slower")
    up.add_argument("--image", type=_file, metavar="FILE", help="boot this host disk image")
    up.add_argument(
        "--secure-boot",
        type=_file,
        metavar="VARS",
        help="enforce Secure Boot, with the keys in this file of OVMF's variables",
    )
    up.add_argument("--nvme", action="store_true", help="emulate NVMe and e1000e, not virtio")

    env = command(
        "env", _env, "print the shell variables of a tenant", 'eval "$(ssc-lab env alice)"'
    )
    env.add_argument("name", choices=[*parties.TENANTS, "provider"])

    ssh = command(
        "ssh",
        _ssh,
        "run a command, or a shell, as root in a host's Sdom0",
        "ssc-lab ssh h1 -- 'sscadm list | wc -l'",
    )
    ssh.add_argument("host")
    ssh.add_argument(
        "words", nargs="*", metavar="-- COMMAND", help="joined by spaces for the shell, as by ssh"
    )

    client = command(
        "client",
        _client,
        "run a command, or a shell, on the guests' network",
        "ssc-lab client -- curl http://192.0.2.2/",
    )
    client.add_argument("words", nargs="*", metavar="-- COMMAND", help="curl and iperf3 are there")

    status = command("status", _status, "list the hosts", "ssc-lab status --json")
    status.add_argument("--json", action="store_true", help="print JSON")

    kill = command("kill", _kill, "cut a host's power; `up` starts it again", "ssc-lab kill h1")
    kill.add_argument("host", help="in a cloud, also c1, c2 or etcd")

    down = command("down", _down, "cut the power of all hosts", "ssc-lab down --purge")
    down.add_argument("--purge", action="store_true", help="also delete all disks and keys")
    return top


def main() -> int:
    # argparse would drop a second `--` from the command's own words.
    ours, words = sys.argv[1:], []
    if ours[:1] in (["ssh"], ["client"]) and "--" in ours:
        ours, words = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    args = parser().parse_args(ours)
    args.words = [*getattr(args, "words", []), *words]
    try:
        args.action(args)
    except (LabError, OSError) as error:
        print(f"ssc-lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
