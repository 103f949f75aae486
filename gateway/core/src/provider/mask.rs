//! Hides the providers' keys in an error that quotes one, whole or in part.

/// Any run of this many bytes of a key is hidden. Vendors' own masks show fewer.
const MIN_QUOTED_BYTES: usize = 12;
/// A shorter key is a placeholder, such as `ollama`, and hiding it would only garble errors.
const MIN_KEY_BYTES: usize = 8;

#[derive(Default)]
pub struct KeyMask {
    pieces: foldhash::HashSet<Box<[u8]>>,
    /// The lengths that occur among `pieces`.
    lengths: std::collections::BTreeSet<usize>,
}

impl KeyMask {
    pub fn add(&mut self, key: &[u8]) {
        if key.len() >= MIN_KEY_BYTES {
            let length = key.len().min(MIN_QUOTED_BYTES);
            self.lengths.insert(length);
            self.pieces.extend(key.windows(length).map(Box::from));
        }
    }

    /// `text` with an asterisk for each byte of a key, which keeps JSON valid. `None` if it quotes no key.
    pub fn apply(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for &length in &self.lengths {
            for (at, _) in text.windows(length).enumerate().filter(|(_, piece)| self.pieces.contains(*piece))
            {
                // The second byte of an escape such as `\/` stays, or the escape would be invalid.
                let start = at + usize::from(at > 0 && text[at - 1] == b'\\');
                masked.get_or_insert_with(|| text.to_vec())[start..at + length].fill(b'*');
            }
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_whole_cut_short_or_escaped_and_nothing_else_is() {
        let mut mask = KeyMask::default();
        for key in ["sk-live-0123456789/abcdefghijklmnop", "short-key", "ollama"] {
            mask.add(key.as_bytes());
        }
        for (text, expected) in [
            (
                "Bad: Bearer sk-live-0123456789/abcdefghijklmnop.",
                Some("Bad: Bearer ***********************************."),
            ),
            ("sk-live-012345...", Some("**************...")),
            (r"sk-live-0123456789\/abcdefghijklmnop", Some(r"******************\/****************")),
            ("key=short-key&", Some("key=*********&")),
            ("ollama refused sk-live-****mnop", None),
        ] {
            assert_eq!(mask.apply(text.as_bytes()).as_deref(), expected.map(str::as_bytes), "{text}");
        }
    }
}
