//! Writes the token counter's tables, so that the programs load nothing at start-up.

#[path = "src/tokens/layout.rs"]
mod layout;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use layout::{Slot, class};
use regex_syntax::hir::{Class, HirKind};
use tiktoken_rs::CoreBPE;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/tokens/layout.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    write_vocabulary(&tiktoken_rs::o200k_base()?, &out.join("o200k"))?;
    write_vocabulary(&tiktoken_rs::cl100k_base()?, &out.join("cl100k"))?;
    Ok(fs::write(out.join("classes"), classes()?)?)
}

fn write_vocabulary(reference: &CoreBPE, path: &Path) -> io::Result<()> {
    // An unused rank parts the ordinary tokens from the special ones.
    let tokens: Vec<_> = (0..).map_while(|rank| reference.decode_bytes(&[rank]).ok()).collect();
    let mut slots = vec![Slot::EMPTY; tokens.len() * 2];
    let mut offset = 0;
    for (rank, token) in tokens.iter().enumerate() {
        let (mut index, tag) = layout::locate(token, slots.len());
        while slots[index] != Slot::EMPTY {
            index = (index + 1) % slots.len();
        }
        let slot = Slot(tag << Slot::TAG_SHIFT | (rank as u64) << Slot::RANK_SHIFT | offset as u64);
        assert_eq!((slot.tag(), slot.rank() as usize, slot.offset()), (tag, rank, offset));
        assert!(token.len() <= layout::MAX_TOKEN_BYTES);
        slots[index] = slot;
        offset += token.len();
    }
    let slots: Vec<_> = slots.iter().map(|slot| slot.0.to_le_bytes()).collect();
    fs::write(path.with_extension("slots"), slots.as_flattened())?;
    fs::write(path.with_extension("text"), tokens.concat())
}

/// One byte of flags for each code point, from the Unicode tables that the reference matches with.
fn classes() -> Result<Vec<u8>, Box<dyn Error>> {
    let mut table = vec![0; char::MAX as usize + 1];
    for (flag, pattern) in [
        (class::UPPER, r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"),
        (class::LOWER, r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"),
        (class::LETTER, r"\p{L}"),
        (class::NUMBER, r"\p{N}"),
        (class::SPACE, r"\s"),
        (class::NEWLINE, r"[\r\n]"),
        (class::SYMBOL, r"[^\s\p{L}\p{N}]"),
    ] {
        let HirKind::Class(Class::Unicode(members)) = regex_syntax::parse(pattern)?.into_kind() else {
            return Err(format!("{pattern} is not a class").into());
        };
        for range in members.iter() {
            for flags in &mut table[range.start() as usize..=range.end() as usize] {
                *flags |= flag;
            }
        }
    }
    Ok(table)
}
