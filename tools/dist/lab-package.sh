#!/bin/bash
# Makes the package ssc-lab. It is laid out as a checkout, whose build root is the machine's own.
# shellcheck source=tools/dist/deb.sh
. tools/dist/deb.sh
usr=/tmp/ssc-lab/usr
home=$usr/lib/ssc-lab
mkdir -p $home/build/{bin,host} $home/tools/lab/ssc_lab $usr/bin
cp -r examples $home/
cp tools/lab/from-root.sh $home/tools/lab/
cp tools/lab/ssc_lab/*.py $home/tools/lab/ssc_lab/
cp -r /in/{qemu,guest,nas} $home/build/
install -D -t $home/build/probe /in/probe/xen-probe
cp /in/image/ssc.efi /in/stock/stock.efi /in/host-image/ssc-host.qcow2 $home/build/host/
ln -s / $home/build/root
ln -s /usr/bin/etcd $home/build/
ln -s /usr/bin/ssc{,-provider,-controller,-lab} $home/build/bin/
printf '#!/bin/sh\nexec /usr/bin/python3 -B /usr/lib/ssc-lab/tools/lab/ssc_lab "$@"\n' >$usr/bin/ssc-lab
chmod +x $usr/bin/ssc-lab

export PYTHONPATH=tools/lab:/in/dist-tools/usr/lib/python3/dist-packages
mkdir -p $usr/share/{man/man1,bash-completion/completions,zsh/vendor-completions}
SOURCE_DATE_EPOCH=0 python3 /in/dist-tools/usr/bin/argparse-manpage --module ssc_lab.cli --function parser \
    --project-name SSC --description 'run SSC hosts under QEMU' --output $usr/share/man/man1/ssc-lab.1
python3 -m shtab --shell bash ssc_lab.cli.parser >$usr/share/bash-completion/completions/ssc-lab
python3 -m shtab --shell zsh ssc_lab.cli.parser >$usr/share/zsh/vendor-completions/_ssc-lab
pack ssc-lab -z3
