#!/bin/bash
# Builds xen.efi: Debian's source, our patches, our files and our policy.
# Any arguments are further patches, for the tests' own builds.
tools/build/unpack-source.sh /in/xen-source /tmp/xen xen/patches/0*.patch
tree=/tmp/xen/xen
cp -r xen/include "$tree/"
cp -r xen/ssc "$tree/xsm/flask/"
for patch; do
    patch -d /tmp/xen -p1 --fuzz=0 <"$patch"
done
flask-policy/compile.sh "$tree/xsm/flask/policy" "$tree/xsm/flask/policy/ssc.bin"

export SOURCE_DATE_EPOCH=0 XEN_WHOAMI=ssc XEN_DOMAIN=ssc XEN_BUILD_HOST=ssc XEN_VENDORVERSION=-ssc
grep '^CONFIG' xen/ssc.config >"$tree/.config"
make -C "$tree" olddefconfig
while IFS='=' read -r option wanted; do
    actual=$(sed -n "s/^$option=//p" "$tree/.config")
    if [ "${actual:-n}" != "$wanted" ]; then
        echo "$option must be $wanted, but Kconfig made it ${actual:-n}" >&2
        exit 1
    fi
done < <(grep '^CONFIG' xen/ssc.config)

make -s -C "$tree" -j"$(nproc)"
cp "$tree/xen.efi" "$tree/xen-syms" "$tree/xsm/flask/policy.bin" /out/
mkdir /out/definitions
cp "$tree"/xsm/flask/policy/{security_classes,initial_sids,access_vectors} /out/definitions/
cp "$tree/.config" /out/config
ls /in/xen-source >/out/source
