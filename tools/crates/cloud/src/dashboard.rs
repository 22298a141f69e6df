//! Between a dashboard, which has no NIC or disk, and the node agent of its host.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use ssc_proto::tenant::StoreOp;
use ssc_proto::{Cause, Name};

use crate::Demand;

pub const MAX_BOOKS: usize = 8 << 20;

/// The first byte of each stream that the node agent opens. A tenant's TLS follows the one, and a
/// call with an [`crate::Errand`] the other.
pub const FROM_TENANT: u8 = b'T';
pub const FROM_OPERATOR: u8 = b'O';

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// As from a Udom0.
    Store(StoreOp),
    /// All of the tenant's VMs, as one program. Replies [`crate::Decision`].
    Place(Demand),
    /// The tenant has no VMs. Replies `()`.
    Release,
    /// Replies an `IpAddr`.
    Address { host: Name },
    /// Replies `()`. The stream is then a connection to that host's front port.
    Dial { address: IpAddr },
    /// Replies `()`, then a frame: the sealed books, or nothing if there are none.
    LoadBooks,
    /// A frame follows. Replies `()` once it is durable.
    StoreBooks,
    /// For the operator's journal, since the tenant is not told. Replies `()`.
    Trouble { host: Name, cause: Cause },
}
