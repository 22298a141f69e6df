#!/bin/bash
# Makes /out/grub-pvh.elf, which boots a guest from the kernel on its own disk.

# A guest's disk has no modules for this platform, so all that its grub.cfg may ask for is built
# in. grub.cfg must be able to unload `linux`, so that and its one user stay outside.
modules=(
    memdisk tar normal configfile loadenv loopback
    part_msdos part_gpt lvm mdraid09 mdraid1x ext2 xfs btrfs fat iso9660 gzio xzio lzopio
    search search_fs_file search_fs_uuid search_label probe regexp test true eval echo sleep
    cat ls minicmd keystatus password password_pbkdf2 terminal all_video halt reboot
    relocator video mmap gcry_md5
)
mkdir -p /tmp/memdisk/i386-xen_pvh
cp tools/guest/grub.cfg /tmp/memdisk/
cp /usr/lib/grub/i386-xen_pvh/{linux,legacycfg}.mod /tmp/memdisk/i386-xen_pvh/
tar -cf /tmp/memdisk.tar --sort=name --mtime=@0 --owner=0 --group=0 --mode=644 -C /tmp/memdisk \
    grub.cfg i386-xen_pvh
grub-mkimage -O i386-xen_pvh -m /tmp/memdisk.tar -p '(memdisk)' -o /out/grub-pvh.elf "${modules[@]}"
