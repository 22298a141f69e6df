"""Traps on system calls, through sd:syscall: its stream, its policy and its death."""

import contextlib
import json
import re
import secrets
import subprocess
import time

import pytest

from rig.lab import BUILD, eventually

pytestmark = pytest.mark.full

RIGHTS = ("MONITOR", "KERN_MEM", "USER_MEM")


@pytest.fixture(autouse=True)
def tidy(alice):
    yield
    alice.destroy_all()


@pytest.fixture
def monitor(alice, tmp_path):
    def start(name, policy=None):
        config = []
        if policy:
            (tmp_path / "policy").write_text(policy)
            config = [f"config={tmp_path / 'policy'}"]
        alice.ssc("create", "sd:syscall", f"name={name}", *config)
        alice.ssc("grant", name, "vm", *RIGHTS)

    return start


@contextlib.contextmanager
def tracing(alice, sd, folder, *options):
    """A function that gives the calls so far."""
    command = [BUILD / "bin/ssc", "sd", "call", sd, "trace", "--json", *options]
    file = folder / secrets.token_hex(4)
    with (
        file.open("w") as out,
        subprocess.Popen(command, env=alice.env, stdout=out, stderr=subprocess.PIPE) as process,
    ):
        try:
            assert process.stderr.readline() == b"Tracing vm.\n"
            yield lambda: [json.loads(line) for line in file.read_text().split("\n")[:-1]]
        finally:
            process.kill()


def paths(call):
    return [argument["path"] for argument in call["arguments"] if "path" in argument]


def await_path(calls, path):
    eventually(f"a call on {path}", lambda: any(path in paths(call) for call in calls()))
    return next(call for call in calls() if path in paths(call))


def await_state(alice, state):
    eventually(f"the VM to be {state}", lambda: alice.vms()["vm"]["state"] == state)


def test_a_forbidden_call_waits_for_the_tenant_and_a_dead_monitor_pauses_the_vm(
    alice, monitor, tmp_path
):
    shell, alerts = alice.boot("vm"), alice.alerts_from_now()
    shell.run("mkdir /mnt; mount -t tmpfs none /mnt; cp /bin/busybox /mnt/mkdir")
    monitor("watch", "on-violation pause\nprogram /mnt/mkdir\ndeny mkdir")
    shell.run("mkdir /allowed")
    assert alerts() == []

    shell.type("/mnt/mkdir /forbidden; echo made:$?")
    await_state(alice, "paused-by-sd")
    eventually("an alert", alerts)
    [(sd, kind, vm, text)] = alerts()
    assert (sd, kind, vm) == ("watch", "forbidden-call", "vm")
    assert re.match(r'\d+ /mnt/mkdir mkdir\(pathname="/forbidden", mode=0777\)', text)

    alice.ssc("destroy", "watch")
    assert "--unmonitored" in alice.ssc("unpause", "vm").stderr
    monitor("heir", "on-violation pause\nprogram *\ndeny mkdir")
    eventually("the heir to see the same call", lambda: alerts()[1:] == [("heir", kind, vm, text)])
    alice.ssc("sd", "call", "heir", "resume")
    shell.expect("made:0")

    (tmp_path / "bad").write_text("program *\ndeny mkdri\n")
    assert "bad:2: " in alice.refused("sd", "configure", "heir", tmp_path / "bad")
    shell.type("mkdir /again; echo made:$?")
    await_state(alice, "paused-by-sd")
    alice.ssc("revoke", "heir", "vm", "MONITOR")
    shell.expect("made:0")


