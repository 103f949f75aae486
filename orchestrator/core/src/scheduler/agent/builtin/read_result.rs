//! Reads or searches a result of which the model got only the first page.

use serde_json::{Value, json};

use crate::run::{Conversation, ResultText, RunError, Slot};
use crate::scheduler::turn::{Turn, free};

pub fn describe() -> (String, Value) {
    let properties = json!({
        "result": {"type": "string", "description": "The result's name, such as step1[0]. Without it, the latest large one"},
        "offset": {"type": "integer", "minimum": 0, "description": "The byte to read or search from. Without it, 0"},
        "search": {"type": "string", "description": "A text to find, in any letter case. It is not a pattern"},
    });
    let description =
        "Reads a further page of a large tool result, or finds the passages of it that hold a text.";
    (description.into(), json!({"type": "object", "properties": properties, "additionalProperties": false}))
}

pub fn read(turn: &mut Turn, slot: Slot, conversation: &Conversation, args: &Value) -> Result<(), RunError> {
    let given = |key: &str| args[key].as_str().filter(|text| !text.is_empty());
    let results = &conversation.large_results;
    let found = results.iter().rfind(|(slot, _)| given("result").is_none_or(|name| name == slot.to_string()));
    let (source, result) = found.ok_or_else(|| {
        let names: Vec<_> = results.iter().map(|(slot, _)| slot.to_string()).collect();
        RunError::refused(format!("there is no such result; the large ones are {}", names.join(", ")))
    })?;
    let text = ResultText::new(source, result, conversation.page_bytes);
    let offset = args["offset"].as_f64().unwrap_or_default() as usize;
    let page = match given("search") {
        Some(query) => text.search(query, offset),
        None => text.page(offset),
    };
    turn.end_slot(slot, free(Ok(page?.into())));
    Ok(())
}
