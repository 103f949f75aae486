//! Refuses a `{{ }}` in a tool's configuration that would be sent as it is written.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use orkas_core::flow::refuse_tags;
use regex::Regex;

use super::config::{McpServerConfig, SetupError, ToolConfig};
use super::secret::Secret;

/// Matches a statement, or a name with a field, an index, a filter or an operator. Go's `{{json .Config}}` does not
/// match.
static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    let after_name = r"[.\[(]|\s*[|~+*/<>]|\s*[=!]=|\s+(or|and|if)\s[^.$}]*\}\}";
    let statement = r"\{%[-+]?\s*(if|for|set|with|filter|macro|raw)\b.*?%\}";
    Regex::new(&format!(r"(?s)\{{\{{\s*[A-Za-z_]\w*({after_name})|{statement}")).unwrap()
});

pub fn check_tool(tool: &ToolConfig) -> Result<(), SetupError> {
    if let Some(http) = &tool.http {
        allow_only_names("http.url", http.url.expose())?;
        forbid_templates_in_map("http.headers", &http.headers)?;
    }
    if let Some(command) = &tool.command {
        for (at, arg) in command.run.iter().enumerate() {
            allow_only_names(&format!("command.run[{at}]"), arg)?;
        }
        allow_only_names("command.stdin", command.stdin.as_deref().unwrap_or_default())?;
        forbid_templates_in_map("command.env", &command.env)?;
        forbid_templates_in_folder("command.cwd", &command.cwd)?;
    }
    Ok(())
}

pub fn check_server(server: &McpServerConfig) -> Result<(), SetupError> {
    forbid_templates("url", server.url.as_ref().map_or("", Secret::expose))?;
    server.command.iter().flatten().try_for_each(|arg| forbid_templates("command", arg))?;
    forbid_templates_in_map("headers", &server.headers)?;
    forbid_templates_in_map("env", &server.env)?;
    forbid_templates_in_folder("cwd", &server.cwd)
}

fn allow_only_names(key: &str, text: &str) -> Result<(), SetupError> {
    if EXPRESSION.is_match(text) {
        return Err(SetupError::at(
            key,
            "this takes only an argument's name, as in `{{ id }}`, and no template",
        ));
    }
    Ok(())
}

fn forbid_templates(key: &str, text: &str) -> Result<(), SetupError> {
    refuse_tags(text).map_err(|cause| SetupError::at(key, cause))
}

fn forbid_templates_in_map(key: &str, values: &BTreeMap<String, Secret>) -> Result<(), SetupError> {
    values.iter().try_for_each(|(name, value)| forbid_templates(&format!("{key}.{name}"), value.expose()))
}

fn forbid_templates_in_folder(key: &str, folder: &Option<PathBuf>) -> Result<(), SetupError> {
    folder.iter().try_for_each(|folder| forbid_templates(key, &folder.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commands_input_takes_names_and_no_other_template() {
        let check = |stdin: &str| {
            let tool = serde_json::json!({"command": {"run": ["cat"], "stdin": stdin}});
            check_tool(&serde_json::from_value(tool).unwrap())
        };
        for template in
            ["{% if a %}x{% endif %}", "{%- for a in b -%}", "{{ a.b }}", "{{ a + 1 }}", "{{ a or 'x' }}"]
        {
            assert!(check(template).is_err(), "{template}");
        }
        for text in
            ["{{ a }}/{{b}}", "{{json .Config}}", "{{if or .A .B}}", "{%s} is 5%}", r#"{"a": {"b": 1}}"#]
        {
            assert!(check(text).is_ok(), "{text}");
        }
    }
}
