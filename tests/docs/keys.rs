//! The keys of `gateway.yaml`, `orkas.yaml` and flows.

use std::collections::BTreeSet;

use super::manual::{Names, assert_none, find, pages};
use crate::harness::orchestrator::Project;
use crate::harness::{Value, binary, json};

/// No reader knows this key. With it in a file, `check` refuses the file before it starts or calls anything.
const STRANGER: &str = "no_such_key";
/// Each program, with the words that make it read `file.yaml`.
const READERS: [(&str, &str); 3] = [
    ("orkas-gateway", "check --config file.yaml"),
    ("orkas", "check --config file.yaml"),
    ("orkas", "check file.yaml"),
];

/// Each key, after the name of the key above it.
type Keys = BTreeSet<(String, String)>;

async fn complaint((program, words): (&'static str, &str), yaml: &str) -> String {
    let project = Project::new("").file("file.yaml", yaml);
    let variables =
        find(r"\$\{(\w+)\}", yaml).into_iter().map(|name| (name, "http://127.0.0.1/a-long-value"));
    let mut command = binary::command(program);
    binary::finish(command.args(words.split(' ')).envs(variables).current_dir(project.path("")))
        .await
        .complaint()
}

/// Each property of a JSON Schema, with the property above it.
fn properties(root: &Value, schema: &Value, above: &str, keys: &mut Keys) {
    if let Some(pointer) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#')) {
        properties(root, root.pointer(pointer).unwrap(), above, keys);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if keys.insert((above.to_owned(), name.clone())) {
            properties(root, property, name, keys);
        }
    }
    let choices =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|word| schema[word].as_array()).flatten();
    for inner in
        choices.chain(["items", "additionalProperties"].into_iter().filter_map(|word| schema.get(word)))
    {
        properties(root, inner, above, keys);
    }
}

/// `orkas.yaml` has no schema, but its reader answers an unknown key with the keys that it expected.
async fn add_orchestrators_keys(keys: &mut Keys) {
    const ITEM: &str = "[]";
    const ANY_NAME: &str = "a";
    let mut unread: Vec<Vec<String>> = vec![Vec::new()];
    while let Some(path) = unread.pop() {
        let nest = |inner, step: &String| if step == ITEM { json!([inner]) } else { json!({step: inner}) };
        let mut file = path.iter().rev().fold(json!({STRANGER: 0}), nest);
        file[STRANGER] = 0.into();
        let said = complaint(READERS[1], &file.to_string()).await;
        let below = |step: &str| [path.clone(), vec![step.to_owned()]].concat();
        if !path.is_empty() && said.contains(&format!(" {STRANGER}: ")) {
            continue;
        } else if let Some((_, expected)) = said.split_once(&format!("unknown field `{STRANGER}`")) {
            let above = path.iter().rfind(|step| ![ITEM, ANY_NAME].contains(&step.as_str()));
            for name in find(r"`(\w+)`", expected) {
                unread.push(below(&name));
                keys.insert((above.cloned().unwrap_or_default(), name));
            }
        } else if said.contains("map, expected a sequence") {
            unread.push(below(ITEM));
        } else if said.contains("number, expected struct") {
            unread.push(below(ANY_NAME));
        }
    }
}

#[tokio::test]
async fn every_key_is_documented_and_no_table_has_another() {
    let mut keys = Keys::new();
    for program in ["orkas-gateway", "orkas"] {
        let schema = binary::finish(binary::command(program).arg("schema")).await.printed();
        let schema = serde_json::from_str(&schema).unwrap();
        let mut its_keys = Keys::new();
        properties(&schema, &schema, "", &mut its_keys);
        keys.extend(its_keys);
    }
    add_orchestrators_keys(&mut keys).await;
    for (above, name) in [("retry", "backoff"), ("nodes", "needs"), ("http", "method"), ("tokens", "roles")] {
        assert!(keys.contains(&(above.to_owned(), name.to_owned())), "the search missed {above}.{name}");
    }

    let pages = pages();
    let is_documented = |(above, name): &(String, String)| {
        let name = name.trim_start_matches('$');
        let mut words = pages.iter().map(|page| &page.code_words);
        words.any(|words| words.contains(name) && (above.is_empty() || words.contains(above)))
    };
    let missing = keys.iter().filter(|key| !is_documented(key));
    assert_none("on no page with the key above it", missing.map(|(above, name)| format!("{above}.{name}")));

    let names: Names = keys.into_iter().map(|(_, name)| name).collect();
    let rows = pages.iter().filter(|page| page.name != "docs/kubernetes.md").flat_map(|page| page.rows());
    let tabled = rows
        .filter(|(heading, _)| *heading == "Key")
        .flat_map(|(_, cells)| find(r"`([a-z_.]+)[`:]", cells[0]));
    assert_none(
        "in a table, but no key",
        tabled.filter(|path| !path.split('.').all(|name| names.contains(name))),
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
            // Keys are read in order, so a reader that objects to the last has taken all the others.
            let yaml = format!("{route}{example}{STRANGER}: 0\n");
            let mut complaints = String::new();
            for reader in READERS {
                complaints += &complaint(reader, &yaml).await;
            }
            if !complaints.contains(&format!("unknown field `{STRANGER}`")) {
                refused.push(format!("{}: {complaints}", page.name));
            }
        }
    }
    assert_none("refused", refused);
}
