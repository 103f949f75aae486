//! The loop that people write by hand: ask the model, make its calls one after another, and ask again.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

use super::task::TOOLS;
use super::{INSTRUCTIONS, MAX_STEPS, MODEL, parameters};
use crate::client::Client;

/// Returns the answer, unless the steps run out. An error that outlasts `retries` is shown to the model.
pub async fn run(
    gateway: SocketAddr,
    tools: SocketAddr,
    prompt: String,
    retries: u32,
) -> Result<Option<Value>> {
    let (mut gateway, mut tools) = (Client::connect(gateway).await?, Client::connect(tools).await?);
    let offers = TOOLS.map(|name| json!({"type": "function", "function": {"name": name, "description": "", "parameters": parameters()}}));
    let mut messages =
        vec![json!({"role": "system", "content": INSTRUCTIONS}), json!({"role": "user", "content": prompt})];
    for _ in 0..MAX_STEPS {
        let request = json!({"model": MODEL, "messages": messages, "tools": offers});
        let reply = gateway.post("/v1/chat/completions", &request).await?["choices"][0]["message"].take();
        let Some(calls) = reply["tool_calls"].as_array() else { return Ok(Some(reply["content"].clone())) };
        messages.push(reply.clone());
        for call in calls {
            let args = call["function"]["arguments"].as_str().unwrap_or_default().parse()?;
            let mut result = tools.post("/tool", &args).await;
            for _ in 0..retries {
                if result.is_err() {
                    result = tools.post("/tool", &args).await;
                }
            }
            let result = result.unwrap_or_else(|error| json!({"status": "error", "data": error.to_string()}));
            messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": result.to_string()}));
        }
    }
    Ok(None)
}
