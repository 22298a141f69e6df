"""Steps that make the Debian images: Sdom0, the stock host and the sample guest."""

from buildroot import debian_step, package_step, script_step
from cache import Step
from upstream import KERNEL

_NO_DOCS = (
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
)
# For the kernels that the guest installs later: one driver reaches its root, not hundreds.
_SMALL_INITRAMFS = (
    '--essential-hook=cd "$1" && mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/'
    "modules.d && printf 'MODULES=list\\nRESUME=none\\n' >etc/initramfs-tools/conf.d/xen"
    " && echo xen-blkfront >usr/share/initramfs-tools/modules.d/xen"
)

SDOM0_DEBIAN = debian_step(
    "sdom0-debian", "Debian for Sdom0", "tools/sdom0/packages.txt", *_NO_DOCS
)
GUEST_DEBIAN = debian_step(
    "guest-debian",
    "Debian for the sample guest",
    "tools/guest/packages.txt",
    *_NO_DOCS,
    _SMALL_INITRAMFS,
)

_MAKE_EXT4 = ("tools/sdom0/make-ext4.sh", "tools/sdom0/masked.txt", "tools/sdom0/common/**/*")
_INITRAMFS = (
    "tools/sdom0/root-init*",
    "tools/build/copy-modules.sh",
    "tools/build/pack-initramfs.sh",
)

GUEST = script_step(
    "guest",
    "the sample guest",
    "tools/guest/build.sh",
    "tools/guest/busybox/**/*",
    "tools/guest/debian/**/*",
    *_MAKE_EXT4,
    *_INITRAMFS,
    needs=(KERNEL, GUEST_DEBIAN),
)
GRUB = script_step("grub", "PVH GRUB", "tools/guest/build-grub.sh", "tools/guest/grub.cfg")
NAS_PACKAGES = package_step("nas-packages", "Debian's NFS tools", "tools/lab/nas/packages.txt")
NAS = script_step(
    "nas",
    "the lab's file server",
    "tools/lab/nas/build.sh",
    "tools/lab/nas/init",
    *(f"tools/build/{name}.sh" for name in ("copy-programs", "copy-modules", "pack-initramfs")),
    needs=(KERNEL, NAS_PACKAGES),
)
STOCK = script_step(
    "stock",
    "the stock Xen image",
    "tools/sdom0/build-stock.sh",
    "tools/sdom0/stock.cfg",
    "tools/sdom0/unify.sh",
    "tools/build/apt.sh",
    *_INITRAMFS,
    needs=(KERNEL,),
)
_SDOM0_BASE = script_step(
    "sdom0-base",
    "Sdom0's base image",
    "tools/sdom0/build-base.sh",
    "tools/sdom0/files/**/*",
    *_MAKE_EXT4,
    needs=(KERNEL, SDOM0_DEBIAN),
)


def sdom0(programs: Step, release: Step) -> Step:
    """Sdom0's root file system, with the node agent of `programs` and the files of `release`."""
    script = f"tools/sdom0/build.sh {programs.name} {release.name}"
    return script_step("sdom0", "Sdom0's image", script, needs=(_SDOM0_BASE, programs, release))