@pytest.mark.parametrize("vcpus", [1, 2])
def test_the_stream_equals_straces(alice, monitor, equipped, tmp_path, vcpus):
    shell, program = alice.boot("vm", vcpus=vcpus, **equipped), "/usr/sbin/cryptsetup"
    monitor("watch")

    def both(option):
        with tracing(alice, "watch", tmp_path, "--program", program) as calls:
            shell.attempt(f"taskset {vcpus} /usr/bin/strace -fo log {option} {program} isLuks /no")
            eventually("its exit", lambda: calls() and calls()[-1]["name"] == "exit_group")
        # strace itself makes the first, which is execve.
        return calls(), re.findall(r"^(\d+) +(\w+)\((.*)\) += ", shell.run("cat log"), re.M)[1:]

    ours, theirs = both("-e raw=all")
    assert len(ours) > 100 and {call["vcpu"] for call in ours} == {vcpus - 1}
    assert [
        (call["process"]["tid"], call["name"], [int(a["value"], 0) for a in call["arguments"]])
        for call in ours
    ] == [(int(tid), name, [int(a, 0) for a in re.findall(r"\w+", a)]) for tid, name, a in theirs]

    ours, theirs = both("-e trace=%file")
    opened = [re.search(r'"(.*?)"', words)[1] for _, name, words in theirs if name == "openat"]
    assert len(opened) > 10
    assert [path for call in ours if call["name"] == "openat" for path in paths(call)] == opened


def test_two_monitors_see_each_call_and_each_is_needed_unless_it_says_not(alice, monitor, tmp_path):
    shell = alice.boot("vm", vcpus=2)
    monitor("first")
    monitor("second", "on-failure run")
    alice.ssc("revoke", "second", "vm", "USER_MEM")
    with tracing(alice, "first", tmp_path) as first, tracing(alice, "second", tmp_path) as second:
        shell.run("for i in 1 2 3 4; do mkdir /$i & done; wait; mkdir /last")
        await_path(first, "/last")

        def made(calls):
            return [call["process"]["pid"] for call in calls() if call["name"] == "mkdir"]

        eventually("the second's stream", lambda: len(made(second)) == 5)
        assert sorted(made(first)) == sorted(made(second))
        assert not any(map(paths, second()))

    assert "Illegal instruction" in shell.attempt(illegal_program())[1]
    alice.ssc("destroy", "second")
    shell.run("/bin/true")
    alice.ssc("destroy", "first")
    shell.type("echo ran:$?")
    time.sleep(3)
    assert alice.vms()["vm"]["state"] == "paused-by-sd"
    with pytest.raises(AssertionError, match="never printed"):
        shell.expect("ran:0", 3)
    alice.ssc("unpause", "--unmonitored", "vm")
    shell.expect("ran:0")


def illegal_program():
    """A command that runs a copy of BusyBox whose first instruction is UD2."""
    return (
        "cp /bin/busybox /ud; entry=$(od -An -j24 -N4 -tu4 /ud); "
        r"printf '\017\013' | dd of=/ud bs=1 seek=$((entry - 0x400000)) conv=notrunc; /ud"
    )


def test_a_vm_is_watched_from_its_first_call_and_across_either_reboot(alice, monitor):
    def await_alert(count, pattern):
        eventually("an alert", lambda: len(alerts()) >= count)
        assert re.search(pattern, alerts()[count - 1][3]), alerts()

    def domid(name):
        return alice.vms()[name]["domid"]

    alerts, first_mount = alice.alerts_from_now(), r'busybox mount\(dev_name="devtmpfs"'
    alice.create("vm", "-p")
    monitor("watch", "program *\ndeny mount")
    alice.ssc("revoke", "watch", "vm")
    alice.ssc("pause", "watch")
    alice.ssc("grant", "watch", "vm", *RIGHTS)
    alice.ssc("unpause", "vm")
    # Long enough for a guest that was not kept waiting to boot.
    time.sleep(20)
    alice.ssc("unpause", "watch")
    await_alert(1, first_mount)

    shell, before = alice.shell("vm"), domid("vm")
    shell.type("echo b >/proc/sysrq-trigger")
    eventually("the VM to stop", lambda: domid("vm") != before)
    alice.ssc("pause", "watch")
    await_state(alice, "paused-by-sd")
    alice.ssc("unpause", "watch")
    await_alert(2, first_mount)

    shell.expect("guest ready.*guest# ")
    before = domid("watch")
    alice.ssc("reboot", "watch")
    eventually("the SD to stop", lambda: domid("watch") != before)
    shell.run("mount -t tmpfs later /tmp")
    await_alert(3, 'dev_name="later"')
