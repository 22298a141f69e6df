"""`ssc web` in Chromium, on a real host. Each test starts where the one before has ended."""

import subprocess
from urllib.parse import quote

import pytest

from rig.browser import driving
from rig.lab import BUILD, CHECKOUT, eventually

pytestmark = pytest.mark.full

SHOP = CHECKOUT / "examples/shop"
MARKUP = "<img src=x onerror=document.title=1337><b>bold</b>"


@pytest.fixture(scope="module")
def browsers(tmp_path_factory):
    with driving(tmp_path_factory.mktemp("browser")) as start:
        yield start


@pytest.fixture(scope="module")
def server(alice):
    alice.ssc("volume", "create", "shop-data", "64M", "--for", "crypt")
    command = [BUILD / "bin/ssc", "web", "shop.ssc", "../busybox.cfg"]
    with subprocess.Popen(command, env=alice.env, cwd=SHOP, stdout=subprocess.PIPE) as process:
        process.link = process.stdout.readline().decode().strip()
        yield process
        process.kill()
    alice.destroy_all()
    alice.delete_volumes()


@pytest.fixture(scope="module")
def page(browsers, server):
    browser = browsers()
    browser.open(server.link)
    browser.sees("#verdict", "^Attested")
    return browser


def press(page, row, label, confirm=None):
    """Returns what the command printed."""
    page.click(f"//tr[td[1]='{row}']//button[.='{label}']")
    if confirm is not None:
        page.answer(confirm)
    if confirm is False:
        return page.text("#jobs")
    outcome = page.sees("#jobs h2", ": (done|failed)", 600)[1]
    said = page.text("#jobs pre")
    page.click("//article/button")
    assert outcome == "done", said
    return said


def test_the_link_opens_in_one_browser_alone(alice, browsers, server, page):
    bare = server.link.partition("#")[0]
    assert page.evaluate("location.href") == bare
    assert alice.json("attest")["host"]["domb_key"] in page.text("#host")
    other = browsers()
    for address, refusal in ((bare, "Open the link"), (server.link, "opened already")):
        other.open(address)
        other.sees("#trouble", refusal)
        assert "alice" not in other.text("body")
        page.open("about:blank")
        page.open(address)
        page.sees("#tenant", "alice on h1")
    other.close()


def test_apply_starts_the_shop_and_its_alerts_come_live(lab, alice, page):
    assert "Would create web" in press(page, "shop.ssc", "Preview") and not alice.vms()
    assert "Applied." in press(page, "shop.ssc", "Apply")
    shell = alice.shell("web")
    shell.run("cd /tmp; echo shop | tee admin x.bak; httpd")
    address, kernel = shell.address(), alice.json("attest", "web")["vm"]["kernel"]
    page.sees("#vms", rf"web\s+VM\s+running\s+[\d.]+%\s+256 MiB\s+1\s+{address}\s+{kernel[:8]}")
    page.sees("#usage", f"{alice.json('info')['account']['memory_mib']['used']} MiB")
    alt, width = page.evaluate("[graph.alt, graph.naturalWidth]")
    assert width > 0 and set(alt.split(". ")) == {
        *("scan holds KERN_MEM,VCPU over web", "crypt serves xvda of web"),
        *("ids serves vif0 of web", "fw is the NETWORK backend of ids"),
    }
    lab.http_status(address, "/admin")
    lab.http_status(address, "/x.bak", seconds=3)
    page.sees("#alerts", r"(?s)backup.*ids\s+intrusion.*back office")
    page.screenshot(BUILD / "web.png")


def test_what_a_guest_prints_or_an_sd_raises_stays_text(lab, alice, browsers, page, tmp_path):
    rule = f'alert tcp any any -> any 80 (msg:"{MARKUP}"; content:"/markup"; sid:1;)\n'
    (tmp_path / "ids.rules").write_text(rule)
    alice.ssc("sd", "configure", "ids", tmp_path / "ids.rules")
    lab.http_status(alice.vms()["web"]["addresses"][0], "/markup")
    page.sees("#alerts", MARKUP)
    alice.consoles[-1].run(f"printf '\\033[31mred %s\\n' '{MARKUP}'")
    page.click("//tr[td[1]='web']//button[.='Log']")
    page.sees("#jobs", f"\nred {MARKUP}")
    effect = "[document.title, document.querySelectorAll('b, img:not(#graph)').length]"
    assert page.evaluate(effect) == ["SSC", 0]
    page.click("//article/button")
    # A slip in the page's own script would be stopped too.
    with pytest.raises(AssertionError, match="TrustedHTML"):
        page.evaluate(f"tenant.innerHTML = {MARKUP!r}")

    control = browsers()
    control.open(f"data:text/html,{quote(MARKUP)}")
    eventually("the markup to act", lambda: control.evaluate(effect) == ["1337", 2])
    control.close()


def test_buttons_start_and_stop(alice, server, page):
    assert press(page, "shop.ssc", "Stop", confirm=False) == "" and len(alice.vms()) == 5
    press(page, "shop.ssc", "Stop", confirm=True)
    assert not alice.vms()
    press(page, "../busybox.cfg", "Start")
    (name,) = alice.vms()
    alice.shell(name)
    for label, state in (("Pause", "paused"), ("Resume", "running")):
        page.sees("#vms", rf"^{name}\s.*{label}")
        press(page, name, label)
        assert alice.vms()[name]["state"] == state
    page.sees("#vms", "Stop")
    press(page, name, "Stop", confirm=True)
    page.sees("#vms", "dead: powered-off")

    alice.ssc("logout")
    page.sees("#trouble", "not logged in")
    assert page.text("#vms") == ""
    alice.login()
    page.sees("#verdict", "^Attested")
    server.kill()
    page.sees("#trouble", "does not answer")
