"""What the operator can change before Xen starts either shows in the quote or has no effect."""

import secrets
import shutil
import struct

import pytest
from virt.firmware.efi import devpath, efivar, guids, ucs16
from virt.firmware.varstore.edk2 import Edk2VarStore

from rig import ram
from rig.lab import BUILD, eventually
from rig.tenant import Tenant

IMAGE = "esp/EFI/BOOT/BOOTX64.EFI"
NON_VOLATILE_BOOT_RUNTIME = 7
ACTIVE = 1


def switch_off(lab):
    """Also puts the firmware and the image back as the lab made them."""
    lab.kill()
    shutil.copyfile(BUILD / "host/ssc.efi", lab.h1 / IMAGE)
    shutil.copyfile(BUILD / "root/usr/share/OVMF/OVMF_VARS_4M.fd", lab.h1 / "vars.fd")


def add_entry(lab, kind, path, options=""):
    """Makes Boot0100 or Driver0100 the first of its kind."""
    where = bytes(devpath.DevicePath.filepath(path))
    entry = struct.pack("<IH", ACTIVE, len(where)) + "added\0".encode("utf-16-le") + where
    entry += f"{options}\0".encode("utf-16-le") if options else b""
    store = Edk2VarStore(str(lab.h1 / "vars.fd"))
    variables = store.get_varlist()
    for name, data in ((f"{kind}0100", entry), (f"{kind}Order", struct.pack("<H", 0x100))):
        variables[name] = efivar.EfiVar(
            ucs16.from_string(name),
            guid=guids.parse_str(guids.EfiGlobalVariable),
            attr=NON_VOLATILE_BOOT_RUNTIME,
            data=data,
        )
    store.write_varstore(str(lab.h1 / "vars.fd"), variables)


def edit_image(lab, old, new):
    image = (lab.h1 / IMAGE).read_bytes()
    assert image.count(old) == 1 and len(old) == len(new)
    (lab.h1 / IMAGE).write_bytes(image.replace(old, new))


def add_load_options(lab):
    (lab.h1 / "esp/other.cfg").write_text("[global]\ndefault=x\n[x]\noptions=flask=disabled\n")
    options = "xen.efi -cfg=other.cfg x -- flask=permissive xsm=dummy -- rdinit=/missing"
    add_entry(lab, "Boot", "\\EFI\\BOOT\\BOOTX64.EFI", options)


def assert_load_options_were_ignored(lab):
    assert 'starting Boot0100 "added"' in lab.serial()
    command_lines = lab.root("xl info xen_commandline; cat /proc/cmdline").stdout
    assert "dom0-iommu=strict" in command_lines and "console=hvc0" in command_lines
    assert not any(word in command_lines for word in ("flask", "xsm", "rdinit"))


def login_error(lab):
    lab.up()
    return Tenant(lab, "alice").refused("login", lab.address)


def test_a_reboot_by_the_operator_leaves_nothing_of_a_running_vm_in_ram(lab):
    """The lab's firmware clears nothing, as Sdom0's own page shows."""
    alice = Tenant(lab, "alice")
    alice.login()
    hers, its = (f"{whose}-{secrets.token_hex(8)}" for whose in ("tenant", "sdom0"))
    ram.fill(alice.boot("vm"), hers, 16)
    lab.root(f"yes \"$(printf '%-4095s' {its})\" | head -c 4M >/run/marked")
    assert len(ram.pages_starting_with(lab, hers)) >= 16

    lab.root("sync; (sleep 1; echo b >/proc/sysrq-trigger) >/dev/null 2>&1 &")
    eventually("the scrub", lambda: "SSC: scrubbed" in lab.serial())
    assert ram.pages_starting_with(lab, hers) == []
    assert ram.pages_starting_with(lab, its)
    alice.consoles[0].close()


@pytest.mark.full
def test_an_image_changed_by_one_byte(lab):
    switch_off(lab)
    edit_image(lab, b"dom0_mem=1024M,", b"dom0_mem=1023M,")
    assert "the EFI image that the host booted (PCR 4) is not a signed release" in login_error(lab)


@pytest.mark.full
def test_an_added_efi_driver_shows_and_load_options_do_nothing(lab):
    switch_off(lab)
    shutil.copyfile(BUILD / "probe/driver.efi", lab.h1 / "esp/driver.efi")
    add_entry(lab, "Driver", "\\driver.efi")
    add_load_options(lab)
    assert "an EFI driver or option ROM (PCR 2) was added" in login_error(lab)
    assert_load_options_were_ignored(lab)


@pytest.mark.full
def test_the_latch_refuses_a_host_that_does_not_scrub(lab):
    switch_off(lab)
    edit_image(lab, b" scrub-domheap ", b"               ")
    assert "did not boot" in lab.command("up", check=False).stderr
    assert "refusing to latch: memory is not scrubbed" in lab.serial()
    assert "ssc-boot: halting" in lab.serial() and "systemd" not in lab.serial()


@pytest.mark.full
def test_load_options_do_not_hinder_a_login_and_the_host_shuts_down_in_order(lab):
    switch_off(lab)
    add_load_options(lab)
    lab.up()
    assert_load_options_were_ignored(lab)
    alice = Tenant(lab, "alice")
    alice.login()

    alice.ssc("create", "sd:vault")
    alice.ssc("volume", "create", "late", "1M", "--for", "vault")
    shell = alice.boot("vm", disk=["vdev=xvda, backend=vault, target=volume:late"])
    last_write = "sleep 15; date | dd of=/dev/xvda conv=fsync; echo wrote:$?"
    # In a file, since init would `exec` the first command and drop the rest.
    shell.run(f"echo '{last_write}' >/last; echo '::shutdown:sh /last' >>/etc/inittab; kill -HUP 1")
    lab.root("sscadm shutdown", check=False)
    shell.expect("wrote:0.*Requesting system poweroff", 90)
    eventually("the host to power off", lab.is_off)
    assert "SSC: scrubbed" in lab.serial()
    shell.close()
