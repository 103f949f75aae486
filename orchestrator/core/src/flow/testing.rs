//! Checks flows against a small fixed set of tools. The tests of the `orkas` binary use it too.

use orkas_shared::config::{ConfigError, Source};
use serde_json::json;

use super::{AgentRegistry, CheckContext, CheckedWork, Library, check};
use crate::run::{Domain, Grant, ToolInfo};

/// Checks `flow` with the named flows in `library`. Errors are returned one to a line.
pub fn checked(flow: &str, library: &[&str]) -> Result<CheckedWork, String> {
    let source = super::parse("f.yaml", flow).map_err(|error| error.to_string())?;
    in_context(library, |context| check(&source, context))
}

/// `library` has named flows, and may have a configuration with `agents`.
pub fn in_context<T>(
    library: &[&str],
    check: impl FnOnce(&CheckContext) -> Result<T, Vec<ConfigError>>,
) -> Result<T, String> {
    let tool = |name: &str, domain, parameters: serde_json::Value| ToolInfo {
        name: name.into(),
        description: String::new(),
        parameters: parameters.into(),
        domain,
        timeout: std::time::Duration::from_secs(30),
    };
    let query = json!({"properties": {"query": {}}, "required": ["query"], "additionalProperties": false});
    let tools = [
        tool("echo", Domain::ReadOnly, json!({})),
        tool("search", Domain::ReadOnly, query),
        tool("loose", Domain::ReadOnly, json!({"required": ["text"]})),
        tool("send", Domain::BusinessWrite, json!({})),
        tool("wipe", Domain::Dangerous, json!({})),
    ];
    let mut flows = Library::default();
    for text in library {
        let source = Source::parse("lib.yaml", text).map_err(|one| one.to_string())?;
        match source.tree().get("agents").cloned() {
            Some(agents) => {
                let agents = serde_json::from_value(agents).map_err(|error| error.to_string())?;
                flows.agents = AgentRegistry::new(source, agents).map_err(|one| one.to_string())?;
            }
            None => flows.add(source).map_err(|one| one.to_string())?,
        }
    }
    check(&CheckContext { tools: &tools, flows: &flows, grant: &Grant::default() })
        .map_err(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

/// Returns a flow in which each node needs the one before, and reads both that and the first.
pub fn chain(length: usize) -> String {
    let rest = (1..length).map(|at| {
        let before = at - 1;
        let args = format!(
            "{{n: '{{{{ nodes.n{before}.output.n + nodes.n0.output.n }}}}', a: 1, b: 2, c: 3, d: 4}}"
        );
        format!("  n{at}: {{needs: [n{before}], tool: echo, timeout: 1s, retry: {{max: 1}}, args: {args}}}\n")
    });
    let output = format!("output: '{{{{ nodes.n{}.output.n }}}}'", length - 1);
    format!("nodes:\n  n0: {{tool: echo, args: {{n: 1}}}}\n{}{output}", rest.collect::<String>())
}
