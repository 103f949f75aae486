//! Counts tokens as OpenAI's tokenizers do.

mod amount;
mod block;
mod counter;
mod layout;
mod merge;
mod pieces;
mod vocabulary;

use std::cell::RefCell;

pub use amount::Tokens;
use counter::Counter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Encoding {
    #[default]
    #[serde(rename = "o200k_base")]
    O200k,
    #[serde(rename = "cl100k_base")]
    Cl100k,
}

thread_local! {
    static O200K: RefCell<Counter> = RefCell::new(Counter::new(&vocabulary::O200K));
    static CL100K: RefCell<Counter> = RefCell::new(Counter::new(&vocabulary::CL100K));
}

impl Encoding {
    /// Special tokens such as `<|endoftext|>` count as ordinary text.
    pub fn count(self, text: &str) -> Tokens {
        match self {
            Self::O200k => O200K.with_borrow_mut(|counter| Self::O200k.total(text, counter)),
            Self::Cl100k => CL100K.with_borrow_mut(|counter| Self::Cl100k.total(text, counter)),
        }
    }

    /// This is inlined, so that each encoding gets its own loop.
    #[inline(always)]
    fn total(self, text: &str, counter: &mut Counter) -> Tokens {
        let bytes = text.as_bytes();
        let (mut start, mut count) = (0, 0);
        while start < bytes.len() {
            let (block_start, mut ends) = (start, block::piece_ends(&bytes[start..], self));
            if ends == 0 {
                let end = match self {
                    Self::O200k => pieces::o200k_end(text, start),
                    Self::Cl100k => pieces::cl100k_end(text, start),
                };
                count += counter.piece(&bytes[start..], end - start);
                start = end;
            }
            while ends != 0 {
                let end = block_start + ends.trailing_zeros() as usize;
                count += counter.piece(&bytes[start..], end - start);
                (start, ends) = (end, ends & (ends - 1));
            }
        }
        Tokens(count as u64)
    }
}

#[cfg(test)]
mod tests;
