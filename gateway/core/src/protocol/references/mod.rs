//! Finds the ids of a provider's objects in a request or a reply, at the [`places`] where an API has them.
//!
//! A provider may obey any copy of a repeated field, or match a name in any letter case. So every copy
//! and every spelling is read.

pub mod places;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use quick_cache::sync::Cache;

use super::object::ObjectKind;
use super::passthrough::form;
use crate::error::{ErrorKind, GatewayError};
use crate::fingerprint::Fingerprint;
use crate::json::{Document, Item, Json, without_byte_order_mark};
use places::{IdLayout, Place};

const MAX_REFERENCES: usize = 50_000;
/// No provider's id is this long, so one that is cut here has no owner.
const MAX_ID_BYTES: usize = 512;
/// Each level reads its value again, so this bounds the time that a body takes.
const MAX_DEPTH: usize = 24;
/// A body up to this size is read faster than its messages are looked up.
const MAX_UNCACHED_BYTES: usize = 1024;

/// The order is that in which references decide where a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    /// A history, or a part of one, that the provider adds to the input.
    History(ObjectKind),
    /// The file that a batch reads its requests from.
    BatchInput,
    /// The file that a batch wrote its results to.
    BatchOutput,
    /// A file, a container, a fine-tuned model or any other object that the provider loads.
    Object,
    /// A stored image edit, which is named by the id of its request.
    ImageRequest,
    /// An id that needs no owner but must not be another key's: a citation, a cursor or a vendor's own skill.
    Mention,
    /// An earlier reply that the provider compares the prompt with. It needs no owner either.
    Reply,
    /// Any model. Only [`References::with_models`] lists all of these.
    Model,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub kind: ReferenceKind,
    pub id: String,
}

impl Reference {
    pub fn new(kind: ReferenceKind, id: &str) -> Self {
        Self { kind, id: id[..id.floor_char_boundary(MAX_ID_BYTES)].to_owned() }
    }
}

#[derive(Debug, Default)]
pub struct References {
    /// How often each was named.
    found: BTreeMap<Reference, u64>,
    /// It grows with every reference and every error.
    findings: usize,
    lists_models: bool,
    error: Option<&'static str>,
}

/// For a list up to and including some item, how many items there are up to the last that has a reference.
pub struct ScannedItems(Cache<Fingerprint, usize>);

impl ScannedItems {
    pub fn new(items: usize) -> Self {
        Self(Cache::new(items))
    }
}

impl References {
    pub fn with_models() -> Self {
        Self { lists_models: true, ..Self::default() }
    }

    /// Of the items that were seen before, only those that hold a reference are read again.
    pub fn of_document(document: &Document, shape: &IdLayout, scanned: &ScannedItems) -> Self {
        let mut references = Self::default();
        for (name, value, items) in document.fields() {
            let Some(place) = shape.place(&field_name(name)) else { continue };
            if items.is_empty() {
                references.read_value(value, place, 1);
            } else if document.bytes().len() <= MAX_UNCACHED_BYTES {
                items.iter().for_each(|item| references.read_value(document.item(item), place, 2));
            } else {
                references.read_items(document, items, place, scanned);
            }
        }
        references
    }

    /// Returns what hosted tools made, given a model's whole reply or the data of one event.
    pub fn of_model_reply(data: &[u8]) -> Self {
        let mut references = Self::default();
        if let Ok(reply) = Json::parse(data) {
            references.read(reply, &places::MODEL_REPLY);
        }
        references
    }

    pub fn read(&mut self, json: Json<'_>, shape: &'static IdLayout) {
        self.read_value(json, Place::Within(shape), 0);
    }

