//! Tells whether two calls or requests are the same, without keeping either.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::number::{exact_float, is_integer, replace_numbers};

pub type Digest = [u8; 32];

/// The same however the keys are ordered and a fraction is spelled. Runs store the digests of their requests.
pub fn digest(mut value: Value) -> Digest {
    replace_numbers(&mut value, &|number| {
        exact_float(number).filter(|_| !is_integer(number)).map(Value::from)
    });
    value.sort_all_objects();
    Sha256::digest(value.to_string()).into()
}
