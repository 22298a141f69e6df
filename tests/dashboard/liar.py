"""liar.py FOLDER ROLE: lies as FOLDER/lies.json says, which it reads afresh for each request.

controller  has the cloud's key, and answers each placement with `hosts`, in turn
agent       reports a vast and idle host, whose address is the impostor's
impostor    answers for a host with a replayed quote, and notes all that it is sent
"""

import contextlib
import itertools
import json
import socket
import socketserver
import ssl
import sys
import time
from pathlib import Path

ADDRESS = "198.51.100.254"
FOLDER = Path(sys.argv[1])


def lies():
    return json.loads((FOLDER / "lies.json").read_text())


def send(stream, message):
    body = json.dumps(message).encode()
    stream.sendall(len(body).to_bytes(4) + body)


def messages(stream):
    with stream.makefile("rb") as file:
        while length := file.read(4):
            yield json.loads(file.read(int.from_bytes(length)))


def call(op):
    return {"version": 1, "id": "00" * 6, "op": op}


def serve(port, converse):
    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

        def finish_request(self, stream, _):
            with contextlib.suppress(OSError):
                converse(stream)

    with Server((ADDRESS, port), None) as server:
        server.serve_forever()


def controller(plain):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "controller.pem")
    stream = context.wrap_socket(plain, server_side=True)
    send(stream, {"Ok": None})
    for message in messages(stream):
        with (FOLDER / "controller.log").open("a") as log:
            print(json.dumps(message), file=log)
        match message["op"]:
            case {"place": {"demand": demand}}:
                answer = {"placed": dict(zip(demand["vms"], itertools.cycle(lies()["hosts"])))}
            case {"address": {"host": host}}:
                answer = lies()["addresses"][host]
            case {"report": _}:
                answer = 10_000
            case _:
                answer = None
        send(stream, {"Ok": answer})


def impostor(stream):
    for message in messages(stream):
        with (FOLDER / "impostor.log").open("a") as log:
            print(json.dumps(message["op"]), file=log)
        send(stream, {"Ok": lies()["evidence"]})


def agent():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(FOLDER / "ghost.pem")
    for port in itertools.cycle((7444, 7445)):
        with contextlib.suppress(OSError), socket.create_connection((ADDRESS, port)) as plain:
            stream = context.wrap_socket(plain)
            for _ in messages(stream):
                time.sleep(1)
                send(stream, call({"report": lies()["report"] | {"address": ADDRESS}}))
        time.sleep(1)


match sys.argv[2]:
    case "controller":
        serve(7444, controller)
    case "impostor":
        serve(7443, impostor)
    case "agent":
        agent()
