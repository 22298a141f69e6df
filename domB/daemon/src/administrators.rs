//! The newest list of administrators that a tenant has signed.

use std::sync::Mutex;

use ssc_crypto::{PublicKey, Signed};
use ssc_init::lock;
use ssc_proto::administrators::{Administrators, MAX_ADMINISTRATORS};
use ssc_proto::{Cause, Fault};

#[derive(Default)]
pub struct Roster(Mutex<Option<(Administrators, Signed<Administrators>)>>);

impl Roster {
    /// Returns the list that is now in force.
    pub fn offer(
        &self,
        tenant: &PublicKey,
        offered: Option<Signed<Administrators>>,
    ) -> Result<Option<Signed<Administrators>>, Fault> {
        let mut current = lock(&self.0);
        if let Some(signed) = offered {
            let list = signed.verify(tenant).map_err(|e| Fault::new(Cause::BadSignature, e))?;
            if list.members.len() > MAX_ADMINISTRATORS {
                let detail = format!("a tenant may have {MAX_ADMINISTRATORS} administrators");
                return Err(Fault::new(Cause::OverLimit, detail));
            }
            if current.as_ref().is_none_or(|(old, _)| old.serial < list.serial) {
                *current = Some((list, signed));
            }
        }
        Ok(current.as_ref().map(|(_, signed)| signed.clone()))
    }

    pub fn lists(&self, key: &PublicKey) -> bool {
        lock(&self.0).iter().flat_map(|(list, _)| &list.members).any(|member| member.key == *key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ssc_crypto::SecretKey;
    use ssc_proto::administrators::Administrator;

    #[test]
    fn only_the_tenant_changes_the_list_and_never_back() {
        let (roster, tenant, deputy) =
            (Roster::default(), SecretKey::generate(), SecretKey::generate());
        let member = Administrator { name: "deputy".parse().unwrap(), key: deputy.public() };
        let offer = |serial, members: &[Administrator], signer| {
            let list = Administrators { serial, members: members.to_vec() };
            let outcome = roster.offer(&tenant.public(), Some(Signed::new(&list, signer)));
            (outcome.is_ok(), roster.lists(&deputy.public()))
        };
        let with = [member];
        assert_eq!(offer(1, &with, &deputy), (false, false));
        assert_eq!(offer(1, &with, &tenant), (true, true));
        assert_eq!(offer(2, &[], &tenant), (true, false));
        assert_eq!(offer(1, &with, &tenant), (true, false));
    }
}
