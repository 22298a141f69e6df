fn main() {
    let public = "../../../xen/include/public";
    cc::Build::new().file("src/shim.c").include(public).warnings_into_errors(true).compile("shim");
    println!("cargo::rerun-if-changed=src/shim.c");
    println!("cargo::rerun-if-changed={public}");
    let libraries =
        "vchan store guest ctrl call evtchn gnttab foreignmemory devicemodel toollog toolcore";
    for library in libraries.split(' ') {
        println!("cargo::rustc-link-lib=static:-bundle=xen{library}");
    }
}
