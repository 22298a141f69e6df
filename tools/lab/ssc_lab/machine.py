"""The emulated hardware of a host, as QEMU's command line. Paths are in the host's folder."""

from ssc_lab import tpm
from ssc_lab.build import Build
from ssc_lab.state import Ports, Settings

# What Sdom0 sends to this address and port lands in the file. Calling sshd until it answers would
# not do: QEMU queues every such call, and delivers them all at once when the host is up.
READY_ADDRESS, READY_PORT, READY_FILE = "10.0.2.100", 9, "ready"
# More emulated CPUs than real ones make every boot several times slower.
_CPUS_IN_ALL = 2
# Hiding these here, not on Xen's command line, lets the lab boot the very image that hardware does.
_HIDDEN_FEATURES = (
    "x2apic",  # QEMU loses remapped interrupts in this mode.
    "monitor",  # It faults on the MWAIT of Xen's idle loop.
    "rdtscp",  # It reports this as RDTSC, which kills a guest whose TSC Xen emulates.
    "erms",  # These two promise fast string copies, which it does a byte at a time.
    "fsrm",
)
# Without these, a virtio device would bypass the IOMMU.
_VIRTIO = "disable-legacy=on,iommu_platform=on"


def management_mac(number: int) -> str:
    return f"52:54:00:00:00:{number:02x}"


def uplink_mac(number: int) -> str:
    return f"52:54:00:00:01:{number:02x}"


def command(build: Build, settings: Settings, number: int, ports: Ports, tap: int) -> list[str]:
    forwards = (
        f"hostfwd=tcp:127.0.0.1:{ports.ssh}-:22,"
        f"guestfwd=tcp:{READY_ADDRESS}:{READY_PORT}-file:{READY_FILE}"
    )
    restrict = "off" if settings.internet else "on"
    options = [
        ("-cpu", ",".join(["max", *(f"{feature}=off" for feature in _HIDDEN_FEATURES)])),
        ("-smp", str(max(1, _CPUS_IN_ALL // len(settings.hosts)))),
        ("-m", f"{settings.memory_mib}M"),
        # The IOMMU must come before the devices behind it.
        ("-device", "intel-iommu,intremap=on,eim=off"),
        ("-chardev", f"socket,id=swtpm,path={tpm.SOCKET}"),
        ("-tpmdev", "emulator,id=tpm,chardev=swtpm"),
        ("-device", "tpm-tis,tpmdev=tpm"),
        # Firmware tries disks in this order. `bootindex` would overwrite the order in vars.fd.
        *([] if settings.image else _disk("esp", "esp.img", settings)),
        *_disk("root", "disk.img", settings),
        ("-netdev", f"user,id=management,ipv6=off,restrict={restrict},{forwards}"),
        ("-device", _nic("management", management_mac(number), settings.nvme)),
        ("-netdev", f"tap,id=uplink,fd={tap}"),
        ("-device", _nic("uplink", uplink_mac(number), settings.nvme)),
        # A device whose DMA Sdom0 can aim anywhere, to try the IOMMU with.
        ("-device", "edu,dma_mask=0xffffffffffff"),
    ]
    return _qemu(build, options, secure=bool(settings.secure_boot))


def nas(build: Build, durable: bool, tap: int) -> list[str]:
    options = [
        ("-cpu", "qemu64"),
        ("-m", "512M"),
        ("-kernel", str(build.file("nas/vmlinuz"))),
        ("-initrd", str(build.file("nas/initrd"))),
        ("-append", "console=ttyS0 quiet mitigations=off"),
        ("-drive", f"if=none,id=disk,format=raw,cache={_cache(durable)},file=disk.img"),
        ("-device", "virtio-blk-pci,drive=disk"),
        ("-netdev", f"tap,id=uplink,fd={tap}"),
        ("-device", _nic("uplink", uplink_mac(0xFD))),
    ]
    return _qemu(build, options)


def _cache(durable: bool) -> str:
    return "writeback" if durable else "unsafe"


def _disk(name: str, file: str, settings: Settings) -> list[tuple[str, str]]:
    drive = f"if=none,id={name},format=raw,cache={_cache(settings.durable)},discard=unmap"
    device = f"nvme,serial={name}" if settings.nvme else f"virtio-blk-pci,{_VIRTIO}"
    return [("-drive", f"{drive},file={file}"), ("-device", f"{device},drive={name}")]


def _qemu(build: Build, own: list[tuple[str, str]], secure: bool = False) -> list[str]:
    code, smm = ("OVMF_CODE_4M.secboot.fd", "on") if secure else ("OVMF_CODE_4M.fd", "off")
    firmware = str(build.file(f"root/usr/share/OVMF/{code}").resolve()).replace(",", ",,")
    options = [
        ("-accel", "tcg,thread=multi"),
        ("-machine", f"q35,sata=off,smbus=off,i8042=off,vmport=off,smm={smm}"),
        ("-global", f"driver=cfi.pflash01,property=secure,value={smm}"),
        ("-display", "none"),
        ("-serial", "file:serial.log"),
        ("-drive", f"if=pflash,format=raw,readonly=on,file={firmware}"),
        ("-drive", "if=pflash,format=raw,file=vars.fd"),
        *(
            ("-fw_cfg", f"name=opt/org.tianocore/{feature},string=no")
            for feature in ("IPv4PXESupport", "IPv6PXESupport", "IPv4Support", "IPv6Support")
        ),
        *own,
    ]
    qemu = build.tool(build.file("qemu/qemu-system-x86_64").resolve())
    return [*qemu, "-nodefaults", "-no-user-config", *(word for pair in options for word in pair)]


def _nic(netdev: str, mac: str, intel: bool = False) -> str:
    model = "e1000e" if intel else f"virtio-net-pci,{_VIRTIO}"
    # An option ROM would be measured into PCR 2.
    return f"{model},netdev={netdev},mac={mac},romfile="
