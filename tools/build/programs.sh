#!/bin/bash
# Builds every Rust program.
cargo build --release --locked --workspace --exclude ssc-fuzz
find "$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release" -maxdepth 1 -type f -executable -exec cp -t /out {} +
