use serde::Deserialize;

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Sample {
    name: String,
    size: u32,
    parts: Vec<Sample>,
}

fn load(text: &str) -> Result<Sample, String> {
    let variable = |name: &str| match name {
        "SIZE" => Some("7".to_owned()),
        "SECRET" => Some("sk-a: [b # c".to_owned()),
        _ => None,
    };
    let source =
        Source::parse("f.yaml", text).and_then(|source| source.expand(variable, &mut FileReader::default()));
    source.and_then(|source| source.deserialize()).map_err(|error| error.to_string())
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = "name: a\n\nparts:\n  - size: 2\n";
    assert_eq!(load(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap(), load(clean).unwrap());
}

#[test]
fn digits_with_a_leading_zero_stay_text() {
    let source = Source::parse("f.yaml", "[02134, 0089, -007, 00, 0, 0.5, 2134]").unwrap();
    assert_eq!(*source.tree(), serde_json::json!(["02134", "0089", "-007", "00", 0, 0.5, 2134]));
    let error = load("size: 010").unwrap_err();
    assert!(
        error.ends_with("expected a whole number from 0, with no unit (quotes or a leading zero make text)"),
        "{error}"
    );
}

#[test]
fn an_error_names_its_file_line_and_key() {
    for (text, start) in [
        (
            "name: a\nparts:\n  - size: 1\n  - name: b\n    sise: 2\n",
            "f.yaml:5: parts[1].sise: unknown field `sise`",
        ),
        ("# note\nsize: big\n", "f.yaml:2: size: invalid type"),
        ("size: 1\nname: \"${MISSING}\"\n", "f.yaml:2: name: the environment variable MISSING is not set"),
        ("size: 1\nsize: 2\n", "f.yaml:2: "),
        ("size: 1\nparts: [\n", "f.yaml:"),
    ] {
        let message = load(text).unwrap_err();
        assert!(message.starts_with(start) && !message.contains('\n'), "{message}");
    }
}

#[test]
fn a_variable_stays_text_unless_it_stands_unquoted_for_a_number() {
    let sample = load("# ${MISSING}\nname: ${SECRET} $${SIZE} ${MISSING:-x}\nsize: ${SIZE}\n").unwrap();
    assert_eq!((sample.name.as_str(), sample.size), ("sk-a: [b # c ${SIZE} x", 7));
    assert_eq!(load("name: '${SIZE}'").unwrap().name, "7");
}

#[test]
fn an_error_never_quotes_the_environment() {
    let source = Source::parse("f.yaml", "name: ${SECRET}").unwrap();
    let source = source.expand(|_| Some("sk-hidden".to_owned()), &mut FileReader::default()).unwrap();
    assert_eq!(source.error_at("name", "sk-hidden is taken").cause, "${SECRET} is taken");
}

#[test]
fn an_error_never_quotes_a_misplaced_value() {
    for (text, message) in [
        ("parts: ['sk-a, expected b']", "f.yaml:1: parts[0]: invalid type: string, expected struct Sample"),
        ("name: 123456789", "f.yaml:1: name: invalid type: number, expected a string"),
        ("name: [a]", "f.yaml:1: name: invalid type: sequence, expected a string"),
    ] {
        assert_eq!(load(text).unwrap_err(), message);
    }
}

#[test]
fn only_a_near_name_is_suggested() {
    assert_eq!(did_you_mean("opnai", ["local", "openai"]), "; did you mean \"openai\"?");
    assert_eq!(did_you_mean("nowhere", ["local", "openai"]), "");
}
