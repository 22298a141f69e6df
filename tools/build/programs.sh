#!/bin/bash
# Builds every Rust program.
cargo build --release --locked --workspace
cd "$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release" || exit
cp ssc sscadm ssc-provider ssc-node ssc-boot ssc-domb ssc-udom0 ssc-sd ssc-memscan /out/
