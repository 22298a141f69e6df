#!/bin/bash
# Builds Xen's C xenstored, static and without live update, to run in domB.
tools/build/unpack-source.sh /in/xen-source /tmp/xen xen/patches/1*.patch
cd /tmp/xen/tools/xenstored || exit
gcc -O2 -static -s -DINCLUDE_ENDIAN_H='<endian.h>' -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
    -D__XEN_TOOLS__ -DNO_LIVE_UPDATE -DXEN_LIB_DIR='"/run"' -DXEN_RUN_STORED='"/run/xenstored"' \
    -idirafter ../include -o /out/xenstored \
    {core,watch,domain,transaction,control,lu,talloc,utils,hashtable,posix,lu_daemon}.c \
    -lxenctrl -lxencall -lxenevtchn -lxengnttab -lxenforeignmemory -lxendevicemodel \
    -lxentoollog -lxentoolcore
