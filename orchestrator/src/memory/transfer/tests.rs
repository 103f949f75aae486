use serde_json::json;

use super::*;

fn read(text: &str) -> Result<Vec<Item>, ImportError> {
    let batches = read_file(text.as_bytes(), Timestamp::UNIX_EPOCH)?;
    Ok(batches.into_iter().flat_map(|batch| batch.items).collect())
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[test]
fn every_shape_of_a_log_gives_the_same_turns() {
    let (hi, reply) = (user("Hi"), json!({"role": "assistant", "content": "Hello"}));
    let (system, list) = (json!({"role": "system", "content": "Be brief"}), json!([hi, reply]));
    let clean = read(&list.to_string()).unwrap();
    assert_eq!(clean.iter().map(|turn| &*turn.text).collect::<Vec<_>>(), ["Hi", "Hello"]);
    for file in [
        format!("\u{feff}{hi}\r\n\r\n{reply}\r\n"),
        format!("{:#}", json!({"messages": [system, hi, {"role": "assistant", "content": null}, reply]})),
        format!("{}\n{}", json!({"messages": [hi]}), json!({"body": {"messages": list}})),
        json!([{"request": {"messages": [hi]}, "response": {"choices": [{"message": reply}]}}]).to_string(),
        json!([{"role": "User", "content": [{"type": "text", "text": "Hi"}]}, reply]).to_string(),
    ] {
        assert_eq!(read(&file).unwrap(), clean, "{file}");
    }
}

#[test]
fn conversations_that_open_alike_are_not_one_session() {
    let turns =
        read(&format!("{}\n{}", json!([user("Hi"), user("a")]), json!([user("Hi"), user("b")]))).unwrap();
    assert_eq!(turns[0].session, turns[1].session);
    assert_ne!(turns[1].session, turns[2].session);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let good = json!({"id": 1, "role": "user", "content": "Hi"});
    let head = export_header(&"ann".parse().unwrap(), 0);
    let odd = json!(Item { id: "a".into(), superseded_by: Some("b\0".into()), ..Item::default() });
    for (file, expected) in [
        (format!("{head}{odd}"), "line 2: turn \"a\": its superseded_by must have"),
        (format!("{good}\n{{\"role\": \"user\",\n{good}"), "line 2: this is not JSON"),
        (format!("[\n{good},\n{{\"role\": \"bot\"}}\n]"), "line 3: a message needs a `role`"),
        (
            format!("{good}\n\n{}", json!({"role": "user", "text": "Hi"})),
            "line 3: a message needs a `content`",
        ),
        (
            format!("{good}\n{}", json!({"id": 1, "role": "user", "content": "No"})),
            "line 2: an earlier message",
        ),
        (
            json!({"role": "user", "content": "a", "at": "01/02/2026"}).to_string(),
            "line 1: \"01/02/2026\" is not",
        ),
        (format!("{good}\n7"), "line 2: expected a message"),
        (format!("{head}{}", json!({"id": "a", "kind": "rumour"})), "line 2: kind: unknown variant"),
        (head.replace(":1", ":2"), "line 1: this export has version 2"),
        (format!("{}{}", "[".repeat(9999), "]".repeat(9999)), "line 1: "),
        ("\n".to_owned(), "there are no messages"),
    ] {
        let cause = read(&file).unwrap_err().to_string();
        assert!(cause.starts_with(expected), "{cause}");
    }
}
