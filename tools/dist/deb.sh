# shellcheck shell=bash
# Sourced by the steps that make Debian packages. The tree of each is /tmp/NAME.
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
kernel=$(cat /in/kernel/version)

# pack NAME [OPTION...]: with tools/dist/control/NAME. The options are dpkg-deb's.
pack() {
    local name=$1 tree=/tmp/$1 package
    shift
    mkdir -p "$tree/DEBIAN"
    {
        printf '%s\n' "Version: $version" "Architecture: amd64" "Section: admin" "Priority: optional" \
            "Maintainer: The SSC project <ssc@localhost>" \
            "Installed-Size: $(du -sk --apparent-size "$tree" | cut -f1)"
        sed "s/@KERNEL@/$kernel/g" "tools/dist/control/$name"
    } >"$tree/DEBIAN/control"
    package=$(sed -n 's/^Package: //p' "$tree/DEBIAN/control")
    install -D -m 644 tools/dist/copyright "$tree/usr/share/doc/$package/copyright"
    [ ! -d "$tree/etc" ] || find "$tree/etc" -type f -printf '/etc/%P\n' >"$tree/DEBIAN/conffiles"
    [ ! -d "$tree/usr/share/man" ] || gzip -9nr "$tree/usr/share/man"
    chmod -R u=rwX,go=rX "$tree"
    SOURCE_DATE_EPOCH=0 dpkg-deb --root-owner-group -Zzstd "$@" --build "$tree" /out
}
