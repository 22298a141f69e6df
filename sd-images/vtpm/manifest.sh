# shellcheck shell=bash
program run verbs/status
debian /usr/bin/swtpm
