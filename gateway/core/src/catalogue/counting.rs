//! How a model's requests are counted.

use orkas_shared::tokens::{Encoding, Tokens};
use serde::Deserialize;

use super::ImageTokens;

/// All that a count depends on besides the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Counting {
    pub encoding: Encoding,
    /// Whether `encoding` is the model's own tokenizer, and not a stand-in.
    pub exact: bool,
    pub tools: ToolPrompt,
    /// How many more tokens the model's tokenizer makes than its stand-in, in percent.
    pub surplus: u8,
    /// `None` stands for the usual rule of the request's API.
    #[serde(skip)]
    pub images: Option<ImageTokens>,
    /// A copy of [`super::Accepts::binds_thinking`], since what compression keeps depends on it.
    #[serde(skip)]
    pub binds_thinking: bool,
}

impl Counting {
    pub fn count(self, text: &str) -> Tokens {
        self.scaled(self.encoding.count(text))
    }

    /// Returns the rule for an image in one of OpenAI's APIs.
    pub fn openai_images(self) -> ImageTokens {
        self.images.unwrap_or(ImageTokens::OPENAI)
    }

    /// Converts a count that was made with `encoding` to the model's own tokens.
    pub fn scaled(self, tokens: Tokens) -> Tokens {
        tokens + (tokens * self.surplus.into() + Tokens(50)) / 100
    }
}

/// How tool definitions are shown to the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolPrompt {
    #[default]
    Json,
    /// As JSON, after this many tokens of instructions.
    JsonAfter(u16),
    Types,
    TypesAndInstructions,
}
