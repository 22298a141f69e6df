use serde_json::json;

use crate::tenant::Tenant;

#[test]
fn the_audit_log_is_shown_and_carries_no_text_of_the_operators() {
    let tenant = Tenant::logged_in();
    let mut entry = json!({
        "time": u64::MAX, "request": "3f9a0c1d22b7", "action": "evict", "domid": 7, "cause": null
    });
    tenant.host().audit = vec![entry.clone()];
    assert_eq!(tenant.json("audit"), json!([entry]));
    assert!(tenant.ok("audit").ends_with("3f9a0c1d22b7  evict   7   ok\n"));

    entry["action"] = "evict\x1b[2J".into();
    tenant.host().audit = vec![entry];
    assert!(!tenant.fails("audit", "").contains('\x1b'));
}
