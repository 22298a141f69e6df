"""Real SSC hosts under QEMU, on loopback only."""
