use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::*;

fn large(seed: &str) -> String {
    seed.repeat(LARGE_BYTES)
}

fn samples() -> Vec<Value> {
    let rows = Value::from_iter((0..3000).map(|id| json!({"id": id, "note": "é", "ok": false})));
    vec![
        json!({"small": [1, "two", null, {}]}),
        json!(large("a")),
        json!({"z": 1, "a/b~": {"": [null, rows]}, "text": large("b")}),
        Value::from_iter((0..400).map(|page| json!({"page": page, "text": large("c")}))),
        (0..250).fold(json!(1), |inner, _| json!([inner])),
        rows,
    ]
}

#[test]
fn sharing_changes_neither_a_value_nor_its_size() {
    for value in samples() {
        let (shared, text) = (Json::new(value.clone()).shared(), value.to_string());
        assert_eq!(shared.to_string(), text);
        assert_eq!(shared.size().bytes, text.len());
        assert_eq!(shared.text_up_to(9), text[..text.floor_char_boundary(9)]);
        assert_eq!((&*shared, shared.size()), (&value, Size::of(&value)));
        assert_eq!(shared.clone().shared().into_value(), value);
    }
}

#[test]
fn a_part_is_held_once_by_all_the_values_that_contain_it() {
    let document = large("0123456789");
    let pairs: Vec<_> = (0..400).map(|n| Json::new(json!({"n": n, "doc": document})).shared()).collect();
    let all = Json::list(pairs).shared();

    let Members::List(pairs) = all.members() else { panic!("the list was written out") };
    let place_of_document = |pair: &Json| match pair.members() {
        Members::Object(fields) => fields["doc"].as_str().unwrap().as_ptr(),
        _ => panic!("a pair was written out"),
    };
    assert_eq!(pairs.iter().map(place_of_document).collect::<HashSet<_>>().len(), 1);
    assert!(all.memory_beyond(&mut HashSet::new(), true) < 3 * document.len());
}

#[test]
fn strings_of_one_length_stay_apart_and_leave_memory_with_their_last_value() {
    let (one, other) = (Json::new(large("x").into()).shared(), Json::new(large("y").into()).shared());
    assert_eq!((one.as_str(), other.as_str()), (Some(&*large("x")), Some(&*large("y"))));

    let mut parts = HashMap::new();
    one.collect_parts(&mut parts);
    let hash = parts.into_keys().next().unwrap();
    assert_eq!(Json::part_in_memory(&hash), Some(one));
    assert_eq!(Json::part_in_memory(&hash), None);
}
