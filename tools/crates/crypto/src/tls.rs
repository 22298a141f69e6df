//! Mutual TLS 1.3 in which each side accepts only public keys that it knows.
//!
//! Certificates only carry the keys: names, issuers and dates mean nothing here, so neither side
//! depends on a clock that the operator sets.

use std::io::{Read, Write};
use std::sync::{Arc, OnceLock};

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::Id;
pub use openssl::ssl::{Error as StreamError, SslStream as Stream};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslSessionCacheMode, SslVerifyMode, SslVersion};
use openssl::x509::{X509, X509NameBuilder, X509Ref};

use crate::{PublicKey, SecretKey};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the peer's TLS key is {}, not the attested {expected}",
        .actual.map_or("of another kind".into(), |key| key.to_string()))]
    WrongKey { expected: PublicKey, actual: Option<PublicKey> },
    #[error("the TLS handshake failed: {0}")]
    Handshake(#[from] openssl::ssl::Error),
    #[error("OpenSSL could not set up TLS: {0}")]
    Setup(#[from] ErrorStack),
}

/// Our key, and the only key that we will talk to.
#[derive(Clone)]
pub struct Endpoint {
    context: SslContext,
    peer: PublicKey,
}

impl Endpoint {
    pub fn new(own: &SecretKey, peer: PublicKey) -> Result<Self, Error> {
        let mut context = SslContext::builder(SslMethod::tls())?;
        context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
        context.set_ciphersuites("TLS_AES_256_GCM_SHA384")?;
        // A resumed session would skip the check of the peer's key.
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        context.set_num_tickets(0)?;
        context.set_certificate(certificate(own)?.as_ref())?;
        context.set_private_key(&own.0)?;
        Ok(Self { context: context.build(), peer })
    }

    pub fn connect<S: Read + Write>(&self, transport: S) -> Result<Stream<S>, Error> {
        Ok(self.handshake(transport, vec![self.peer], Stream::connect)?.0)
    }

    pub fn accept<S: Read + Write>(&self, transport: S) -> Result<Stream<S>, Error> {
        Ok(self.accept_any(transport, vec![self.peer])?.0)
    }

    /// Takes any of `peers` in place of the usual one, and returns which it was.
    pub fn accept_any<S: Read + Write>(
        &self,
        transport: S,
        peers: Vec<PublicKey>,
    ) -> Result<(Stream<S>, PublicKey), Error> {
        self.handshake(transport, peers, Stream::accept)
    }

    fn handshake<S: Read + Write>(
        &self,
        transport: S,
        peers: Vec<PublicKey>,
        side: fn(&mut Stream<S>) -> Result<(), openssl::ssl::Error>,
    ) -> Result<(Stream<S>, PublicKey), Error> {
        let offered = Arc::new(OnceLock::new());
        let (seen, allowed) = (Arc::clone(&offered), peers.clone());
        let mut ssl = Ssl::new(&self.context)?;
        let mode = SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT;
        ssl.set_verify_callback(mode, move |_, store| {
            let leaf = store.chain().and_then(|chain| chain.get(0)).and_then(key_of);
            seen.get_or_init(|| leaf);
            leaf.is_some_and(|key| allowed.contains(&key))
        });
        let mut stream = Stream::new(ssl, transport)?;
        let outcome = side(&mut stream);
        let actual = offered.get().copied().flatten();
        match (actual.filter(|key| peers.contains(key)), outcome) {
            (Some(peer), Ok(())) => Ok((stream, peer)),
            (known, Err(error)) if known.is_some() || offered.get().is_none() => Err(error.into()),
            _ => Err(Error::WrongKey { expected: self.peer, actual }),
        }
    }
}

fn key_of(certificate: &X509Ref) -> Option<PublicKey> {
    let key = certificate.public_key().ok().filter(|key| key.id() == Id::ED25519)?;
    key.raw_public_key().ok()?.try_into().ok().map(PublicKey)
}

fn certificate(key: &SecretKey) -> Result<X509, ErrorStack> {
    let mut name = X509NameBuilder::new()?;
    name.append_entry_by_text("CN", "ssc")?;
    let name = name.build();
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(BigNum::from_u32(1)?.to_asn1_integer()?.as_ref())?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_not_before(Asn1Time::from_unix(0)?.as_ref())?;
    builder.set_not_after(Asn1Time::from_str("99991231235959Z")?.as_ref())?;
    builder.set_pubkey(&key.0)?;
    builder.sign(&key.0, MessageDigest::null())?;
    Ok(builder.build())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    type Outcome = Result<Stream<UnixStream>, Error>;

    fn meet(client: Endpoint, server: Endpoint) -> (Outcome, Outcome) {
        let (near, far) = UnixStream::pair().unwrap();
        let server = std::thread::spawn(move || server.accept(far));
        (client.connect(near), server.join().unwrap())
    }

    #[test]
    fn each_side_accepts_only_the_pinned_key() {
        let [client, server, other] = [(); 3].map(|()| SecretKey::generate());
        let end = |own, peer: &SecretKey| Endpoint::new(own, peer.public()).unwrap();

        let (near, far) = meet(end(&client, &server), end(&server, &client));
        assert_eq!(near.unwrap().ssl().version_str(), "TLSv1.3");
        assert!(far.is_ok());

        let (near, _) = meet(end(&client, &server), end(&other, &client));
        assert!(
            matches!(near, Err(Error::WrongKey { actual, .. }) if actual == Some(other.public()))
        );

        let (_, far) = meet(end(&other, &server), end(&server, &client));
        assert!(matches!(far, Err(Error::WrongKey { .. })));
    }
}
