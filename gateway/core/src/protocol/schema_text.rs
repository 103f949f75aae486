//! Tools and output schemas as OpenAI shows them to a model. OpenAI does not publish this form: it is
//! fitted to the usage that it reports.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::json::Json;

/// Nesting and references make a schema be read more than once. Past this many times its size, or
/// past this depth, the rest is written as plain JSON.
const MAX_PASSES: usize = 16;
const MAX_DEPTH: usize = 32;
/// References are not followed once the text is this long, about a million tokens.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// Writes `functions`, each an object with `name`, `description` and `parameters`, as TypeScript types.
pub fn tools<'a>(functions: impl Iterator<Item = Json<'a>>) -> String {
    let mut text = String::from("# Tools\n\n## functions\n\nnamespace functions {\n\n");
    for function in functions {
        let [name, description, parameters] = function.pick(["name", "description", "parameters"]);
        let mut writer = SchemaWriter::new(&mut text, parameters);
        writer.comment(description);
        writer.write(["type ", &text_of(name), " = ("]);
        if parameters.get("properties").fields().next().is_some() {
            writer.write(["_: "]);
            writer.type_of(parameters, 0);
        }
        writer.write([") => any;\n\n"]);
    }
    text + "} // namespace functions"
}

/// `format` is an object with `name`, `description` and `schema`.
pub fn response_format(format: Json<'_>) -> String {
    let [name, description, schema] = format.pick(["name", "description", "schema"]);
    let mut text = format!("# Response Formats\n\n## {}\n\n", text_of(name));
    let mut writer = SchemaWriter::new(&mut text, schema);
    writer.comment(description);
    writer.without_constraints(schema, 0);
    text
}

fn text_of(string: Json<'_>) -> Cow<'_, str> {
    string.text().unwrap_or_default()
}

struct SchemaWriter<'a, 'text> {
    text: &'text mut String,
    definitions: HashMap<Cow<'a, str>, Json<'a>>,
    bytes_left: usize,
}

impl<'a, 'text> SchemaWriter<'a, 'text> {
    fn new(text: &'text mut String, schema: Json<'a>) -> Self {
        let definitions = schema.pick(["$defs", "definitions"]).into_iter().flat_map(Json::fields);
        let definitions = definitions.map(|(name, definition)| (text_of(name), definition)).collect();
        Self { text, definitions, bytes_left: schema.raw().len() * MAX_PASSES }
    }

    fn write<const N: usize>(&mut self, pieces: [&str; N]) {
        self.text.extend(pieces);
    }

    fn separated<T>(&mut self, items: impl Iterator<Item = T>, by: &str, each: impl Fn(&mut Self, T)) {
        for (index, item) in items.enumerate() {
            self.write([if index == 0 { "" } else { by }]);
            each(self, item);
        }
    }

    fn comment(&mut self, description: Json<'_>) {
        text_of(description).lines().for_each(|line| self.write(["// ", line, "\n"]));
    }

    fn heading(&mut self, title: Json<'_>, description: Json<'_>) {
        if let Some(title) = title.text() {
            self.write(["// ", &title, "\n//\n"]);
        }
        self.comment(description);
    }

    fn may_descend(&mut self, schema: Json<'_>, depth: usize) -> bool {
        self.bytes_left = self.bytes_left.saturating_sub(schema.raw().len());
        self.bytes_left > 0 && depth < MAX_DEPTH
    }

    fn type_of(&mut self, schema: Json<'a>, depth: usize) {
        if !self.may_descend(schema, depth) {
            return self.write([schema.source()]);
        }
        let [kind, values, constant, any_of, one_of, all_of, reference, items, properties, required] = schema
            .pick([
                "type",
                "enum",
                "const",
                "anyOf",
                "oneOf",
                "allOf",
                "$ref",
                "items",
                "properties",
                "required",
            ]);
        if let Some(path) = reference.text() {
            self.reference(&path, depth);
        } else if values.is_array() || !constant.is_null() {
            self.separated(values.items().chain(constant.present()), " | ", |w, value| {
                w.write([value.source()])
            });
        } else if properties.fields().next().is_some() {
            self.object(properties, required, depth);
        } else if let Some(choices) = [any_of, one_of, all_of].into_iter().find(|list| list.is_array()) {
            self.separated(choices.items(), " | ", |w, choice| w.type_of(choice, depth + 1));
        } else if items.is_object() {
            self.type_of(items, depth + 1);
            self.write(["[]"]);
        } else if kind.is_array() {
            self.separated(kind.items(), " | ", Self::plain_type);
        } else {
            self.plain_type(kind);
        }
    }

    fn plain_type(&mut self, kind: Json<'_>) {
        self.write([match &*text_of(kind) {
            "" => "any",
            "integer" => "number",
            "array" => "any[]",
            other => other,
        }]);
    }

    /// A definition is out of the map while it is written, so one that refers to itself ends.
    fn reference(&mut self, path: &str, depth: usize) {
        let name = path.rsplit('/').next().filter(|_| self.text.len() < MAX_EXPANDED_BYTES);
        match name.and_then(|name| self.definitions.remove_entry(name)) {
            Some((name, definition)) => {
                let [title, description] = definition.pick(["title", "description"]);
                self.heading(title, description);
                self.type_of(definition, depth + 1);
                self.definitions.insert(name, definition);
            }
            None => self.write(["any"]),
        }
    }

    /// Writes one property a line, or all on one line where none has a comment.
    fn object(&mut self, properties: Json<'a>, required: Json<'a>, depth: usize) {
        let required: HashSet<_> = required.items().map(Json::raw).collect();
        let notes = |schema: Json<'a>| schema.pick(["title", "description", "default"]);
        let commented = properties.fields().any(|(_, schema)| notes(schema) != [Json::NULL; 3]);
        self.write([if commented { "{\n" } else { "{ " }]);
        self.separated(properties.fields(), if commented { "" } else { ", " }, |w, (name, schema)| {
            let [title, description, default] = notes(schema);
            w.heading(title, description);
            w.write([&text_of(name), if required.contains(name.raw()) { ": " } else { "?: " }]);
            w.type_of(schema, depth + 1);
            if !default.is_null() {
                w.write([", // default: ", &default.text_or_source(), "\n"]);
            } else if commented {
                w.write([",\n"]);
            }
        });
        self.write([if commented { "}" } else { " }" }]);
    }

    /// Writes compact JSON without the keywords that are enforced while sampling and not shown.
    fn without_constraints(&mut self, value: Json<'a>, depth: usize) {
        if !(value.is_object() || value.is_array()) || !self.may_descend(value, depth) {
            return self.write([value.source()]);
        }
        if value.is_array() {
            self.write(["["]);
            self.separated(value.items(), ",", |w, item| w.without_constraints(item, depth + 1));
            return self.write(["]"]);
        }
        let shown = |(name, member): &(Json<'_>, Json<'_>)| {
            member.is_object() || !(name.is("required") || name.is("additionalProperties"))
        };
        self.write(["{"]);
        self.separated(value.fields().filter(shown), ",", |w, (name, member)| {
            w.write([name.source(), ":"]);
            w.without_constraints(member, depth + 1);
        });
        self.write(["}"]);
    }
}
