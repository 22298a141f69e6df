# shellcheck shell=bash
# Sourced by steps that fetch from Debian. apt checks every file against the archive's signature.

# Points apt at the given sources.list lines, with its state in /tmp.
apt_use() {
    mkdir -p /tmp/apt/lists/partial /tmp/apt/cache
    printf '%s\n' "$1" >/tmp/apt/sources.list
    cat >/tmp/apt/apt.conf <<END
Dir::Etc::SourceList "/tmp/apt/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "/tmp/apt/lists";
Dir::Cache "/tmp/apt/cache";
APT::Sandbox::User "root";
END
    export APT_CONFIG=/tmp/apt/apt.conf
    apt-get update
}

# apt_source PACKAGE SERIES: downloads the newest source package of that series that a suite
# really serves, into the current folder. A suite can list a version whose files it lacks.
apt_source() {
    local package=$1 series=$2 version line
    apt_use "$(sed -n 's/^deb /deb-src /p' /etc/apt/sources.list)"
    apt-cache madison "$package" | grep ' Sources$' >/tmp/apt/offers
    while read -r version line; do
        apt_use "deb-src $line"
        if apt-get source --download-only --only-source "$package=$version"; then
            return
        fi
        rm -f ./*
    done < <(awk -v series="$series" '$3 ~ "^([0-9]+:)?" series { sub("/", " ", $6); print $3, $5, $6 }' \
        /tmp/apt/offers | sort -rV)
    echo "no Debian suite serves the source of $package $series" >&2
    return 1
}
