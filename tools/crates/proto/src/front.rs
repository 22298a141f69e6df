//! The node agent's TCP port. Nothing here is secret, and nothing it says is taken on trust.
//!
//! A login is `Quote`, `Challenge`, `Open` and then `Relay`, each on a connection of its own.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey, Signed, Statement};

use crate::TenantId;

pub const PORT: u16 = 7443;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies `ssc_attest::Evidence`.
    Quote { nonce: Nonce },
    /// Replies a [`Nonce`] from domB, good for one [`Ticket`].
    Challenge { tenant: TenantId },
    /// Starts the tenant's Udom0 unless it runs already. Replies `Signed<Udom0Report>`.
    Open {
        tenant: PublicKey,
        /// Who signed the ticket, if not the tenant.
        #[serde(default)]
        administrator: Option<PublicKey>,
        ticket: Signed<Ticket>,
        /// For an `administrator` that is the tenant's dashboard.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mandate: Option<Signed<Mandate>>,
    },
    /// Replies `()`. From then on the connection is a byte pipe to the tenant's Udom0.
    Relay { tenant: TenantId },
    /// From another host. Replies `()`, if domB expects it. From then on it is a byte pipe to domB.
    Peer { passage: Nonce },
    /// A step of enrolment, which `ssc_attest` defines.
    Enrol(serde_json::Value),
    /// A signed `ssc_cloud::Warrant`, for a dashboard on this host.
    Errand(serde_json::Value),
}

/// A tenant's fresh consent to a Udom0 on this boot of this host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub domb: PublicKey,
    pub challenge: Nonce,
    /// The tenant's own nonce, which the report repeats.
    pub nonce: Nonce,
}

impl Statement for Ticket {
    const KIND: &'static str = "login ticket v1";
}

/// A tenant's word that the dashboard with this key acts for it. A host heeds only the latest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mandate {
    pub dashboard: PublicKey,
    pub serial: u64,
}

impl Statement for Mandate {
    const KIND: &'static str = "dashboard mandate v1";
}

/// domB's word on a Udom0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Udom0Report {
    pub nonce: Nonce,
    pub tenant: PublicKey,
    pub kernel: Digest,
    pub ramdisk: Digest,
    pub tls_key: PublicKey,
    /// Whether `ramdisk` is the release's dashboard.
    #[serde(default)]
    pub dashboard: bool,
}

impl Statement for Udom0Report {
    const KIND: &'static str = "Udom0 report v1";
}

impl Ticket {
    /// The report, if it is the attested domB's answer to this ticket.
    pub fn honoured(
        &self,
        report: &Signed<Udom0Report>,
        tenant: PublicKey,
    ) -> Result<Udom0Report, String> {
        let report = (report.verify(&self.domb))
            .map_err(|error| format!("{error}, which is the attested domB's"))?;
        if report.nonce != self.nonce {
            return Err("domB's report on Udom0 is replayed: it has another nonce".into());
        }
        if report.tenant != tenant {
            return Err(format!("the Udom0 belongs to another key, {}", report.tenant));
        }
        Ok(report)
    }
}

/// `HOST`, `HOST:PORT`, an IPv6 address or `[ADDRESS]:PORT`, always with a port.
pub fn with_port(address: &str) -> String {
    match address.parse::<std::net::Ipv6Addr>() {
        Ok(_) => format!("[{address}]:{PORT}"),
        Err(_) if address.ends_with(']') || !address.contains(':') => format!("{address}:{PORT}"),
        Err(_) => address.into(),
    }
}
