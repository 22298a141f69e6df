"""A tenant who knows only the dashboard, and what the operator sees of her."""

import json
import shutil
import socket
import ssl

from cryptography.hazmat.primitives import serialization

from cloud.members import certificate
from rig.lab import eventually
from rig.tenant import Tenant

HOSTS = ("h1", "h2")


class Customer(Tenant):
    """Her home has never heard of a host. All that she is told is kept in `heard`."""

    def __init__(self, lab, name):
        super().__init__(lab, name, lab.folder / "tenants" / f"{name}-in-cloud")
        self.heard = []
        if not self.home.exists():
            self.home.mkdir()
            shutil.copy(lab.folder / "tenants" / name / "key.pem", self.home)
            self.ssc("trust", "add", lab.folder / "trust.json")

    def ssc(self, *words, **options):
        done = super().ssc(*words, **{"timeout": 900, **options})
        self.heard.append(done.said)
        return done

    @property
    def address(self):
        hosts = json.loads(self.lab.command("status", "--json").stdout)["hosts"]
        return next(host["address"] for host in hosts if host["name"] == "d1")

    def login(self, *options):
        return self.ssc("login", self.address, *options)

    def states(self):
        return {name: vm["state"] for name, vm in self.vms("--all").items()}

    def ask(self, op, address=None):
        """The dashboard's own reply, of which `ssc` might show only a part."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(with_certificate(self.home / "key.pem", self.home.parent))
        (tenant,) = (t["id"] for t in self.lab.sscadm("tenant list") if t["name"] == self.name)
        with socket.create_connection((address or self.address).split(":"), 300) as relay:
            assert call(relay, {"relay": {"tenant": tenant}}) == {"Ok": None}
            with context.wrap_socket(relay) as stream:
                reply = call(stream, op)
        self.heard.append(json.dumps(reply))
        return reply


def call(stream, op):
    body = json.dumps({"version": 1, "id": "00" * 6, "op": op}).encode()
    stream.sendall(len(body).to_bytes(4) + body)
    with stream.makefile("rb") as replies:
        return json.loads(replies.read(int.from_bytes(replies.read(4))))


def with_certificate(key_file, folder):
    key, pem = key_file.read_bytes(), folder / f"{key_file.parent.name}.pem"
    pem.write_bytes(key + certificate(serialization.load_pem_private_key(key, None)))
    return pem


def domains(lab, host, tenant="alice"):
    listed = json.loads(lab.root("sscadm list --json", host).stdout)
    return [domain for domain in listed if domain["tenant"] == tenant]


def hosts_with(lab, memory_mib):
    """The operator knows no names, so the tests tell domains by their sizes. Once for each."""
    return [host for host in HOSTS for it in domains(lab, host) if it["memory_mib"] == memory_mib]


def host_of(lab, memory_mib):
    (host,) = hosts_with(lab, memory_mib)
    return host


def other(host):
    return HOSTS[1 - HOSTS.index(host)]


def await_hosts(lab, state="up", hosts=HOSTS):
    def have_it():
        done = lab.root("sscadm hosts --json", "d1", check=False)
        listed = json.loads(done.stdout) if done.returncode == 0 else []
        return set(hosts) <= {host["name"] for host in listed if host["state"] == state}

    eventually(f"{hosts} to be {state}", have_it)
