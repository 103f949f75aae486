//! An encoding's tokens, read in place from the binary: only the pages in use become resident.

use super::layout::{self, MAX_TOKEN_BYTES, Slot};

pub struct Vocabulary {
    slots: &'static [[u8; 8]],
    text: &'static [u8],
}

macro_rules! compiled {
    ($name:literal) => {
        Vocabulary {
            slots: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".slots")).as_chunks().0,
            text: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".text")),
        }
    };
}

pub static O200K: Vocabulary = compiled!("o200k");
pub static CL100K: Vocabulary = compiled!("cl100k");

impl Vocabulary {
    #[inline]
    pub fn rank(&self, token: &[u8]) -> Option<u32> {
        if token.len() > MAX_TOKEN_BYTES {
            return None;
        }
        let (mut index, tag) = layout::locate(token, self.slots.len());
        loop {
            let slot = Slot(u64::from_le_bytes(self.slots[index]));
            if slot == Slot::EMPTY {
                return None;
            }
            if slot.tag() == tag && self.text[slot.offset()..].starts_with(token) {
                return Some(slot.rank());
            }
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
    }
}
