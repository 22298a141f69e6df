"""The guests' network: a bridge in a namespace of its own, where `ssc-lab client` also runs."""

import os
import socket
from pathlib import Path

from ssc_lab.build import Build
from ssc_lab.daemon import Daemon
from ssc_lab.errors import LabError, run

CLIENT_ADDRESS = "198.51.100.254"
GUEST_RANGE = "192.0.2.0/24"
_SSC_PORT = 7443
_IS_ROOT = os.geteuid() == 0


def uplink_address(host_number: int) -> str:
    return f"198.51.100.{host_number}"


def check() -> None:
    """Refuse at once, naming the remedy, where the lab cannot have its network."""
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
    except PermissionError as error:
        raise LabError(
            "the lab may not open /dev/net/tun: as root, run `chmod 666 /dev/net/tun` "
            "(Debian's default); a container needs `--device /dev/net/tun`"
        ) from error
    except OSError as error:
        raise LabError(
            f"the lab needs /dev/net/tun ({error.strerror}): as root, run `modprobe tun`; "
            "a container needs `--device /dev/net/tun`"
        ) from error


class Network:
    def __init__(self, folder: Path, build: Build) -> None:
        self._folder = folder
        self._build = build
        self.holder = Daemon(folder, "network")

    def start(self) -> None:
        if self.holder.pid() is None:
            unshare = ["unshare", "--net", *([] if _IS_ROOT else ["--map-root-user"])]
            try:
                self.holder.start([*unshare, "sleep", "infinity"], self._is_held)
            except LabError as error:
                remedy = (
                    "in a container, add CAP_SYS_ADMIN and CAP_NET_ADMIN"
                    if _IS_ROOT
                    else "enable user namespaces (sysctl kernel.unprivileged_userns_clone=1)"
                )
                raise LabError(f"{error}\nThe lab needs a network namespace: {remedy}") from error
        if "uplink:" not in Path(f"/proc/{self.holder.pid()}/net/dev").read_text():
            self._ip(
                "link set lo up",
                "link add uplink address 52:54:00:00:01:fe up type bridge",
                f"address add {CLIENT_ADDRESS}/24 dev uplink",
                # Hosts answer ARP for their guests, so the client need not know which has which.
                f"route add {GUEST_RANGE} dev uplink",
            )

    def _is_held(self) -> bool:
        """Whether `unshare` has done its work; entering sooner would reach this machine's own."""
        try:
            return Path(f"/proc/{self.holder.pid()}/comm").read_text() == "sleep\n"
        except OSError:
            return False

    def enter(self) -> list[str]:
        """The start of a command line that runs in the namespace."""
        if not self._is_held():
            raise LabError("the lab's network is not running: run `ssc-lab up`")
        as_user = [] if _IS_ROOT else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.holder.pid()}", "--net", *as_user, "--"]

    def plug(self, name: str) -> int:
        """The descriptor of a new port on the bridge, which lasts while anyone holds it."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = self._script("tap.py", name, theirs.fileno())
            run(f"make {name}'s tap device", command, pass_fds=[theirs.fileno()])
            tap = socket.recv_fds(ours, 1, 1)[1][0]
        self._ip(f"link set {name} master uplink up")
        return tap

    def relay(self, listener: socket.socket, host_number: int) -> list[str]:
        """The command line that connects a listener's callers to a host's node agent."""
        return self._script("relay.py", listener.fileno(), uplink_address(host_number), _SSC_PORT)

    def client_environment(self) -> dict[str, str]:
        direct = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        path = self._build.path_with(self._folder / "client", "curl", "iperf3", "ip")
        return {**direct, "PATH": path}

    def _script(self, name: str, *arguments: str | int) -> list[str]:
        script = Path(__file__).with_name(name)
        return [*self.enter(), "python3", "-I", str(script), *map(str, arguments)]

    def _ip(self, *commands: str) -> None:
        ip = [*self.enter(), *self._build.tool("ip"), "-batch", "-"]
        run("set up the lab's network", ip, stdin="\n".join(commands) + "\n")
