#!/bin/bash
# Makes /out/vmlinuz and /out/initrd: the file server of a lab that has several hosts.
tree=/tmp/tree
tools/build/copy-programs.sh /in/nas-packages "$tree" /usr/sbin/{exportfs,rpc.mountd}
mkdir -p "$tree"/{dev,etc,proc,run,srv,sys,var/lib/nfs}
touch "$tree"/var/lib/nfs/{etab,rmtab}
cp /usr/bin/busybox "$tree/usr/bin/"
for command in insmod ip mount sleep; do
    ln -s busybox "$tree/usr/bin/$command"
done
install tools/lab/nas/init "$tree/"
tools/build/copy-modules.sh "$tree/modules" crc32c virtio_pci virtio_blk virtio_net ext4 nfsd
tools/build/pack-initramfs.sh "$tree" /out/initrd
cp /in/kernel/vmlinuz /out/
