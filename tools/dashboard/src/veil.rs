//! Keeps a host's words from the tenant, unless they are only about the tenant's own request.

use ssc_proto::{Cause, Fault};

pub fn veil(fault: Fault) -> Fault {
    use Cause::*;
    let detail = match fault.cause {
        // What follows would be a domid, or tell whether the other VM shares its host.
        InUse => match fault.detail.split_once(" is in use") {
            Some((what, _)) => return Fault::new(InUse, format!("{what} is in use")),
            None => return fault,
        },
        BadRequest | NotFound | DuplicateName | WrongState | OverLimit | BadKernel
        | ImageMissing | ImageChanged | Service | BadConfig | Mtsd | Save => return fault,
        OverQuota | OutOfMemory | OutOfSpace | OutOfAddresses | NoRoom => {
            return Fault::new(NoRoom, "there is no room for it where it must run");
        }
        Untrusted => "a host did not pass attestation",
        Tampered => "a VM was altered on its way between hosts",
        Unreachable => "a host does not answer",
        Device => "a host could not attach a device",
        // The tenant's own login is good, so these would give it wrong advice.
        UnknownTenant | BadSignature | NotEnrolled | NoUdom0 | HostNotReady | Locked => {
            return Fault::new(HostNotReady, "a host is not ready to serve you");
        }
        Internal | Unknown => "a host has failed",
    };
    Fault::new(fault.cause, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_sizes_stay_behind_and_a_tenants_own_mistake_does_not() {
        let shown = |cause, detail| veil(Fault::new(cause, detail));
        for cause in [Cause::Unreachable, Cause::Untrusted, Cause::OutOfMemory, Cause::Internal] {
            assert!(!shown(cause, "h2 at 198.51.100.2 has 512 MiB").detail.contains('2'));
        }
        assert_eq!(shown(Cause::OverQuota, "").cause, shown(Cause::OutOfMemory, "").cause);
        assert_eq!(
            shown(Cause::InUse, "volume v is in use by domain 7").detail,
            "volume v is in use"
        );
        assert_eq!(shown(Cause::BadConfig, "fw.nft:5").detail, "fw.nft:5");
    }
}
