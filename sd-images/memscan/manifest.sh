# shellcheck shell=bash
program run verbs/ps verbs/modules verbs/sockets verbs/scan
