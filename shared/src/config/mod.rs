//! Reads a YAML file into a type, with errors that name the file, the line and the key.

mod environment;
mod files;
mod locations;

use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use environment::{Expansion, FILE_PREFIX};
pub use files::{FileReader, FileSet, is_yaml_or_json};
use locations::KeyLocations;

/// Something wrong in a file that a person wrote. It never quotes a value from the environment or a secret's file.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub file: String,
    pub line: Option<usize>,
    /// A path such as `routes[0].retry`, or empty for the file as a whole.
    pub key: String,
    pub cause: String,
    /// The name that was not found, where a caller may know why it is missing.
    pub unknown_name: Option<String>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let key = if self.key.is_empty() { String::new() } else { format!(" {}:", self.key) };
        write!(f, "{}{line}:{key} {}", self.file, self.cause)
    }
}

impl std::error::Error for ConfigError {}

/// A parsed file that remembers where each key stood.
pub struct Source {
    file: String,
    tree: Value,
    locations: KeyLocations,
    expansion: Expansion,
}

impl Source {
    pub fn parse(file: &str, text: &str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        // The default would refuse a flow of 10,000 nodes.
        let budget = serde_saphyr::budget! { max_nodes: 1_000_000, max_events: 2_000_000 };
        let options = serde_saphyr::options! {
            // `NO` is a country and `02134` a postcode.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
            budget: budget,
        };
        let mut tree = serde_saphyr::from_str_with_options(text, options).map_err(|error| ConfigError {
            file: file.to_owned(),
            line: error.location().map(|location| location.line() as usize),
            key: String::new(),
            cause: error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            unknown_name: None,
        })?;
        let locations = KeyLocations::of(text);
        locations.restore_digits(&mut tree, "");
        Ok(Self { file: file.to_owned(), tree, locations, expansion: Expansion::default() })
    }

    /// Wraps a value that did not come from text, and so has no line numbers.
    pub fn of_tree(file: &str, tree: Value) -> Self {
        Self { file: file.to_owned(), tree, locations: KeyLocations::of(""), expansion: Expansion::default() }
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    /// Replaces `${NAME}`, `${NAME:-fallback}` and `${file:PATH}` in values. `$${` stands for `${`.
    pub fn expand(
        mut self,
        variable: impl Fn(&str) -> Option<String>,
        files: &mut FileReader,
    ) -> Result<Self, ConfigError> {
        let folder = Path::new(&self.file).parent().unwrap_or(Path::new(""));
        let mut look_up = |name: &str| {
            let (value, missing) = match name.strip_prefix(FILE_PREFIX).map(|path| folder.join(path)) {
                Some(path) => {
                    let text = files.secret(&path).map_err(|cause| format!("{}: {cause}", path.display()))?;
                    (Some(text), format!("{} is empty", path.display()))
                }
                None => (variable(name), format!("the environment variable {name} is not set, or is empty")),
            };
            value.filter(|value| !value.is_empty()).ok_or(missing)
        };
        match self.expansion.apply(&mut self.tree, "", &self.locations, &mut look_up) {
            Ok(()) => Ok(self),
            Err((key, cause)) => Err(self.error_at(&key, cause)),
        }
    }

    /// Returns the whole file, untyped.
    pub fn tree(&self) -> &Value {
        &self.tree
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        let empty = Value::Object(serde_json::Map::new());
        serde_path_to_error::deserialize(if self.tree.is_null() { &empty } else { &self.tree }).map_err(
            |error| {
                let key = error.path().iter().fold(String::new(), |path, segment| match segment {
                    Segment::Seq { index } => locations::item(&path, *index),
                    Segment::Map { key } | Segment::Enum { variant: key } => locations::field(&path, key),
                    Segment::Unknown => path,
                });
                self.error_at(&key, in_plain_words(without_misplaced_value(error.inner().to_string())))
            },
        )
    }

    /// Builds an error at `key`, such as `routes[0].targets[1]`.
    pub fn error_at(&self, key: &str, cause: impl fmt::Display) -> ConfigError {
        let cause = self.expansion.redact(cause.to_string());
        let (file, line) = (self.file.clone(), self.locations.line(key));
        ConfigError { file, line, key: key.to_owned(), cause, unknown_name: None }
    }
}

pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    FileReader::default().document(path)
}

/// Serde quotes a value of the wrong type, which may be a secret written one level too high.
fn without_misplaced_value(cause: String) -> String {
    let parts = cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid type: "));
    let kind = parts.and_then(|(found, expected)| Some((found.split_once(['"', '`'])?.0, expected)));
    kind.map(|(kind, expected)| format!("{}, expected {expected}", kind.trim_end())).unwrap_or(cause)
}

/// Serde says what it expected by the name of a Rust type.
fn in_plain_words(cause: String) -> String {
    // This is all that `serde_json` says of a number that it holds as text.
    if cause == "invalid number" {
        return "expected a whole number from 0 that is not too large".into();
    }
    let Some((found, expected)) = cause.rsplit_once(", expected ") else { return cause };
    let plain = match expected {
        "f32" | "f64" => "a number, with no unit or % sign",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number from 0, with no unit",
        _ if expected.starts_with("a nonzero u") => "a whole number from 1, with no unit",
        _ => expected,
    };
    // How a number is named depends on the features that `serde_json` was built with.
    let found =
        found.replace("type: integer", "type: number").replace("type: floating point", "type: number");
    let is_text_for_number = plain != expected && found.ends_with("string");
    format!(
        "{found}, expected {plain}{}",
        if is_text_for_number { " (quotes or a leading zero make text)" } else { "" }
    )
}

/// Returns `; did you mean "…"?` with the name nearest to `wrong`, or an empty string if none is near.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |name: &str| strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.to_lowercase());
    let near = names.into_iter().filter(|name| name.len().abs_diff(wrong.len()) <= 8);
    let nearest = near.map(|name| (distance(name), name)).min();
    let nearest = nearest.filter(|(distance, _)| *distance <= 1 + wrong.len() / 3);
    nearest.map(|(_, name)| format!("; did you mean {name:?}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests;
