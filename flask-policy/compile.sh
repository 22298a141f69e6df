#!/bin/bash
# compile.sh DEFINITIONS OUTPUT [EXTRA.te]: compiles the policy against Xen's own classes and
# permissions, in the folder DEFINITIONS. It fails if a rule breaks an assertion.
set -euo pipefail
here=$(dirname "$0")
definitions=$1 output=$2
shift 2
cat "$definitions"/{security_classes,initial_sids,access_vectors} >"$output.conf"
m4 "$here"/{types.te,rules.te,assertions.te} "$@" "$here/contexts" >>"$output.conf"
checkpolicy -t Xen -c 30 -U deny -o "$output" "$output.conf"
