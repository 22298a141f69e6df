"""The host's disk image, on the machines of docs/hardware.md."""

import contextlib

import pytest

from rig.lab import BUILD, Lab, eventually, packaged, run, tool
from rig.tenant import Tenant

pytestmark = pytest.mark.full

ESP = "disk.img@@1M"
BOOTED = "::EFI/BOOT/BOOTX64.EFI"


@contextlib.contextmanager
def lab_of(folder, dist, *options):
    lab = Lab(folder / "lab", "--image", dist / "ssc-host.qcow2", *options)
    try:
        yield lab
    finally:
        lab.down()


def runs_a_vm(lab, dist):
    alice = Tenant(lab, "alice")
    assert (dist / "reference-values.txt").read_text().split()[1] in alice.login().said
    alice.ssc("volume", "create", "data", "1M")
    shell = alice.boot("vm", vif=[""], disk=["volume:data,raw,xvda,rw"])
    shell.run("cd /tmp; date >index.html; httpd; echo kept | dd of=/dev/xvda conv=fsync")
    assert lab.http_status(shell.address()) == 200
    assert lab.root(f"head -1 {alice.volume_file('data')}").stdout == "kept\n"
    alice.destroy_all()


def test_with_secure_boot_it_starts_only_once_it_is_signed(dist, tmp_path):
    subject = ["-subj", "/CN=lab", "-keyout", "db.key", "-out", "db.pem"]
    run([*tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-noenc", *subject], cwd=tmp_path)
    owner = "11111111-2222-3333-4444-555555555555"
    keys = [word for it in ("--set-pk", "--add-kek", "--add-db") for word in (it, owner, "db.pem")]
    blank = BUILD / "root/usr/share/OVMF/OVMF_VARS_4M.fd"
    enrol = ["-m", "virt.firmware.vars", "-i", blank, "-o", "vars.fd", *keys, "--secure-boot"]
    run([*tool("python3"), "-B", *enrol], cwd=tmp_path)
    (tmp_path / "ssc.efi").write_bytes((dist / "ssc.efi").read_bytes())
    run(
        packaged("sbsign", "sbsign", "--key", "db.key", "--cert", "db.pem", "ssc.efi"), cwd=tmp_path
    )

    with lab_of(tmp_path, dist, "--secure-boot", tmp_path / "vars.fd") as lab:
        refusal = lab.command("up", *lab.options, check=False).stderr
        assert "Secure Boot refused the image" in refusal and "Xen" not in lab.serial()
        lab.kill()
        gconv = f"GCONV_PATH={BUILD}/root/usr/lib/x86_64-linux-gnu/gconv"
        copy = ["mcopy", "-o", "-i", ESP, tmp_path / "ssc.efi.signed", BOOTED]
        run(["env", gconv, *tool(copy[0]), *copy[1:]], cwd=lab.h1)
        lab.up()
        runs_a_vm(lab, dist)


@pytest.fixture(scope="module")
def second_machine(dist, tmp_path_factory):
    with lab_of(tmp_path_factory.mktemp("nvme"), dist, "--nvme") as lab:
        lab.up()
        yield lab


def test_it_runs_on_nvme_and_e1000e(second_machine, dist):
    script = "findmnt -no SOURCE /; readlink /sys/class/net/*/device/driver; ls /sys/bus/virtio"
    root, *drivers = second_machine.root(script, check=False).stdout.split()[:3]
    assert root == "/dev/nvme0n1p2" and [it.split("/")[-1] for it in drivers] == ["e1000e"] * 2
    runs_a_vm(second_machine, dist)


def test_the_controllers_service_serves_a_host_without_root(second_machine, dist):
    lab, etcd = second_machine, "http://127.0.0.1:2379"
    lab.fetch([*dist.glob("ssc-controller_*")])
    lab.root("dpkg -i ssc-controller_*.deb")
    assert lab.root("systemctl start ssc-controller", check=False).returncode != 0

    lab.fetch([BUILD / "etcd"])
    lab.root("chmod +x etcd; systemd-run --unit etcd /root/etcd --data-dir /var/lib/etcd")
    health = f"curl -s {etcd}/health"
    eventually("etcd", lambda: '"true"' in lab.root(health, check=False).stdout)
    lab.root(f"""
        set -e
        ssc-controller init --etcd {etcd} --address 127.0.0.1
        ssc-controller host add h1 h1.invitation
        systemctl enable --now ssc-controller
    """)
    eventually("its election", lambda: "leading" in lab.root("journalctl -u ssc-controller").stdout)
    lab.root("sscadm host init --bridge xenbr0 --storage /var/lib/ssc/storage --join h1.invitation")
    eventually("h1", lambda: '"up"' in lab.root("sscadm hosts --json", check=False).stdout)
    assert lab.root("ps -o uid= -C ssc-controller").stdout.strip() != "0"
