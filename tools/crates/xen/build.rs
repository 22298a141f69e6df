use std::process::Command;

const LIBRARIES: &str =
    "store guest ctrl call evtchn gnttab foreignmemory devicemodel toollog toolcore";

fn main() {
    let public = "../../../xen/include/public";
    let files = ["src/shim.c", "src/records.c"];
    cc::Build::new().files(files).include(public).warnings_into_errors(true).compile("shim");
    for path in files.into_iter().chain([public]) {
        println!("cargo::rerun-if-changed={path}");
    }

    // When libxenvchan fails to open a channel, it frees pointers that it never set. Giving it
    // zeroed memory mends that, and lets us keep Debian's build of it.
    let status = Command::new("objcopy")
        .arg("--redefine-sym=malloc=shim_zeroed_malloc")
        .arg("/usr/lib/x86_64-linux-gnu/libxenvchan.a")
        .arg(format!("{}/libzeroedvchan.a", std::env::var("OUT_DIR").unwrap()))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "binutils and libxen-dev are needed");
    println!("cargo::rustc-link-lib=static=zeroedvchan");

    for library in LIBRARIES.split(' ') {
        println!("cargo::rustc-link-lib=static:-bundle=xen{library}");
    }
}