    /// Reads a whole body: a form if it has that content type's `parameters`, and otherwise JSON or nothing.
    pub fn read_body(
        &mut self,
        body: &[u8],
        parameters: Option<&str>,
        shape: &'static IdLayout,
    ) -> Result<(), GatewayError> {
        match parameters {
            _ if body.is_empty() => {}
            Some(parameters) => form::each_field(parameters, body, |field| {
                // In a form this is always text, even if it is written as JSON.
                if field.name != "prompt" {
                    self.read_field(&field.name, &body[field.value], field.is_file, shape);
                }
            })?,
            None => {
                let invalid = |error| {
                    ErrorKind::InvalidRequest.error(format!("the body is not a valid request: {error}"))
                };
                self.read(Json::parse(without_byte_order_mark(body)).map_err(invalid)?, shape);
            }
        }
        Ok(())
    }

    /// Reads a field of a form or a query, whose name may be a path such as `images[0][file_id]`.
    pub fn read_field(&mut self, name: &str, value: &[u8], is_file: bool, shape: &'static IdLayout) {
        let name = fold(name.into());
        let mut steps =
            name.split(['[', ']', '.']).filter(|step| !step.bytes().all(|it| it.is_ascii_digit()));
        let place = steps.try_fold(Place::Within(shape), |place, step| match place {
            Place::Within(shape) | Place::WithinTyped(shape) | Place::IdOrWithin(_, shape) => {
                shape.place(step.as_bytes())
            }
            _ => None,
        });
        let Some(place) = place else { return };
        match Json::parse(value) {
            Ok(json) if json.is_object() || json.is_array() => self.read_value(json, place, 1),
            _ if is_file && matches!(place, Place::IdOrWithin(..)) => {}
            _ => self.read_text(&String::from_utf8_lossy(&value[..value.len().min(MAX_ID_BYTES)]), place),
        }
    }

    pub fn add(&mut self, kind: ReferenceKind, id: &str) {
        if self.found.len() == MAX_REFERENCES {
            self.fail("a request may name at most 50,000 objects");
        } else if !id.is_empty() {
            *self.found.entry(Reference::new(kind, id)).or_default() += 1;
            self.findings += 1;
        }
    }

    pub fn distinct(&self) -> usize {
        self.found.len()
    }

    pub fn is_empty(&self) -> bool {
        self.findings == 0
    }

    /// Fails if the request must be refused whoever owns what it names.
    pub fn validate(&self) -> Result<(), GatewayError> {
        self.error.map_or(Ok(()), |cause| Err(ErrorKind::InvalidRequest.error(cause)))
    }

    /// Returns each reference once, with the number of times that it was named.
    pub fn iter(&self) -> impl Iterator<Item = (&Reference, u64)> {
        self.found.iter().map(|(reference, count)| (reference, *count))
    }

    pub fn ids(&self, kind: ReferenceKind) -> impl Iterator<Item = &str> {
        self.found.keys().filter(move |reference| reference.kind == kind).map(|reference| &*reference.id)
    }

    fn fail(&mut self, cause: &'static str) {
        self.error = Some(cause);
        self.findings += 1;
    }

    fn read_items(&mut self, document: &Document, items: &[Item], place: Place, scanned: &ScannedItems) {
        // It goes backwards, so that one look-up passes over a whole run of known items.
        let (mut end, mut read) = (items.len(), Vec::new());
        while end > 0 && self.error.is_none() {
            let (item, before) = (&items[end - 1], self.findings);
            match scanned.0.get(&item.prefix) {
                Some(last_with_reference) if last_with_reference < end => end = last_with_reference,
                known => {
                    self.read_value(document.item(item), place, 2);
                    read.push((end, self.findings > before, known.is_none()));
                    end -= 1;
                }
            }
        }
        if self.error.is_some() {
            return;
        }
        let mut last_with_reference = 0;
        for (end, has_reference, is_new) in read.into_iter().rev() {
            if has_reference {
                last_with_reference = end;
            }
            if is_new {
                scanned.0.insert(items[end - 1].prefix, last_with_reference);
            }
        }
    }

