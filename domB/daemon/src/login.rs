//! A Udom0 is started, or handed its tenant's VMs, only on a fresh signature from that tenant, from
//! an administrator that it has listed, or from the dashboard that has its latest mandate.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use ssc_crypto::{Nonce, PublicKey, SecretKey, Signed};
use ssc_init::lock;
use ssc_proto::front::{Mandate, Ticket, Udom0Report};
use ssc_proto::{Cause, Fault, RequestId, TenantId};

use crate::host::Host;
use crate::udom0;

const LIFETIME_MICROS: u64 = 300_000_000;

/// A challenge is the time of its issue and a MAC. Anyone may ask for one, so none is remembered
/// until it has been signed and used.
pub struct Challenges {
    secret: SecretKey,
    epoch: Instant,
    /// By their time of issue.
    used: Mutex<BTreeSet<(u64, TenantId)>>,
}

impl Challenges {
    pub fn new() -> Self {
        Self { secret: SecretKey::generate(), epoch: Instant::now(), used: Mutex::default() }
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }

    fn issued_at(&self, time: u64, tenant: TenantId) -> Nonce {
        let time = time.to_be_bytes();
        let mut challenge = self.secret.derive("challenge", &[&time[..], &tenant.0].concat());
        challenge[..8].copy_from_slice(&time);
        Nonce(challenge)
    }

    pub fn issue(&self, tenant: TenantId) -> Nonce {
        self.issued_at(self.now(), tenant)
    }

    fn redeem(&self, challenge: Nonce, tenant: TenantId, now: u64) -> bool {
        let time = u64::from_be_bytes(std::array::from_fn(|i| challenge.0[i]));
        let fresh = |time: u64| now.saturating_sub(time) < LIFETIME_MICROS;
        let mut used = lock(&self.used);
        used.retain(|(time, _)| fresh(*time));
        fresh(time) && challenge == self.issued_at(time, tenant) && used.insert((time, tenant))
    }
}

pub fn open(
    host: &'static Host,
    id: RequestId,
    key: PublicKey,
    (administrator, mandate): (Option<PublicKey>, Option<&Signed<Mandate>>),
    ticket: &Signed<Ticket>,
    dashboard: bool,
) -> Result<Signed<Udom0Report>, Fault> {
    let signer = administrator.unwrap_or(key);
    let forged = |error| Fault::new(Cause::BadSignature, error);
    let ticket = ticket.verify(&signer).map_err(forged)?;
    let mandate = mandate.map(|signed| signed.verify(&key)).transpose().map_err(forged)?;
    if let Some(mandate) = mandate.filter(|mandate| mandate.dashboard == signer) {
        host.tenant(key).administrators.appoint(mandate);
    }
    if signer != key && !host.known_tenant(&key).is_some_and(|t| t.administrators.lists(&signer)) {
        let detail = "your key is not among that tenant's administrators on this host: the tenant \
                      must run `ssc admin add`, and log in once after each boot of the host";
        return Err(Fault::new(Cause::BadSignature, detail));
    }
    let challenges = &host.challenges;
    if ticket.domb != host.key.public()
        || !challenges.redeem(ticket.challenge, TenantId::from(&key), challenges.now())
    {
        let detail = "the login ticket is stale, used or meant for another host: log in again";
        return Err(Fault::new(Cause::BadSignature, detail));
    }
    let (tls_key, dashboard) = udom0::ensure(host, id, host.tenant(key), dashboard)?;
    let report = Udom0Report {
        nonce: ticket.nonce,
        tenant: key,
        kernel: host.release.udom0_kernel.sha256,
        ramdisk: udom0::image(&host.release, dashboard).reference.sha256,
        tls_key,
        dashboard,
    };
    Ok(Signed::new(&report, &host.key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_serves_one_tenant_once_and_not_for_long() {
        let (challenges, alice, bob) = (Challenges::new(), TenantId([1; 32]), TenantId([2; 32]));
        let challenge = challenges.issued_at(5, alice);
        assert!(!challenges.redeem(challenge, bob, 6));
        assert!(!challenges.redeem(challenge, alice, 5 + LIFETIME_MICROS));
        assert!(!Challenges::new().redeem(challenge, alice, 6));
        assert!(challenges.redeem(challenge, alice, 6));
        assert!(!challenges.redeem(challenge, alice, 7));
    }
}
