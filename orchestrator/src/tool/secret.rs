//! Keeps credentials out of logs and failures, even where a tool quotes them back.

use std::cmp::Reverse;
use std::fmt;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

/// Shorter values are unlikely to be secrets, and hiding them would garble the message.
const MIN_SECRET_BYTES: usize = 6;
/// A part of a URL's path that is this long may be a webhook's token.
const MIN_PATH_SECRET_BYTES: usize = 20;
const MAX_MESSAGE_BYTES: usize = 2000;

/// A value that may hold a credential.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Secret(String);

impl Secret {
    /// Trims the line end that a secret read from a file often has.
    pub(super) fn expose(&self) -> &str {
        self.0.trim()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The credentials of one tool or server, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Secret>, url: Option<&Url>) -> Self {
        let mut secrets = Vec::new();
        for value in values.into_iter().map(Secret::expose) {
            // A token may be quoted without its "Bearer".
            secrets.extend([Some(value), value.rsplit(' ').next()].into_iter().flatten().map(str::to_owned));
        }
        if let Some(url) = url {
            secrets.extend(url.password().into_iter().chain(url.query()).map(str::to_owned));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
            let long = url.path().split('/').filter(|part| part.len() >= MIN_PATH_SECRET_BYTES);
            secrets.extend(long.map(str::to_owned));
        }
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    /// Redacts and then truncates `text`, in that order, so that no part of a secret is left.
    pub fn redact(&self, text: &str) -> String {
        let mut text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "<secret>"));
        if text.len() > MAX_MESSAGE_BYTES {
            // A stack trace names its cause at one end or the other.
            let head = text.floor_char_boundary(MAX_MESSAGE_BYTES / 2);
            let tail = text.ceil_char_boundary(text.len() - MAX_MESSAGE_BYTES / 2);
            text.replace_range(head..tail, " … ");
        }
        text
    }
}
