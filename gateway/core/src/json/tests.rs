use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::fingerprint::Fingerprint;

fn document(text: &str, hints: &ItemHints) -> Result<Document, JsonError> {
    Document::parse(text.to_owned().into(), &["messages"], Fingerprint::default(), hints)
}

fn rebuilt(json: Json<'_>) -> Value {
    match json.text() {
        Some(text) => text.into(),
        None if json.is_array() => json.items().map(rebuilt).collect(),
        None if json.is_object() => {
            json.fields().map(|(name, value)| (name.text().unwrap(), rebuilt(value))).collect()
        }
        None => serde_json::from_slice(json.raw()).unwrap(),
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec(("(?s).{0,6}", inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_view_reads_what_serde_json_wrote(value in values()) {
        for text in [value.to_string(), format!(" {value:#}\n")] {
            prop_assert_eq!(&rebuilt(Json::parse(text.as_bytes()).unwrap()), &value);
        }
    }

    #[test]
    fn damaged_json_is_judged_as_serde_json_judges_it(
        value in values(),
        at in any::<prop::sample::Index>(),
        byte in prop::sample::select(b"\"\\,:[]{}0-.eu \n\xff".to_vec()),
    ) {
        let mut bytes = value.to_string().into_bytes();
        let at = at.index(bytes.len());
        bytes[at] = byte;
        let expected = serde_json::from_slice::<&serde_json::value::RawValue>(&bytes).is_ok();
        prop_assert_eq!(Json::parse(&bytes).is_ok(), expected);

        let (object, names) = ([br#" {"a": 1, "\u0062": "#, &bytes[..], br#", "a" : 2}"#].concat(), ["a", "b", "c"]);
        let in_two_passes = Json::parse(&object).ok().map(|json| (json, json.pick(names)));
        prop_assert_eq!(Json::parse_object(&object, names), in_two_passes);
    }
}

#[test]
fn escapes_decode_and_a_lone_surrogate_is_valid() {
    let json = Json::parse(br#""\u00e9\ud83c\udf0d \ud83d\u0041 \udc00""#).unwrap();
    assert_eq!(json.text().unwrap(), "é🌍 \u{fffd}A \u{fffd}");
}

#[test]
fn nesting_stops_at_128() {
    let nested =
        |depth: usize| format!(r#"{{"messages":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    let hints = ItemHints::new(64);
    assert!(document(&nested(128), &hints).is_ok());
    assert_eq!(document(&nested(129), &hints).err().unwrap().cause, "the JSON nests deeper than 128");
}

#[test]
fn an_escaped_name_is_the_same_field() {
    let body = document(r#"{"max_tokens":1,"max_t\u006fkens":4e2}"#, &ItemHints::new(64)).unwrap();
    assert!(body.is_repeated("max_tokens"));
    assert_eq!(body.get("max_tokens").as_u64(), Some(400));
}

#[test]
fn names_that_look_alike_are_told_apart() {
    let body = document(r#"{"":0,"a1z":1,"a2z":2,"b":3,"b":4}"#, &ItemHints::new(64)).unwrap();
    let expected = [
        ("", Some(0), false),
        ("a1z", Some(1), false),
        ("a2z", Some(2), false),
        ("a3z", None, false),
        ("b", Some(4), true),
    ];
    for (name, value, is_repeated) in expected {
        assert_eq!((body.get(name).as_u64(), body.is_repeated(name)), (value, is_repeated), "{name:?}");
    }
}

#[test]
fn a_long_list_is_read_alike_wherever_it_differs_from_one_seen_before() {
    let hints = ItemHints::new(1024);
    for changed in (0..30).chain(0..30) {
        let item =
            |at| if at == changed { format!(r#"{{"b":"{at}\\"}}"#) } else { format!(r#"{{"a":{at}}}"#) };
        let items: Vec<_> = (0..30).map(item).collect();
        let body = document(&format!(r#"{{"messages":[{}]}}"#, items.join(",")), &hints).unwrap();
        assert!(body.items("messages").iter().map(|item| body.item(item).source()).eq(&items));
    }
}

#[test]
fn a_list_seen_before_is_recognised_up_to_its_first_change() {
    let hints = ItemHints::new(1024);
    document(r#"{"messages":[{"a":1},{"b":2},12]}"#, &hints).unwrap();
    let longer = document(r#"{"messages":[{"a":1},{"b":2},123]}"#, &hints).unwrap();
    assert_eq!(longer.novel_bytes(), r#"{"messages":[,,123]}"#.len());
    assert_eq!(longer.item(&longer.items("messages")[2]).as_u64(), Some(123));
    assert!(document(r#"{"messages":[{"a":1},{"b":,}]}"#, &hints).is_err());
}

#[test]
fn a_patch_leaves_every_other_byte_alone() {
    let long = "x".repeat(20_000);
    let body = document(&format!(r#"{{ "z": 1.10, "model": "a", "long": "{long}" }}"#), &ItemHints::new(64))
        .unwrap();
    let mut patch = Patch::of(&body);
    patch.set("added", "true");
    patch.set("model", quote("b"));
    let expected = format!(r#"{{ "z": 1.10, "model": "b", "long": "{long}","added":true }}"#);
    assert_eq!(patch.apply().to_vec(), expected.as_bytes());
}
