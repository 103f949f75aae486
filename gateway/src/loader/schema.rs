//! The file's JSON Schema, generated from the types that read it.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::file::RawConfig;

use orkas_gateway_core::settings::VARIABLE;

pub fn schema() -> Schema {
    // Draft 7 is the newest that every editor and Helm read.
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(allow_variables));
    let mut schema = settings.into_generator().into_root_schema_for::<RawConfig>();
    schema.insert("title".to_owned(), "Configuration of orkas-gateway".into());
    schema
}

/// A number, a boolean or one of a set of words may be written `${NAME}`, as any text may.
fn allow_variables(schema: &mut Schema) {
    // Such as `uint32`, which strict validators do not know.
    schema.remove("format");
    let mut types = match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        single => single.into_iter().cloned().collect(),
    };
    if types.iter().any(|name| name == "integer" || name == "number" || name == "boolean") {
        types.push("string".into());
        schema.insert("type".to_owned(), types.into());
        schema.insert("pattern".to_owned(), VARIABLE.into());
    } else if !types.is_empty()
        && let Some(words) = schema.remove("enum").or_else(|| Some(json!([schema.remove("const")?])))
    {
        schema.insert("anyOf".to_owned(), json!([{"enum": words}, {"pattern": VARIABLE}]));
    } else if let Some(choices) = schema.remove("oneOf") {
        // A variable matches every choice.
        schema.insert("anyOf".to_owned(), choices);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use orkas_shared::config::Source;

    use super::*;

    fn errors(yaml: &str) -> Vec<String> {
        let validator = jsonschema::validator_for(schema().as_value()).unwrap();
        let source = Source::parse("test", yaml).unwrap();
        validator.iter_errors(source.tree()).map(|error| error.to_string()).collect()
    }

    #[test]
    fn it_takes_every_shipped_file() {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../config")).unwrap() {
            let text = fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
            if text.contains("\nroutes:") {
                assert_eq!(errors(&text), [""; 0], "{text}");
            }
        }
    }

    #[test]
    fn it_agrees_with_the_reader() {
        for (yaml, is_valid) in [
            ("teams: [{name: a, budget: {usd: 0.5, per: day}}, {name: b, budget: [{tokens: 9}]}]", true),
            ("keys: [{name: a, key: k, budget: null, models: [gpt-*], expires: 2030-01-31}]", true),
            ("routes: [{model: a, targets: [p], retry: {backoff: 1m 30s}, context: {mode: observe}}]", true),
            ("models: {a: {tokenizer: cl100k_base, price: {input: 1, output: 2.5}}}", true),
            ("server: {tls: {certificate: a, key: b}, listen: '0.0.0.0:1'}", true),
            ("teams: [{name: a, budget: {dollars: 1}}]", false),
            ("routes: [{model: a}]", false),
            ("routes: [{model: a, targets: [p], context: {mode: watch}}]", false),
            ("providers: {p: {preset: opnai}}", false),
            ("providers: {p: {speaks_any_api: true}}", false),
            ("server: {client_timeout: 30}", false),
            ("server: {client_timeout: soon}", false),
            ("server: {threads: 0}", false),
            ("server: {threads: many}", false),
            ("rotues: []", false),
        ] {
            let is_read = Source::parse("test", yaml).unwrap().deserialize::<RawConfig>().is_ok();
            assert_eq!((is_read, errors(yaml).is_empty()), (is_valid, is_valid), "{yaml}");
        }
    }

    #[test]
    fn a_variable_may_stand_for_any_value() {
        let yaml = "server: {threads: '${A}', client_timeout: '${B:-1m}', allow_anonymous: '${C}'}\n\
            routes: [{model: a, targets: [p], context: {budget: '${D}', mode: '${E}', stages: ['${F}']}}]";
        assert_eq!(errors(yaml), [""; 0]);
    }
}
