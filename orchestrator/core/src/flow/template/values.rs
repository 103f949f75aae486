//! Passes JSON into templates without copying it, and converts their results back within a size limit.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, Serde, ValueKind};
use minijinja::{Error, ErrorKind, Output, State, Value, filters};
use parking_lot::Mutex;

use super::numbers::{self, Fractions};
use super::{TemplateError, literals};
use crate::run::{Json, Members, NodeStatus, RunId, Size};

const MAX_RENDERED_BYTES: usize = 16 << 20;
/// Keeps a value readable inside an event, since JSON parsers stop at 128 levels.
const MAX_NESTING: usize = 100;
/// Each value takes 80 bytes or more in memory, however short its text.
const MAX_RENDERED_VALUES: usize = 3_000_000;
const LONG_STRING_BYTES: usize = 128;

/// The name of [`as_text`] in templates.
pub const AS_TEXT: &str = "__text";

/// A node as templates see it: its status, its output and the cause of its failure.
pub type NodeResult<'a> = (NodeStatus, &'a Json, Option<&'a str>);

/// What a template can read.
pub struct TemplateScope<'a> {
    pub run: &'a RunId,
    pub inputs: &'a Json,
    pub nodes: &'a dyn Fn(&str) -> Option<NodeResult<'a>>,
    /// A map's list, and the index of the current item.
    pub item: Option<(&'a Json, usize)>,
}

impl TemplateScope<'_> {
    pub(super) fn context<'n>(&self, names: impl Iterator<Item = &'n str>, fractions: Fractions) -> Value {
        let render = Arc::new(RenderState { fractions, strings: Mutex::default() });
        let whole = |root| JsonView::root(root, &render).into_value().unwrap_or_default();
        let nodes = names.filter_map(|name| {
            let (status, output, error) = (self.nodes)(name)?;
            let error = error.map_or(Value::from(()), Value::from);
            let facts = [("status", Serde(status).into()), ("output", whole(output)), ("error", error)];
            Some((name, Value::from_pairs(facts)))
        });
        let run = Value::from_pairs([("id", &*self.run.0)]);
        let always = [
            ("inputs", whole(self.inputs)),
            ("nodes", Value::from_pairs(nodes)),
            ("run", run),
            (literals::FUNCTION, literals::reader(fractions)),
        ];
        let item = self.item.map(|(list, at)| {
            [
                ("item", JsonView::root(list, &render).member(PathSegment::Index(at)).unwrap_or_default()),
                ("index", Value::from(at)),
            ]
        });
        Value::from_pairs(always.into_iter().chain(item.into_iter().flatten()))
    }
}

/// A list or an object somewhere inside shared JSON.
#[derive(Debug)]
struct JsonView {
    /// The innermost shared value that holds it.
    root: Json,
    path: Vec<PathSegment>,
    render: Arc<RenderState>,
}

/// The state that the views of one rendering share.
#[derive(Debug)]
struct RenderState {
    fractions: Fractions,
    /// The copies of long strings, by the address of the original, which the context keeps alive. Without them, a
    /// template that collects one shared string from every item of a list would copy it each time.
    strings: Mutex<HashMap<usize, Value>>,
}

#[derive(Clone, Debug)]
enum PathSegment {
    Index(usize),
    Name(Arc<str>),
}

impl JsonView {
    fn root(root: &Json, render: &Arc<RenderState>) -> Self {
        Self { root: root.clone(), path: Vec::new(), render: render.clone() }
    }

    fn into_value(self) -> Option<Value> {
        Some(match self.members()? {
            Members::Whole(serde_json::Value::Number(number)) => {
                numbers::from_json(number, self.render.fractions)
            }
            Members::Whole(serde_json::Value::String(text)) if text.len() >= LONG_STRING_BYTES => {
                let mut copies = self.render.strings.lock();
                copies.entry(text.as_ptr().addr()).or_insert_with(|| text.as_str().into()).clone()
            }
            Members::Whole(scalar) if !scalar.is_array() && !scalar.is_object() => Serde(scalar).into(),
            _ => Value::from_object(self),
        })
    }

    fn members(&self) -> Option<Members<'_>> {
        let Members::Whole(root) = self.root.members() else { return Some(self.root.members()) };
        let found = self.path.iter().try_fold(root, |json, key| match key {
            PathSegment::Index(at) => json.get(at),
            PathSegment::Name(name) => json.get(&**name),
        });
        found.map(Members::Whole)
    }

    fn member(&self, key: PathSegment) -> Option<Value> {
        let member = match (self.root.members(), key) {
            (Members::List(items), PathSegment::Index(at)) => Self::root(items.get(at)?, &self.render),
            (Members::Object(fields), PathSegment::Name(name)) => {
                Self::root(fields.get(&*name)?, &self.render)
            }
            (Members::Whole(_), key) => {
                let path = self.path.iter().cloned().chain([key]).collect();
                Self { root: self.root.clone(), path, render: self.render.clone() }
            }
            _ => return None,
        };
        member.into_value()
    }

    /// Returns the viewed value, which is copied only if it is not a shared part.
    fn take(&self, total: &mut OutputSize, depth: usize) -> Result<Json, TemplateError> {
        match self.members() {
            Some(Members::Whole(inner)) if !self.path.is_empty() => {
                total.add(Size::of(inner), depth).map(|()| inner.clone().into())
            }
            _ => total.add(self.root.size(), depth).map(|()| self.root.clone()),
        }
    }
}

