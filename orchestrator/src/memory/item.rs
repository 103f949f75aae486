//! What long-term memory holds. An item's text never changes: a correction is a new item that supersedes it.

use super::MemoryInputError;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

pub const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 512;

/// A prompt lists items in the order of these variants.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Fact,
    Event,
    Summary,
    /// A message, as it was said.
    #[default]
    Turn,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fact => "fact",
            Self::Event => "event",
            Self::Summary => "summary",
            Self::Turn => "turn",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an item has an unknown kind")]
pub struct UnknownKindError;

impl std::str::FromStr for Kind {
    type Err = UnknownKindError;

    fn from_str(text: &str) -> Result<Self, UnknownKindError> {
        clap::ValueEnum::from_str(text, false).map_err(|_| UnknownKindError)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Item {
    /// The id is unique within the scope. A turn has the id of its message.
    pub id: String,
    pub kind: Kind,
    pub text: String,
    /// When it was said or, for an event, when it happened.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Who said it, or whom it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The subject of a fact, the kind of an event, or the level of a summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The ids of the messages that it came from. A turn is its own source.
    #[serde(default)]
    pub sources: Vec<String>,
    /// The ids of the other items that it was made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived_from: Vec<String>,
    /// The item that replaced it. Search skips items that were replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    /// How often it was given to a model.
    #[serde(default)]
    pub uses: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub used_at: Option<Timestamp>,
}

impl Item {
    /// The same parts give the same id, so that work done twice is stored once.
    pub fn derive_id(prefix: &str, parts: &[&str]) -> String {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let digits: String = hash.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{prefix}-{digits}")
    }

    pub(super) fn check(&self) -> Result<(), MemoryInputError> {
        let names = [
            ("id", Some(&self.id)),
            ("session", self.session.as_ref()),
            ("role", self.role.as_ref()),
            ("name", self.name.as_ref()),
            ("topic", self.topic.as_ref()),
            ("superseded_by", self.superseded_by.as_ref()),
        ];
        let links = self.sources.iter().chain(&self.derived_from).map(|id| ("source", Some(id)));
        let is_bad = |name: &String| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0');
        let (kind, id) = (self.kind, || self.id.chars().take(60).collect());
        match names.into_iter().chain(links).find(|(_, name)| name.is_some_and(is_bad)) {
            Some((field, _)) => {
                Err(MemoryInputError::ItemField { kind, id: id(), field, max: MAX_NAME_BYTES })
            }
            None if self.text.len() > MAX_TEXT_BYTES => {
                Err(MemoryInputError::ItemText { kind, id: id(), max: MAX_TEXT_BYTES })
            }
            None => Ok(()),
        }
    }
}
