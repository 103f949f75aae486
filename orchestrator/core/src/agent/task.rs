//! The inputs of an agent's run: a `prompt`, chat `messages`, or messages and then a prompt.

use orkas_shared::config::did_you_mean;
use serde_json::Value;

const INPUTS: [&str; 2] = ["prompt", "messages"];

pub fn accept(inputs: Value) -> Result<Value, String> {
    let mut names = inputs.as_object().into_iter().flat_map(|inputs| inputs.keys());
    if let Some(name) = names.find(|name| !INPUTS.contains(&name.as_str())) {
        return Err(format!("an agent has no input {name:?}{}", did_you_mean(name, INPUTS)));
    }
    let (prompt, messages) = (&inputs["prompt"], &inputs["messages"]);
    if prompt.is_null() && messages.is_null() {
        return Err("an agent needs the input `prompt` or `messages`".into());
    }
    if !prompt.is_null() && prompt.as_str().is_none_or(|prompt| prompt.trim().is_empty()) {
        return Err("`prompt` must be text, and not blank".into());
    }
    let is_chat = |list: &Vec<Value>| !list.is_empty() && list.iter().all(|one| one["role"].is_string());
    if !messages.is_null() && !messages.as_array().is_some_and(is_chat) {
        return Err("`messages` must be a list of chat messages, each with a `role`".into());
    }
    Ok(inputs)
}
