#!/bin/bash
# run.sh SECONDS [TARGET...]: `make fuzz`, in the build root. One target runs on each core.
set -euo pipefail
export seconds=$1 results=/src/build/fuzz
shift
read -ra all <<<"$(sed -n 's/^ *Target { name: "\([a-z0-9]*\)".*/\1/p' tests/fuzz/src/lib.rs | xargs)"
for name; do
    [[ " ${all[*]} " == *" $name "* ]] || { echo "there is no target $name, only ${all[*]}" >&2; exit 2; }
done
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "FUZZ_SECONDS must be a number from 1, not '$seconds'" >&2; exit 2; }

coverage=$(printf ' -Cllvm-args=-sanitizer-coverage-%s' level=4 inline-8bit-counters pc-table trace-compares)
RUSTFLAGS="-Cpasses=sancov-module $coverage" cargo build --release --locked --package ssc-fuzz \
    --example driver --features driver,libfuzzer-sys/link_libfuzzer

fuzz() {
    local corpus=$results/$1 log=$results/$1.log
    mkdir -p "$corpus"
    if SSC_FUZZ_TARGET=$1 SSC_FUZZ_CORPUS=$corpus \
        "$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release/examples/driver" "$corpus" -max_len=16384 \
        -max_total_time="$seconds" -timeout=20 -artifact_prefix="$corpus-" >"$log" 2>&1; then
        awk -v name="$1" '$2 == "DONE" { print name ":", substr($1, 2), "inputs,", $4, "edges" }' "$log"
    else
        echo "$1 FAILED: see build/fuzz/$1.log, and keep the input as tests/fuzz/cases/NAME.$1"
        return 1
    fi
}
export -f fuzz
# shellcheck disable=SC2016
printf '%s\n' "${@:-${all[@]}}" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$0"'
