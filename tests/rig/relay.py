"""A dishonest stand-in for a lab host's front port, on loopback."""

import contextlib
import json
import socket
import socketserver
import threading


def receive(stream):
    length = int.from_bytes(stream.recv(4, socket.MSG_WAITALL), "big")
    return json.loads(stream.recv(length, socket.MSG_WAITALL))


def send(stream, message):
    body = json.dumps(message).encode()
    stream.sendall(len(body).to_bytes(4, "big") + body)


def _copy(source, sink, heard):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            heard += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Relay(socketserver.ThreadingTCPServer):
    """Honest until `rewrite` or `hijack` is replaced. `heard` is all that it has relayed."""

    daemon_threads = True

    def __init__(self, host_address):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.requests = []
        self.heard = bytearray()
        self.rewrite = lambda kind, request, reply: reply
        self.hijack = None
        self._host = ("127.0.0.1", int(host_address.rpartition(":")[2]))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, tenant, _):
        with socket.create_connection(self._host) as host:
            call = receive(tenant)
            ((kind, request),) = call["op"].items()
            self.requests.append((kind, call))
            send(host, call)
            send(tenant, self.rewrite(kind, request, receive(host)))
            if kind == "relay" and self.hijack:
                self.hijack(tenant)
            elif kind == "relay":
                threading.Thread(target=_copy, args=(tenant, host, self.heard), daemon=True).start()
                _copy(host, tenant, self.heard)

    def ask_host(self, call):
        with socket.create_connection(self._host) as host:
            send(host, call)
            return receive(host)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
