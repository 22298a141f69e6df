# shellcheck shell=bash
shell
bridge
debian /usr/sbin/nft /usr/sbin/conntrack /etc/services /etc/protocols