    fn read_value(&mut self, value: Json<'_>, place: Place, depth: usize) {
        if depth > MAX_DEPTH {
            return self.fail("the body's content nests too deeply");
        }
        match place {
            _ if value.is_array() => value.items().for_each(|item| self.read_value(item, place, depth + 1)),
            Place::WithinTyped(_)
                if !value.fields().any(|(name, _)| is_same_name(&field_name(name), "type")) => {}
            Place::Within(shape) | Place::WithinTyped(shape) => self.read_object(value, shape, depth),
            Place::IdOrWithin(_, shape) if value.is_object() => self.read_object(value, shape, depth),
            _ => self.read_text(&value.text().unwrap_or_default(), place),
        }
    }

    fn read_object(&mut self, object: Json<'_>, shape: &IdLayout, depth: usize) {
        let mut passes = None;
        for (name, value) in object.fields() {
            match shape.place(&field_name(name)) {
                Some(Place::IdIf(_, test)) if !*passes.get_or_insert_with(|| test(object)) => {}
                Some(place) => self.read_value(value, place, depth + 1),
                None => {}
            }
        }
    }

    fn read_text(&mut self, text: &str, place: Place) {
        match place {
            Place::Id(kind) | Place::IdIf(kind, _) | Place::IdOrWithin(kind, _) => self.add(kind, text),
            Place::Skill if is_built_in_skill(text) => self.add(ReferenceKind::Mention, text),
            Place::Skill => self.add(ReferenceKind::Object, text),
            Place::Model => {
                if is_fine_tuned(text) {
                    self.add(ReferenceKind::Object, text);
                }
                if self.lists_models {
                    self.add(ReferenceKind::Model, text);
                }
            }
            Place::EvalSource
                if ["stored_completions", "responses"].iter().any(|it| is_same_name(text.as_bytes(), it)) =>
            {
                self.fail(
                    "an eval may not read stored completions or responses, which hold other keys' calls too",
                );
            }
            Place::EvalSource | Place::Within(_) | Place::WithinTyped(_) => {}
        }
    }
}

/// A quick test of a reply or a run of events, which spares most of them [`References::of_model_reply`].
pub fn may_hold_outputs(reply: &[u8]) -> bool {
    static FIELDS: LazyLock<[Finder<'_>; 3]> =
        LazyLock::new(|| [r#""file_id""#, r#""container"#, r#""audio""#].map(Finder::new));
    FIELDS.iter().any(|field| field.find(reply).is_some())
}

/// OpenAI and Mistral name such a model `ft:BASE:…`, and Azure `BASE.ft-…`.
pub fn is_fine_tuned(model: &str) -> bool {
    let has_at =
        |at: usize, mark: &str| model.get(at..at + 3).is_some_and(|it| it.eq_ignore_ascii_case(mark));
    let marks_next = |(at, byte): (usize, u8)| match byte {
        b'.' => has_at(at + 1, "ft-"),
        b'/' | b' ' => has_at(at + 1, "ft:"),
        _ => false,
    };
    has_at(0, "ft:") || model.bytes().enumerate().any(marks_next)
}

/// A vendor's own skill has a name, such as `pptx` or `openai-spreadsheets`. An uploaded one is `skill_…`.
pub fn is_built_in_skill(id: &str) -> bool {
    !id.starts_with("skill") && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
}

/// Returns a field's name without its escapes, for [`is_same_name`].
pub(super) fn field_name(name: Json<'_>) -> Cow<'_, [u8]> {
    match name.raw() {
        [b'"', plain @ .., b'"'] if plain.iter().all(|byte| byte.is_ascii() && *byte != b'\\') => {
            plain.into()
        }
        _ => fold(name.text().unwrap_or_default()).into_owned().into_bytes().into(),
    }
}

/// Servers written in Go take a long s for an `s`, and the Kelvin sign for a `k`.
fn fold(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.is_ascii() { name } else { name.to_uppercase().to_lowercase().into() }
}

/// Ignores letter case and underscores, so that `fileId` is `file_id`.
pub(super) fn is_same_name(given: &[u8], known: &str) -> bool {
    let letters = given.iter().filter(|byte| **byte != b'_').map(u8::to_ascii_lowercase);
    letters.eq(known.bytes().filter(|byte| *byte != b'_'))
}
