"""Debian's Chromium, headless, through WebDriver."""

import base64
import contextlib
import http.client
import json
import os
import re
import signal
import subprocess

from rig.lab import eventually, packaged

FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
    # It reaches nothing but loopback.
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    *("--remote-debugging-pipe", "--window-size=1280,1130"),
]


@contextlib.contextmanager
def driving(folder):
    """A function that opens browsers, each with a profile of its own."""
    command = packaged("browser", "chromedriver", "--port=0")
    log = folder / "chromedriver.log"
    with log.open("w") as out:
        driver = subprocess.Popen(command, cwd=folder, stdout=out, start_new_session=True)
    try:
        started = re.compile(r"successfully on port (\d+)")
        port = int(eventually("chromedriver", lambda: started.search(log.read_text()))[1])
        yield lambda: Browser(port)
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()


class Browser:
    def __init__(self, port):
        self.port, self.session = port, "/session"
        options = {"binary": "/usr/lib/chromium/chromium", "args": FLAGS}
        wanted = {"alwaysMatch": {"goog:chromeOptions": options}}
        self.session += "/" + self.call("POST", "", capabilities=wanted)["sessionId"]

    def call(self, method, path, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.closing(connection):
            sent = json.dumps(body) if method == "POST" else None
            connection.request(method, self.session + path, sent)
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        assert reply.status == 200, value["message"]
        return value

    def open(self, url):
        self.call("POST", "/url", url=url)

    def evaluate(self, expression):
        return self.call("POST", "/execute/sync", script=f"return {expression}", args=[])

    def text(self, selector):
        """What a reader sees of the elements that match."""
        shown = f"[...document.querySelectorAll({selector!r})].filter(it => it.checkVisibility())"
        return "\n".join(self.evaluate(f"{shown}.map(it => it.innerText)"))

    def sees(self, selector, pattern, seconds=120):
        what = f"{pattern!r} in {selector}"
        return eventually(what, lambda: re.search(pattern, self.text(selector)), seconds)

    def click(self, xpath):
        (element,) = self.call("POST", "/element", using="xpath", value=xpath).values()
        self.call("POST", f"/element/{element}/click")

    def answer(self, yes):
        self.call("POST", "/alert/accept" if yes else "/alert/dismiss")

    def screenshot(self, file):
        file.write_bytes(base64.b64decode(self.call("GET", "/screenshot")))

    def close(self):
        self.call("DELETE", "")
