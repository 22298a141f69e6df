# shellcheck shell=bash
program plug configure
shell
debian /usr/sbin/nft
