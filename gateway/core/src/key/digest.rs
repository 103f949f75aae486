//! The digest that is kept in place of a secret. Issued keys hold 256 random bits, so a slow hash would add nothing.

use std::hash::{Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

/// A SHA-256 digest, which is compared in constant time.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(secret: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(secret).into())
    }

    pub fn short(&self) -> u64 {
        self.words()[0]
    }

    fn words(&self) -> [u64; 4] {
        std::array::from_fn(|at| u64::from_le_bytes(self.0.as_chunks().0[at]))
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.words().ct_eq(&other.words()).into()
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.short());
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("not a SHA-256 digest")
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        BASE64_STANDARD.encode(digest.0)
    }
}
