//! Reads a request so that every field is carried over, reported as omitted, or the reason for a skip.

use std::collections::BTreeSet;

use crate::json::Json;

const LONGEST_NAME: usize = 48;

/// What a request holds that the target's API has no way to say.
#[derive(Debug, PartialEq, Eq)]
pub struct Inexpressible(pub String);

impl Inexpressible {
    /// `name` is the client's text and is bound for a header and the log, so only a plain name is kept.
    pub fn named(what: &str, name: Json<'_>) -> Self {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || "_-.".contains(*c);
        let name: String = name
            .source()
            .chars()
            .take(LONGEST_NAME)
            .take_while(|c| is_plain(c) || *c == '"')
            .filter(is_plain)
            .collect();
        Self(format!("{what} `{name}`"))
    }
}

impl From<&str> for Inexpressible {
    fn from(what: &str) -> Self {
        Self(what.to_owned())
    }
}

pub type Expressed<T> = Result<T, Inexpressible>;

#[derive(Default)]
pub struct Reader {
    pub omitted: BTreeSet<&'static str>,
}

impl Reader {
    /// The `carried` fields of `object`. Any other must be one of the `hints`, or ask for nothing.
    pub fn fields<'a, const N: usize>(
        &mut self,
        object: Json<'a>,
        carried: [&str; N],
        hints: &[&'static str],
    ) -> Expressed<[Json<'a>; N]> {
        if !object.is_object() && !object.is_null() {
            return Err(Inexpressible(format!("a value that should be an object with `{}`", carried[0])));
        }
        let mut found = [Json::NULL; N];
        for (name, value) in object.fields().filter(|(_, value)| !value.is_null()) {
            if let Some(index) = carried.iter().position(|carried| name.is(carried)) {
                found[index] = value;
            } else if let Some(hint) = hints.iter().find(|hint| name.is(hint)) {
                self.omitted.insert(hint);
            } else if !matches!(value.raw(), b"false" | b"[]") {
                return Err(Inexpressible::named("the field", name));
            }
        }
        Ok(found)
    }

    /// Reports the field, if it was given.
    pub fn omit(&mut self, name: &'static str, value: Json<'_>) {
        if !value.is_null() {
            self.omitted.insert(name);
        }
    }
}

/// The items of a list that may be missing.
pub fn items<'a>(name: &str, list: Json<'a>) -> Expressed<impl Iterator<Item = Json<'a>> + use<'a>> {
    if list.is_array() || list.is_null() {
        return Ok(list.items());
    }
    Err(Inexpressible(format!("`{name}` that is not a list")))
}

pub fn string<'a>(name: &str, value: Json<'a>) -> Expressed<Json<'a>> {
    if value.is_string() { Ok(value) } else { Err(Inexpressible(format!("`{name}` that is not a string"))) }
}
