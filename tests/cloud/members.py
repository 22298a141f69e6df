"""Simulated node agents. They speak the real protocol over real TLS, but have no Xen and no VMs."""

import contextlib
import datetime
import itertools
import json
import select
import socket
import ssl
import threading
import time

from cryptography import x509
from cryptography.hazmat.primitives import serialization

TENANTS = [f"{number:064x}" for number in range(20)]
ALICE, BOB = TENANTS[:2]
_sources = (f"127.1.{n // 250}.{n % 250 + 1}" for n in itertools.cycle(range(60_000)))


class Fault(Exception):
    def __init__(self, cause, detail):
        super().__init__(f"{cause}: {detail}")
        self.cause = cause


def certificate(key, signer=None, digest=None, name="ssc", extensions=()):
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("ssc", name))
    since, until = (datetime.datetime(year, 1, 1) for year in (2000, 2999))
    draft = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, since, until)
    for extension in extensions:
        draft = draft.add_extension(extension, critical=False)
    return draft.sign(signer or key, digest).public_bytes(serialization.Encoding.PEM)


class Member:
    """One connection at a time, from an address of its own."""

    def __init__(self, file):
        invitation = json.loads(file.read_text())
        self.name, self.cloud = invitation["host"], invitation["cloud"]
        self.controllers = [address.split(":") for address in invitation["controllers"]]
        key = invitation["key"].encode()
        pem = file.with_suffix(".pem")
        pem.write_bytes(key + certificate(serialization.load_pem_private_key(key, None)))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.check_hostname, self.context.verify_mode = False, ssl.CERT_NONE
        self.context.load_cert_chain(pem)
        self.source, self.stream = next(_sources), None

    def connect(self):
        for address in self.controllers:
            with contextlib.suppress(OSError):
                plain = socket.create_connection(address, 3, (self.source, 0))
                self.stream = self.context.wrap_socket(plain)
                shown = x509.load_der_x509_certificate(self.stream.getpeercert(True))
                assert shown.public_key().public_bytes_raw().hex() == self.cloud
                self.stream.settimeout(30)
                return self._reply()
            self.close()
        raise Fault("unreachable", "no controller answers")

    def close(self):
        if self.stream:
            self.stream.close()
        self.stream = None

    def _read(self, length):
        data = b""
        while len(data) < length:
            if not (part := self.stream.recv(length - len(data))):
                raise ConnectionResetError
            data += part
        return data

    def _reply(self):
        reply = json.loads(self._read(int.from_bytes(self._read(4))))
        if "Err" in reply:
            raise Fault(**reply["Err"])
        return reply["Ok"]

    def call(self, op):
        if not self.stream:
            self.connect()
        body = json.dumps({"version": 1, "id": "00" * 6, "op": op}).encode()
        try:
            self.stream.sendall(len(body).to_bytes(4) + body)
            return self._reply()
        except OSError as error:
            self.close()
            raise Fault("unreachable", error) from error

    def insist(self, op):
        """The protocol's rule for `unreachable` is to ask again."""
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.call(op)
            except Fault as fault:
                if fault.cause != "unreachable" or time.monotonic() > deadline:
                    raise
            self.close()
            time.sleep(0.1)

    def hosts(self):
        return {host["name"]: host for host in self.insist("hosts")}

    def place(self, name, demand, tenant=ALICE):
        return self.insist(placing(name, demand, tenant))

    def about(self, verb, name, tenant=ALICE):
        return self.insist({verb: {"program": {"tenant": tenant, "name": name}}})


def placing(name, demand, tenant=ALICE):
    return {"place": {"program": {"tenant": tenant, "name": name}, "demand": demand}}


def demand(must=(), may=(), **memory):
    vms = {vm: {"memory_mib": mib, "vcpus": 1} for vm, mib in memory.items()}
    return {"vms": vms, "must": [list(pair) for pair in must], "may": [list(pair) for pair in may]}


def report(free_mib, tenants=TENANTS, **changes):
    idle = {"has_udom0": False, "vms": 0, "memory_mib": 0, "vcpus": 0}
    load = {"cpus": 8, "busy_percent": 0, "total_mib": free_mib, "free_mib": free_mib, "domains": 0}
    return {"ready": True, **load, "tenants": dict.fromkeys(tenants, idle), **changes}


class Agent(threading.Thread):
    """Repeats one report, to whichever controller leads."""

    def __init__(self, file, report):
        super().__init__(daemon=True)
        self.member, self.report, self.ending = Member(file), report, threading.Event()
        self.start()

    def run(self):
        while not self.ending.is_set():
            try:
                wait = self.member.call({"report": self.report})
                hang_up = select.poll()
                hang_up.register(self.member.stream, select.POLLIN)
                hang_up.poll(wait)
            except Fault:
                self.member.close()
                self.ending.wait(0.5)
        self.member.close()

    def stop(self):
        self.ending.set()
        with contextlib.suppress(OSError, TypeError):
            socket.socket.shutdown(self.member.stream, socket.SHUT_RDWR)
        self.join()
