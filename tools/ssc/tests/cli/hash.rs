//! `sd hash`, which needs no host.

use crate::tenant::{Tenant, assert_has};

#[test]
fn a_source_that_will_not_do_is_named_and_the_old_database_stays() {
    let tenant = Tenant::new();
    tenant.write("root/bin/sh", std::fs::read("/bin/sh").unwrap());
    tenant.write("empty/notes.txt", "no code");
    assert_has(&tenant.ok("sd hash root -o web.code"), "Programs and libraries: 1.");
    let database = || std::fs::read(tenant.path("web.code")).unwrap();
    let before = database();
    tenant.fails("sd hash root absent -o web.code", "cannot read absent");
    tenant.fails("sd hash root empty -o web.code", "found no x86 code in empty");
    tenant.fails("sd hash web.code -o web.code", "give -o another file");
    assert_eq!(database(), before);
}
