//! The newest list of administrators that a tenant has signed, and its newest mandate.

use std::sync::Mutex;

use ssc_crypto::{PublicKey, Signed};
use ssc_init::lock;
use ssc_proto::administrators::{Administrator, Administrators, MAX_ADMINISTRATORS};
use ssc_proto::front::Mandate;
use ssc_proto::{Cause, Fault};

#[derive(Default)]
pub struct Roster {
    list: Mutex<Option<(Administrators, Signed<Administrators>)>>,
    mandate: Mutex<Option<Mandate>>,
}

impl Roster {
    /// Returns the list that is now in force.
    pub fn offer(
        &self,
        tenant: &PublicKey,
        offered: Option<Signed<Administrators>>,
    ) -> Result<Option<Signed<Administrators>>, Fault> {
        let mut current = lock(&self.list);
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

    /// The tenant's signature has been checked.
    pub fn appoint(&self, new: Mandate) {
        let mut mandate = lock(&self.mandate);
        if mandate.is_none_or(|old| old.serial < new.serial) {
            *mandate = Some(new);
        }
    }

    pub fn dashboard(&self) -> Option<PublicKey> {
        lock(&self.mandate).map(|mandate| mandate.dashboard)
    }

    pub fn lists(&self, key: &PublicKey) -> bool {
        let is_meant = |member: &Administrator| member.key == *key;
        self.dashboard() == Some(*key)
            || lock(&self.list).iter().any(|(list, _)| list.members.iter().any(is_meant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ssc_crypto::SecretKey;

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

    #[test]
    fn a_later_mandate_ends_an_earlier_one_for_good() {
        let (roster, old, new) = (Roster::default(), PublicKey([1; 32]), PublicKey([2; 32]));
        let appoint = |dashboard, serial| {
            roster.appoint(Mandate { dashboard, serial });
            (roster.lists(&old), roster.lists(&new))
        };
        assert_eq!(appoint(old, 5), (true, false));
        assert_eq!(appoint(new, 6), (false, true));
        assert_eq!(appoint(old, 5), (false, true));
    }
}
