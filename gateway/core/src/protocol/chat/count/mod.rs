//! Counts a chat request as OpenAI does. The overheads are fitted to the usage that it reports.

mod frame;
mod message;

pub use frame::frame;
pub use message::{message, role_and_tokens};
use orkas_shared::tokens::{Encoding, Tokens};

use crate::json::Json;

/// A message's role and the marks around it.
const PER_MESSAGE: Tokens = Tokens(4);

/// A string's tokens; none for any other value.
fn text(value: Json<'_>, encoding: Encoding) -> Tokens {
    value.text().map_or(Tokens::ZERO, |text| encoding.count(&text))
}

#[cfg(test)]
mod tests;
