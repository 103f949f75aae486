//! A scope names the owner of a memory. Each scope is stored apart, so `acme` holds nothing of `acme:ann`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::CheckError;

const SEPARATOR: char = ':';
const MAX_BYTES: usize = 512;

/// Names from the widest to the narrowest, such as `ann` or `TENANT:USER:AGENT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scope(Arc<str>);

impl Scope {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether `other` is this scope or lies under it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
    }

    pub fn is_under(&self, other: &Self) -> bool {
        self != other && other.covers(self)
    }

    /// Returns every scope that covers this one, from the widest to itself.
    pub fn with_ancestors(&self) -> impl Iterator<Item = Self> {
        let ancestors = self.0.match_indices(SEPARATOR).map(|(end, _)| Self(self.0[..end].into()));
        ancestors.chain([self.clone()])
    }
}

impl FromStr for Scope {
    type Err = CheckError;

    fn from_str(text: &str) -> Result<Self, CheckError> {
        if text.len() > MAX_BYTES {
            return Err(CheckError(format!("a scope may have at most {MAX_BYTES} bytes")));
        }
        // URLs resolve `.` and `..` away.
        let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.trim() == part;
        if !text.split(SEPARATOR).all(is_name) || text.contains(char::is_control) {
            return Err(CheckError(format!(
                r#"{text:?} is not a scope such as "ann" or "acme:ann:reporter""#
            )));
        }
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Scope {
    type Error = CheckError;

    fn try_from(text: String) -> Result<Self, CheckError> {
        text.parse()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_covers_those_under_it_and_no_lookalike() {
        let covers = |a: &str, b: &str| a.parse::<Scope>().unwrap().covers(&b.parse().unwrap());
        assert!(covers("acme", "acme") && covers("acme", "acme:ann:reporter"));
        assert!(!covers("acme", "acme2") && !covers("acme:ann", "acme") && !covers("acme", "Acme"));
    }

    #[test]
    fn every_part_is_a_name() {
        for bad in ["", "acme:", ":ann", "a::b", "acme: ann", "a\nb", "..", &"a".repeat(513)] {
            assert!(bad.parse::<Scope>().is_err(), "{bad:?}");
        }
    }
}