impl Object for JsonView {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.members() {
            Some(Members::List(_) | Members::Whole(serde_json::Value::Array(_))) => ObjectRepr::Seq,
            _ => ObjectRepr::Map,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.member(
            key.as_str()
                .map(|name| PathSegment::Name(name.into()))
                .or_else(|| key.as_usize().map(PathSegment::Index))?,
        )
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let name = |name: &String| Value::from(name.as_str());
        match self.members() {
            Some(Members::Object(fields)) => Enumerator::Values(fields.keys().map(name).collect()),
            Some(Members::Whole(serde_json::Value::Object(fields))) => {
                Enumerator::Values(fields.keys().map(name).collect())
            }
            _ => self.enumerator_len().map_or(Enumerator::Empty, Enumerator::Seq),
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        match self.members()? {
            Members::List(items) => Some(items.len()),
            Members::Object(fields) => Some(fields.len()),
            Members::Whole(json) => {
                json.as_array().map(Vec::len).or_else(|| json.as_object().map(serde_json::Map::len))
            }
        }
    }
}

/// How much one rendering has produced, as JSON or text.
#[derive(Clone, Copy, Default)]
pub struct OutputSize {
    bytes: usize,
    values: usize,
}

impl OutputSize {
    pub fn add_bytes(&mut self, bytes: usize) -> Result<(), TemplateError> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_RENDERED_BYTES {
            return Err(TemplateError(format!("a template gave more than {} MiB", MAX_RENDERED_BYTES >> 20)));
        }
        Ok(())
    }

    fn add(&mut self, size: Size, depth: usize) -> Result<(), TemplateError> {
        self.add_bytes(size.bytes)?;
        self.values += size.values;
        if self.values > MAX_RENDERED_VALUES {
            return Err(TemplateError(format!(
                "a template gave more than {MAX_RENDERED_VALUES} numbers, strings, lists and objects"
            )));
        }
        if depth + size.levels > MAX_NESTING {
            return Err(TemplateError(format!(
                "a template gave a value that nests more than {MAX_NESTING} deep"
            )));
        }
        Ok(())
    }
}

pub struct BoundedWriter<'a> {
    pub bytes: Vec<u8>,
    pub total: &'a mut OutputSize,
}

impl io::Write for BoundedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.total.add_bytes(bytes.len()).map_err(io::Error::other)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn to_shared(value: &Value, total: &mut OutputSize) -> Result<Json, TemplateError> {
    match value.downcast_object_ref::<JsonView>() {
        Some(view) => view.take(total, 0),
        None => to_json(value, total, 0).map(Json::new),
    }
}

fn to_json(value: &Value, total: &mut OutputSize, depth: usize) -> Result<serde_json::Value, TemplateError> {
    if let Some(view) = value.downcast_object_ref::<JsonView>() {
        return view.take(total, depth).map(Json::into_value);
    }
    // The byte is the comma or the bracket that follows it.
    total.add(Size { bytes: 1, values: 1, ..Size::default() }, depth)?;
    if let Some(number) = numbers::to_number(value) {
        return total.add_bytes(number.as_str().len()).map(|()| number.into());
    }
    let members = || value.try_iter().map_err(|error| TemplateError(error.to_string()));
    match value.kind() {
        ValueKind::Undefined => Err(TemplateError("a template gave an undefined value".into())),
        ValueKind::Number => Err(TemplateError("a template gave a number that is not finite".into())),
        ValueKind::Seq | ValueKind::Iterable => {
            members()?.map(|item| to_json(&item, total, depth + 1)).collect()
        }
        ValueKind::Map => members()?
            .map(|key| {
                let (name, field) = (key.to_string(), value.get_item(&key).unwrap_or_default());
                total.add_bytes(name.len() + r#""":"#.len())?;
                Ok((name, to_json(&field, total, depth + 1)?))
            })
            .collect(),
        _ => {
            let scalar = serde_json::to_value(value).map_err(|error| TemplateError(error.to_string()))?;
            total.add_bytes(Size::of(&scalar).bytes).map(|()| scalar)
        }
    }
}

/// Returns the size of a list or an object that came from a variable, and `None` for one that the template built.
pub fn size_if_read(value: &Value) -> Option<Size> {
    let view = value.downcast_object_ref::<JsonView>()?;
    match view.members()? {
        Members::Whole(inner) if !view.path.is_empty() => Some(Size::of(inner)),
        _ => Some(view.root.size()),
    }
}

/// Turns a list or an object into JSON before it is printed. minijinja charges 16 times as much for the bytes of
/// one that it prints itself, so only 2 MB of it would fit a template.
pub fn as_text(value: &Value) -> Result<Value, Error> {
    if value.as_object().is_none() {
        return Ok(value.clone());
    }
    json_text(value).map(Value::from)
}

/// The filter `string`, which avoids that charge for a value that came from a variable.
pub fn string(state: &State, value: &Value) -> Result<Value, Error> {
    match size_if_read(value) {
        Some(size) => {
            OutputSize::default().add(size, 0).map_err(invalid)?;
            Ok(value.to_string().into())
        }
        None => filters::string(state, value),
    }
}

fn json_text(value: &Value) -> Result<String, Error> {
    to_shared(value, &mut OutputSize::default()).map(|json| json.to_string()).map_err(invalid)
}

pub fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Prints a string as it is, null as nothing, and any other value as JSON.
pub fn print(out: &mut Output, _: &mut State, value: &Value) -> Result<(), Error> {
    match value.as_str() {
        Some(text) => out.write_str(text)?,
        None if value.is_none() || value.is_undefined() => {}
        None => out.write_str(&json_text(value)?)?,
    }
    Ok(())
}
