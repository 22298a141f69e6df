"""A VM named `vm` on its way from h1 to h2."""

import contextlib
import json
import secrets
import subprocess

from rig import ram
from rig.lab import BUILD, CHECKOUT

CALLER = CHECKOUT / "tests/rig/caller.py"
MARKER = secrets.token_hex(16)


def on(lab, host, script, **options):
    return lab.root(script, host, **options)


def guests(lab, host):
    """The states of its work VMs' domains, as the operator sees them."""
    domains = json.loads(on(lab, host, "sscadm list --json").stdout)
    return [domain["state"] for domain in domains if domain["role"] == "udomu"]


def roles(lab, host):
    return {domain["role"] for domain in json.loads(on(lab, host, "sscadm list --json").stdout)}


def started(alice, **settings):
    shell = alice.boot("vm", **settings)
    shell.run(f"echo '{ram.mark(shell, MARKER)}' >/tmp/sum")
    return shell


def is_whole(alice, name="vm"):
    shell = alice.shell(name, prompt="")
    assert ram.checksum(shell) == shell.run("cat /tmp/sum")
    return shell


@contextlib.contextmanager
def moving(alice, until):
    """`ssc migrate`, from the moment at which it prints a step."""
    command = [BUILD / "bin/ssc", "migrate", "vm", "h2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=alice.env, **pipes) as process:
        said = []
        while not (said and said[-1].startswith(f"-> {until}")):
            said.append(process.stdout.readline())
            assert said[-1], "".join(said)
        try:
            yield process
            process.said = process.communicate(timeout=400)[0]
            print(process.said)
        finally:
            process.kill()


@contextlib.contextmanager
def calling(lab, address, port, pauses, patience=300):
    """Keeps one connection busy from outside, and adds the longest silence on it to `pauses`."""
    command = [BUILD / "bin/ssc-lab", "client", "--", "python3", "-I", CALLER, address]
    command += [str(port), str(patience)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=lab.env, **pipes) as caller:
        assert caller.stdout.readline() == "connected\n"
        yield
        pauses.append(float(caller.communicate(timeout=400)[0]))


def agree_on_both(tenant, mtsd, database=None):
    for host in ("h2", "h1"):
        tenant.ssc("login", host)
        tenant.agree(mtsd, database, host)


def clear(tenant):
    for host in ("h2", "h1"):
        tenant.ssc("login", host)
        mtsds = {name for name, vm in tenant.vms().items() if vm["role"] == "mtsd"}
        tenant.destroy_all(keep=mtsds)
        for name in mtsds:
            tenant.ssc("mtsd", "release", name)
            on(tenant.lab, host, f"sscadm mtsd release {tenant.name} {name}")
    # Or the client would look for the next VM on the host that last had its address.
    tenant.lab.client("ip", "neighbour", "flush", "all")
    tenant.delete_volumes()
    tenant.delete_checkpoints()
    for file in [tenant.home / "keyring.json", *tenant.home.glob("moves/*/note.json")]:
        file.unlink(missing_ok=True)
