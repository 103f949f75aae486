//! Reads or searches a result of which the model got only the first page.

use serde_json::{Value, json};

use super::{Builtin, Request};
use crate::run::{Json, READ_RESULT, ResultText, RunError};
use crate::scheduler::agent::refused;
use crate::scheduler::turn::{Turn, free};

/// It joins an agent's tools with the first large result, so other agents pay no tokens for it.
pub const READ: Builtin = Builtin {
    name: READ_RESULT,
    is_offered: |_| false,
    describe: |_| describe(),
    start,
    spends_tokens: false,
};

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

fn start(turn: &mut Turn, Request { machine, slot, args }: Request) -> Result<(), RunError> {
    let conversation = &machine.conversation;
    let given = |key: &str| args[key].as_str().filter(|text| !text.is_empty());
    let results = &conversation.large_results;
    let found = results.iter().rfind(|(slot, _)| given("result").is_none_or(|name| name == slot.to_string()));
    let (source, result) = found.ok_or_else(|| {
        let names: Vec<_> = results.iter().map(|(slot, _)| slot.to_string()).collect();
        refused(format!("there is no such result; the large ones are {}", names.join(", ")))
    })?;
    let text = ResultText::new(source, result, conversation.page_bytes);
    let offset = args["offset"].as_f64().unwrap_or_default() as usize;
    let page = match given("search") {
        Some(wanted) => text.search(wanted, offset),
        None => text.page(offset),
    };
    turn.end_slot(slot, free(Ok(Json::new(page.map_err(refused)?.into()))));
    Ok(())
}
