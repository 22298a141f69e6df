//! Fixed-size values, written as hexadecimal.

/// Declares a public byte array that prints, parses and serialises as hexadecimal.
#[macro_export]
macro_rules! hex_bytes {
    ($(#[$doc:meta])* $name:ident, $size:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(#[serde(with = "hex")] pub [u8; $size]);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                hex::FromHex::from_hex(text.trim())
                    .map(Self)
                    .map_err(|_| format!("expected {} hexadecimal digits", 2 * $size))
            }
        }
    };
}

hex_bytes!(
    /// A SHA-256 hash.
    Digest, 32
);
hex_bytes!(
    /// A value used once, to show that an answer is fresh.
    Nonce, 32
);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }
}

impl Nonce {
    pub fn fresh() -> Self {
        Self(random())
    }
}

#[derive(Default)]
pub struct Hasher(openssl::sha::Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finish())
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    openssl::rand::rand_bytes(&mut bytes).expect("nothing is safe without random numbers");
    bytes
}
