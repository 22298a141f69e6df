"""The sample guest's kernel, in each form that distributions ship, and one that only faults."""

import gzip
import lzma
import struct

from rig.lab import GUEST, run, tool


def _payload_extent(image):
    offset, length = struct.unpack_from("<II", image, 0x248)
    return (image[0x1F1] + 1) * 512 + offset, length


def _payload():
    image = (GUEST / "vmlinuz").read_bytes()
    start, length = _payload_extent(image)
    return image[start : start + length - 4]


def write(form, file):
    """`form` is elf, or the compression of a bzImage's payload."""
    packed = file.with_suffix(".zst")
    packed.write_bytes(_payload())
    run([*tool("zstd"), "-qdf", "--long=30", packed, "-o", file])
    if form == "elf":
        return file
    plain = file.read_bytes()
    if form == "gzip":
        payload = gzip.compress(plain, compresslevel=1)
    else:
        # As Linux's own build does it.
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 0}]
        payload = lzma.compress(plain, check=lzma.CHECK_CRC32, filters=filters)
        payload += struct.pack("<I", len(plain))
    image = bytearray((GUEST / "vmlinuz").read_bytes())
    start, length = _payload_extent(image)
    image[start : start + length] = payload
    struct.pack_into("<I", image, 0x24C, len(payload))
    file.write_bytes(image)
    return file


def faulting(file, mark):
    """A PVH kernel that puts `mark` in a register and then triple faults."""
    code = b"\xb8" + struct.pack("<I", mark) + b"\x0f\x0b"
    note = struct.pack("<III4sI", 4, 4, 18, b"Xen", 1 << 20)
    header = b"\x7fELF\x01\x01\x01".ljust(16, b"\0")
    header += struct.pack("<HHIIIIIHHHHHH", 2, 3, 1, 1 << 20, 52, 0, 0, 52, 32, 2, 40, 0, 0)
    header += struct.pack("<8I", 1, 136, 1 << 20, 1 << 20, len(code), 4096, 7, 4)
    header += struct.pack("<8I", 4, 116, 0, 0, len(note), len(note), 4, 4)
    file.write_bytes((header + note + code).ljust(4096, b"\0"))
    return file
