"""The release asks firmware to clear memory after a reset.

Only an OVMF with SMM takes that request, and the lab's has none, so these start QEMU themselves.
"""

import shutil
import subprocess

import pytest
from virt.firmware.varstore.edk2 import Edk2VarStore

from rig.lab import BUILD, eventually, tool
from rig.tenant import Console
from ssc_lab import disks
from ssc_lab.build import Build

OVMF = BUILD / "root/usr/share/OVMF"
WITH_SMM, WITHOUT_SMM = "OVMF_CODE_4M.secboot.fd", "OVMF_CODE_4M.fd"


def start_xen(folder, firmware, image):
    """What was printed until Xen began, and the request as the firmware then had it."""
    (folder / "esp/EFI/BOOT").mkdir(parents=True)
    shutil.copyfile(BUILD / "host" / image, folder / "esp/EFI/BOOT/BOOTX64.EFI")
    disks.pack_esp(Build(BUILD), folder / "esp", folder / "esp.img")
    shutil.copyfile(OVMF / "OVMF_VARS_4M.fd", folder / "vars.fd")
    swtpm = [*tool("swtpm"), "socket", "--tpm2", "--tpmstate", "dir=."]
    secure = "on" if firmware == WITH_SMM else "off"
    qemu = [
        *tool(BUILD / "qemu/qemu-system-x86_64"),
        *("-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"),
        *("-machine", "q35,smm=on", "-accel", "tcg", "-cpu", "max", "-m", "1024"),
        *("-global", f"driver=cfi.pflash01,property=secure,value={secure}"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={OVMF / firmware}"),
        *("-drive", f"if=pflash,format=raw,file={folder}/vars.fd"),
        *("-chardev", f"socket,id=swtpm,path={folder}/tpm"),
        *("-tpmdev", "emulator,id=tpm,chardev=swtpm", "-device", "tpm-tis,tpmdev=tpm"),
        *("-drive", f"if=virtio,format=raw,file={folder}/esp.img", "-name", "QEMU"),
    ]
    with subprocess.Popen([*swtpm, "--ctrl", "type=unixio,path=tpm"], cwd=folder) as tpm:
        try:
            eventually("swtpm", (folder / "tpm").exists)
            serial = Console(qemu, None)
            try:
                serial.expect("Xen version")
            finally:
                serial.close()
        finally:
            tpm.kill()
    variables = Edk2VarStore(str(folder / "vars.fd")).get_varlist()
    return serial.seen, variables["MemoryOverwriteRequestControl"].data


@pytest.mark.parametrize(
    ("firmware", "image", "stored", "warns"),
    [
        (WITH_SMM, "ssc.efi", b"\x11", False),
        pytest.param(WITH_SMM, "stock.efi", b"\0", False, marks=pytest.mark.full),
        pytest.param(WITHOUT_SMM, "ssc.efi", b"\0", True, marks=pytest.mark.full),
    ],
)
def test_the_request_is_stored_or_xen_says_that_it_is_not(tmp_path, firmware, image, stored, warns):
    printed, request = start_xen(tmp_path, firmware, image)
    assert request == stored
    assert ("The firmware will not clear memory after a reset" in printed) == warns
