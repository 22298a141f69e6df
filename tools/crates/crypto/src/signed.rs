//! A statement with a signature over its exact bytes.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{PublicKey, SecretKey};

pub trait Statement: Serialize + DeserializeOwned {
    /// Names the type and its version. It is signed too, so no statement can pass for another.
    const KIND: &'static str;
}

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature on the {0} is not from the expected key")]
    Forged(&'static str),
    #[error("the {0} is signed but cannot be read")]
    Unreadable(&'static str),
}

/// The statement stays as the JSON text that was signed, and is parsed only once verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    statement: String,
    #[serde(with = "hex")]
    signature: Vec<u8>,
    #[serde(skip)]
    kind: PhantomData<fn() -> T>,
}

impl<T: Statement> Signed<T> {
    pub fn new(statement: &T, key: &SecretKey) -> Self {
        let statement = serde_json::to_string(statement).expect("statements are plain data");
        let signature = key.sign(&Self::message(&statement));
        Self { statement, signature, kind: PhantomData }
    }

    pub fn verify(&self, key: &PublicKey) -> Result<T, SignatureError> {
        if !key.verifies(&Self::message(&self.statement), &self.signature) {
            return Err(SignatureError::Forged(T::KIND));
        }
        serde_json::from_str(&self.statement).map_err(|_| SignatureError::Unreadable(T::KIND))
    }

    fn message(statement: &str) -> Vec<u8> {
        format!("ssc statement\0{}\0{statement}", T::KIND).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Offer(u32);
    impl Statement for Offer {
        const KIND: &'static str = "offer v1";
    }

    #[derive(Serialize, Deserialize)]
    struct Debt(u32);
    impl Statement for Debt {
        const KIND: &'static str = "debt v1";
    }

    #[test]
    fn verifies_only_with_its_key_text_and_kind() {
        let key = SecretKey::generate();
        let signed = Signed::new(&Offer(7), &key);
        assert_eq!(signed.verify(&key.public()).unwrap(), Offer(7));
        assert!(signed.verify(&SecretKey::generate().public()).is_err());

        let recast: Signed<Debt> =
            serde_json::from_value(serde_json::to_value(&signed).unwrap()).unwrap();
        assert!(recast.verify(&key.public()).is_err());

        let altered = Signed::<Offer> { statement: "8".into(), ..signed };
        assert!(altered.verify(&key.public()).is_err());
    }
}
