//! Finds a template in a place that takes none, where it would be used as it is written.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::template::{reads_a_variable, whole_expression};
use crate::error::{CheckError, FieldError};

const CAUSE: &str = "this takes no template, so the `{{ }}` would be used as it is written";

/// The keys of a node whose strings are templates or expressions.
const TEMPLATED: [&str; 14] = [
    "when",
    "map",
    "args",
    "value",
    "model",
    "system",
    "prompt",
    "approval",
    "timer",
    "recall",
    "remember",
    "propose",
    "scratchpad",
    "memory",
];

/// A tag that starts with a name or a statement. Go's `{{.ID}}` and JSON's `{{"a"` do not.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\{\{[-+]?\s*[A-Za-z_].*?\}\}|\{%[-+]?\s*(if|for|set)\s.*?%\}").unwrap()
});
static RAW: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{%\s*raw\s*%\}(.*?)\{%\s*endraw\s*%\}").unwrap());

/// Finds the first misplaced template in a flow. A default or a schema may contain braces, so a tag there counts only
/// if it reads one of the flow's variables.
pub(super) fn in_flow(flow: &Value) -> Option<FieldError> {
    flow.as_object()?.iter().find_map(|(key, value)| match key.as_str() {
        "output" => find(value, key, StringKind::Templates),
        "nodes" => value.as_object()?.iter().find_map(|(name, node)| {
            node.as_object()?.iter().find_map(|(key, value)| {
                let strings = match key.as_str() {
                    "settings" => StringKind::Settings,
                    key if TEMPLATED.contains(&key) => StringKind::Templates,
                    _ => StringKind::Plain,
                };
                find(value, key, strings).map(|error| error.under(&format!("nodes.{name}.")))
            })
        }),
        _ => find(value, key, StringKind::Plain),
    })
}

/// Refuses a template anywhere in an agent's `settings`.
pub fn refuse_templates(value: &Value) -> Result<(), CheckError> {
    find(value, "", StringKind::Settings).map_or(Ok(()), |error| Err(CheckError(error.cause)))
}

/// Refuses a template in a string of the configuration, such as a header.
pub fn refuse_tags(text: &str) -> Result<(), CheckError> {
    if TAG.is_match(text) { Err(CheckError(CAUSE.into())) } else { Ok(()) }
}

/// Refuses a template outside `{% raw %}`, and returns the text without those marks.
pub fn plain_prose(text: &str) -> Result<String, CheckError> {
    let advice = "to keep braces, put them between {% raw %} and {% endraw %}";
    refuse_tags(&RAW.replace_all(text, "")).map_err(|error| CheckError(format!("{error}; {advice}")))?;
    Ok(RAW.replace_all(text, "$1").into_owned())
}

#[derive(Clone, Copy, PartialEq)]
enum StringKind {
    Templates,
    Plain,
    /// These strings are sent to a model's provider, so any tag is an error.
    Settings,
}

impl StringKind {
    fn refuses(self, text: &str) -> bool {
        match self {
            Self::Templates => false,
            Self::Plain => is_template(text),
            Self::Settings => is_template(text) || TAG.is_match(text),
        }
    }
}

/// An object's keys are never templates.
fn find(value: &Value, key: &str, strings: StringKind) -> Option<FieldError> {
    match value {
        Value::String(text) if strings.refuses(text) => Some(FieldError::new(key, CAUSE)),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| find(item, &format!("{key}[{at}]"), strings))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            if is_template(name) {
                let cause =
                    "a key takes no template; build the object in one, as in \"{{ {inputs.name: 1} }}\"";
                return Some(FieldError::new(key, cause));
            }
            find(field, &format!("{key}.{name}"), strings)
        }),
        _ => None,
    }
}

fn is_template(text: &str) -> bool {
    reads_a_variable(text) || whole_expression(text).is_some_and(|code| code.starts_with(' '))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::testing::checked;

    #[test]
    fn a_flow_with_a_template_where_none_is_read_is_refused() {
        for (more, node, key) in [
            ("", "{model: m, prompt: p, settings: {user: 'u-{{ run.id }}'}}", "nodes.a.settings.user"),
            ("", "{model: m, prompt: p, settings: {user: 'u-{{ customer }}'}}", "nodes.a.settings.user"),
            ("", "{model: m, prompt: p, settings: {user: '{{customer}}'}}", "nodes.a.settings.user"),
            ("", "{model: m, prompt: p, settings: {stop: ['{{ 1 }}']}}", "nodes.a.settings.stop[0]"),
            ("", "{model: m, prompt: p, schema: {enum: ['{{inputs.x}}']}}", "nodes.a.schema.enum[0]"),
            ("", "{tool: echo, args: {'{{ inputs.x }}': 1}}", "nodes.a.args"),
            ("inputs: {x: {default: '{{ run.id }}'}},", "{value: 1}", "inputs.x.default"),
            ("name: 'for {{ inputs.x }}',", "{value: 1}", "name"),
        ] {
            let cause = checked(&format!("{{{more} nodes: {{a: {node}}}}}"), &[]).unwrap_err();
            assert!(cause.contains(&format!(" {key}: ")) && cause.contains("takes no template"), "{cause}");
        }
        checked("{inputs: {x: {default: 'Dear {{name}}'}}, nodes: {a: {value: 1}}}", &[]).unwrap();
    }

    #[test]
    fn an_agents_settings_take_no_tag() {
        for user in ["u-{{ customer }}", "{{customer}}", "{% if a %}x{% endif %}"] {
            refuse_templates(&serde_json::json!({"user": user})).expect_err(user);
        }
        refuse_templates(&serde_json::json!({"stop": ["{{", "}}"]})).unwrap();
    }

    #[test]
    fn prose_keeps_braces_that_are_raw_or_no_tag() {
        assert!(plain_prose("You help {{ customer }}.").unwrap_err().0.contains("{% raw %}"));
        assert_eq!(plain_prose("Write {% raw %}{{ name }}{% endraw %}.").unwrap(), "Write {{ name }}.");
        assert_eq!(
            plain_prose(r#"Say {"a": {"b": 1}} or {{.ID}}"#).unwrap(),
            r#"Say {"a": {"b": 1}} or {{.ID}}"#
        );
    }
}
