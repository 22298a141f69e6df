# shellcheck shell=bash
program run configure
shell
bridge
debian /usr/sbin/nft /usr/bin/suricata
debian /etc/suricata/classification.config /etc/suricata/reference.config
