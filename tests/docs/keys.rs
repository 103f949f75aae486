//! The keys of `gateway.yaml`, `orkas.yaml` and flows.

use std::collections::BTreeSet;

use super::manual::{Names, assert_none, find, pages};
use crate::harness::orchestrator::Project;
use crate::harness::{Value, binary, json};

/// No reader knows this key. With it in a file, `check` refuses the file before it starts or calls anything.
const UNKNOWN_KEY: &str = "no_such_key";
/// Each program, with the words that make it read `file.yaml`.
const READERS: [(&str, &str); 3] = [
    ("orkas-gateway", "check --config file.yaml"),
    ("orkas", "check --config file.yaml"),
    ("orkas", "check file.yaml"),
];

/// Pairs of a parent key's name and a key's name.
type Keys = BTreeSet<(String, String)>;

async fn check_error((program, words): (&'static str, &str), yaml: &str) -> String {
    let project = Project::new("").file("file.yaml", yaml);
    let variables =
        find(r"\$\{(\w+)\}", yaml).into_iter().map(|name| (name, "http://127.0.0.1/a-long-value"));
    let mut command = binary::command(program);
    binary::finish(command.args(words.split(' ')).envs(variables).current_dir(project.path("")))
        .await
        .error_output()
}

/// Collects each property of a JSON Schema, with its parent.
fn properties(root: &Value, schema: &Value, parent: &str, keys: &mut Keys) {
    if let Some(pointer) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#')) {
        properties(root, root.pointer(pointer).unwrap(), parent, keys);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if keys.insert((parent.to_owned(), name.clone())) {
            properties(root, property, name, keys);
        }
    }
    let choices =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|word| schema[word].as_array()).flatten();
    for inner in
        choices.chain(["items", "additionalProperties"].into_iter().filter_map(|word| schema.get(word)))
    {
        properties(root, inner, parent, keys);
    }
}

/// `orkas.yaml` has no schema, but its reader answers an unknown key with the keys that it expected.
async fn add_orchestrator_keys(keys: &mut Keys) {
    const ITEM: &str = "[]";
    const ANY_NAME: &str = "a";
    let mut pending: Vec<Vec<String>> = vec![Vec::new()];
    while let Some(path) = pending.pop() {
        let nest = |inner, step: &String| if step == ITEM { json!([inner]) } else { json!({step: inner}) };
        let mut file = path.iter().rev().fold(json!({UNKNOWN_KEY: 0}), nest);
        file[UNKNOWN_KEY] = 0.into();
        let message = check_error(READERS[1], &file.to_string()).await;
        let below = |step: &str| [path.clone(), vec![step.to_owned()]].concat();
        if !path.is_empty() && message.contains(&format!(" {UNKNOWN_KEY}: ")) {
            continue;
        } else if let Some((_, expected)) = message.split_once(&format!("unknown field `{UNKNOWN_KEY}`")) {
            let parent = path.iter().rfind(|step| ![ITEM, ANY_NAME].contains(&step.as_str()));
            for name in find(r"`(\w+)`", expected) {
                pending.push(below(&name));
                keys.insert((parent.cloned().unwrap_or_default(), name));
            }
        } else if message.contains("map, expected a sequence") {
            pending.push(below(ITEM));
        } else if message.contains("number, expected struct") {
            pending.push(below(ANY_NAME));
        }
    }
}

#[tokio::test]
async fn every_key_is_documented_and_no_table_has_another() {
    let mut keys = Keys::new();
    for program in ["orkas-gateway", "orkas"] {
        let schema = binary::finish(binary::command(program).arg("schema")).await.printed();
        let schema = serde_json::from_str(&schema).unwrap();
        let mut program_keys = Keys::new();
        properties(&schema, &schema, "", &mut program_keys);
        keys.extend(program_keys);
    }
    add_orchestrator_keys(&mut keys).await;
    for (parent, name) in [("retry", "backoff"), ("nodes", "needs"), ("http", "method"), ("tokens", "roles")]
    {
        assert!(keys.contains(&(parent.to_owned(), name.to_owned())), "the search missed {parent}.{name}");
    }

    let pages = pages();
    let is_documented = |(parent, name): &(String, String)| {
        let name = name.trim_start_matches('$');
        let mut words = pages.iter().map(|page| &page.code_words);
        words.any(|words| words.contains(name) && (parent.is_empty() || words.contains(parent)))
    };
    let missing = keys.iter().filter(|key| !is_documented(key));
    assert_none("on no page with its parent key", missing.map(|(parent, name)| format!("{parent}.{name}")));

    let names: Names = keys.into_iter().map(|(_, name)| name).collect();
    let rows = pages.iter().filter(|page| page.name != "docs/kubernetes.md").flat_map(|page| page.rows());
    let in_tables = rows
        .filter(|(heading, _)| *heading == "Key")
        .flat_map(|(_, cells)| find(r"`([a-z_.]+)[`:]", cells[0]));
    assert_none(
        "in a table, but no key",
        in_tables.filter(|path| !path.split('.').all(|name| names.contains(name))),
    );
}

#[tokio::test]
async fn every_example_has_the_keys_and_types_that_its_reader_takes() {
    let mut refused = Vec::new();
    // That page's examples are values for Helm, and a list is a file of cases.
    for page in pages().iter().filter(|page| page.name != "docs/kubernetes.md") {
        for example in page.blocks("yaml").iter().filter(|example| !example.starts_with("- ")) {
            let route =
                if example.starts_with(' ') { "routes:\n  - model: a\n    targets: [a]\n" } else { "" };
            // Keys are read in order, so a reader that refuses the last one has accepted all the others.
            let yaml = format!("{route}{example}{UNKNOWN_KEY}: 0\n");
            let mut errors = String::new();
            for reader in READERS {
                errors += &check_error(reader, &yaml).await;
            }
            if !errors.contains(&format!("unknown field `{UNKNOWN_KEY}`")) {
                refused.push(format!("{}: {errors}", page.name));
            }
        }
    }
    assert_none("refused", refused);
}
