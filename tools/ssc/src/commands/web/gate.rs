//! Who may use the page: the one browser that first shows the link's token.
//!
//! It gets a key in exchange, and sends that as a header. A cookie would go to every server on
//! 127.0.0.1, whatever its port, and with requests that other sites cause.

use std::sync::OnceLock;

use ssc_crypto::{Digest, Nonce};

use crate::output::warning;

pub const NO_KEY: &str = "Open the link that `ssc web` printed, or run it again for a new one.";
const SPENT: &str = "This link has been opened already. Run `ssc web` again for a new one.";

/// It holds hashes, so the time that a comparison takes tells nothing of a secret.
pub struct Gate {
    token: Digest,
    key: OnceLock<Digest>,
}

impl Gate {
    /// Also returns the token.
    pub fn new() -> (Self, String) {
        let token = Nonce::fresh().to_string();
        (Self { token: Digest::of(token.as_bytes()), key: OnceLock::new() }, token)
    }

    pub fn redeem(&self, token: &str) -> Result<String, &'static str> {
        if Digest::of(token.as_bytes()) != self.token {
            return Err(NO_KEY);
        }
        let key = Nonce::fresh().to_string();
        if self.key.set(Digest::of(key.as_bytes())).is_err() {
            warning("the link was opened again. Unless both times were yours, press Ctrl-C now");
            return Err(SPENT);
        }
        Ok(key)
    }

    pub fn admits(&self, key: &str) -> bool {
        self.key.get() == Some(&Digest::of(key.as_bytes()))
    }
}

/// Judges a `Host` header. Another name may be that of a site whose DNS now points here. The port
/// is free, as it differs at the far end of `ssh -L`.
pub fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}
