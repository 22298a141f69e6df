#![allow(dead_code, reason = "each test file uses some of these")]

use std::path::Path;

use ssc_language::{Errors, Program, parse};

pub const SHOP: &str = r#"// A guarded web server.
VM web; VM fw; VM ids; VM crypt; VM scan;
web.name = "web";     web.image = "web.cfg";
fw.name = "fw";       fw.image = "sd:firewall"; fw.config = "web.nft";
ids.name = "ids";     ids.image = "sd:ids";     ids.config = "web.rules";
crypt.name = "crypt"; crypt.image = "sd:crypt";
scan.name = "scan";   scan.image = "sd:memscan";
GRANT_PRIVILEGE(scan, web, KERN_MEM);
GRANT_PRIVILEGE(scan, web, vCPU);
SET_BACKEND(crypt, web, STORAGE, MUST_COLOCATE);
SET_BACKEND(ids, web, NETWORK, MAY_COLOCATE);
SET_BACKEND(fw, ids, NETWORK, MAY_COLOCATE);
"#;

pub fn accepted(text: impl AsRef<[u8]>) -> Program {
    parse(Path::new("t.ssc"), text.as_ref()).unwrap_or_else(|errors| panic!("{errors}"))
}

pub fn refused(text: impl AsRef<[u8]>) -> Errors {
    parse(Path::new("t.ssc"), text.as_ref()).map(drop).expect_err("the program was accepted")
}

/// Puts `rules` on line 2, after three VMs that are in order.
pub fn with_vms(rules: &str) -> String {
    format!("VM web, fw, ids; web.image = w; fw.image = f; ids.image = i;\n{rules}")
}

pub fn repeated(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}
