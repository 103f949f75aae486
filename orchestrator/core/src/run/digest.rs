//! Tells whether two calls or requests are the same, without keeping either.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::number::{exact_float, is_integer, replace_numbers};

pub type Digest = [u8; 32];

/// Neither the order of keys nor the spelling of a fraction changes the digest. It is stored, so it must stay stable.
pub fn digest(mut value: Value) -> Digest {
    replace_numbers(&mut value, &|number| {
        exact_float(number).filter(|_| !is_integer(number)).map(Value::from)
    });
    value.sort_all_objects();
    Sha256::digest(value.to_string()).into()
}
