#!/bin/bash
# Runs every linter, in the build root.
set -euxo pipefail
cargo fmt --all --check
cargo clippy --release --locked --workspace --all-targets --all-features -- -D warnings
/in/ruff/bin/ruff check .
/in/ruff/bin/ruff format --check .
mypy --strict --cache-dir /tmp/mypy tools/build/*.py tools/dist/*.py
mypy --strict --cache-dir /tmp/mypy tools/lab/ssc_lab
sh tools/build/from-packages.sh /in/eslint eslint --format unix tools/ssc/src
grep -rlIZ -m1 -E '^#!/bin/(ba|busybox )?sh$|^# shellcheck shell=' . \
    --exclude-dir={.git,build,target} --exclude='*.'{rs,py,md} | xargs -0 shellcheck -x
shellcheck -x tools/build/*.sh
