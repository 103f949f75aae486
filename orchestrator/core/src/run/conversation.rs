//! An agent's conversation, computed from its events for both the scheduler and the view.
//!
//! The model call of step N is the slot `stepN`, and the tool calls that it asks for are that slot's items.
//! Whatever the model wrote, the messages stay valid to send: each call is followed by its own result.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::reply::arguments_of;
use super::{
    Event, Json, NOTE_SLOT, NodeStatus, READ_RESULT, ResultText, RunError, RunSpec, RunStatus, Slot, Work,
    add_note, is_function_name,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentState {
    /// It has not begun, or has ended without failing.
    #[default]
    Idle,
    /// The model is being asked.
    Planning,
    ToolCalling,
    /// A step's results are being processed.
    Observing,
    /// It waits for something that the model asked for.
    Waiting,
    Responding,
    /// It is paused until a person decides.
    Paused,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Conversation {
    pub state: AgentState,
    /// How many times the model has replied.
    pub steps: u32,
    /// The messages, in the format of chat completions.
    #[schema(value_type = Vec<Object>)]
    pub messages: Vec<Json>,
    /// The tool calls of the last step.
    #[serde(skip)]
    pub calls: Vec<AgentCall>,
    /// The results of which the messages hold only the first page.
    #[serde(skip)]
    pub large_results: Vec<(Slot, Json)>,
    #[serde(skip)]
    pub page_bytes: usize,
    #[serde(skip)]
    unanswered: usize,
    /// Messages that arrived between calls and their results. They are added after the results.
    #[serde(skip)]
    deferred: Vec<Json>,
}

#[derive(Clone, Debug)]
pub struct AgentCall {
    pub id: String,
    pub tool: String,
    /// The arguments, or an error if they are not a JSON object.
    pub args: Result<Json, RunError>,
    pub result: Option<Result<Json, RunError>>,
}

impl Slot {
    pub fn step(step: u32, call: Option<u32>) -> Self {
        Self { node: format!("step{step}").into(), item: call }
    }

    pub fn step_number(&self) -> Option<u32> {
        self.node.strip_prefix("step")?.parse().ok()
    }
}

impl Conversation {
    /// Returns `None` unless the run is an agent's. A team has only its members' conversations.
    pub fn of(spec: &RunSpec) -> Option<Self> {
        let Work::Agent { agent, library } = &spec.work else { return None };
        let agent = library.agents.get(agent).filter(|agent| !agent.is_team())?;
        let message = |role, text: &str| (!text.is_empty()).then(|| json!({"role": role, "content": text}));
        let messages = (message("system", &agent.instructions).into_iter())
            .chain(spec.inputs["messages"].as_array().into_iter().flatten().cloned())
            .chain(message("user", spec.inputs["prompt"].as_str().unwrap_or_default()));
        Some(Self {
            messages: messages.map(Json::new).collect(),
            page_bytes: agent.page_bytes,
            ..Self::default()
        })
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::AgentChanged { state } => self.state = *state,
            Event::RunEnded { status: RunStatus::Failed, .. } => self.state = AgentState::Failed,
            Event::RunEnded { .. } => self.state = AgentState::Idle,
            Event::Corrected { slot, args } => {
                if let Some(call) = slot.item.and_then(|at| self.calls.get_mut(at as usize)) {
                    call.args = Ok(args.clone());
                }
            }
            Event::MessageAdded { message, .. } if self.unanswered > 0 => self.deferred.push(message.clone()),
            Event::MessageAdded { message, .. } => self.messages.push(message.clone()),
            Event::Ended { slot, status, output, error, .. } if *status != NodeStatus::Cancelled => {
                match (slot.step_number(), slot.item, error) {
                    (None, None, None) if &*slot.node == NOTE_SLOT => {
                        add_note(&mut self.messages, output.as_str().unwrap_or_default());
                    }
                    (Some(step), None, None) => self.on_reply(step, output),
                    (Some(_), Some(call), _) => {
                        self.on_result(call, error.clone().map_or_else(|| Ok(output.clone()), Err));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Returns the model's last reply, if it called no tool and no message has been added since.
    pub fn answer(&self) -> Option<&Value> {
        let last = self.messages.last().filter(|last| self.steps > 0 && last["role"] == "assistant")?;
        self.calls.is_empty().then(|| &last["content"])
    }

    /// Returns the call of the last step that `slot` stands for.
    pub fn call(&self, slot: &Slot) -> Option<&AgentCall> {
        self.calls.get(slot.item? as usize).filter(|_| slot.step_number() == Some(self.steps))
    }

    fn on_reply(&mut self, step: u32, reply: &Value) {
        let mut message = reply.as_object().cloned().unwrap_or_default();
        message.insert("role".into(), "assistant".into());
        let mut asked = match message.shift_remove("tool_calls") {
            Some(Value::Array(asked)) => asked,
            _ => Vec::new(),
        };
        let mut ids = HashSet::new();
        let calls = asked.iter_mut().enumerate().map(|(at, call)| normalize_call(call, (step, at), &mut ids));
        self.calls = calls.collect();
        if !asked.is_empty() {
            message.insert("tool_calls".into(), asked.into());
        }
        (self.steps, self.unanswered) = (step, self.calls.len());
        self.messages.push(Json::new(message.into()));
    }

    fn on_result(&mut self, call: u32, result: Result<Json, RunError>) {
        let Some(call) = self.calls.get_mut(call as usize).filter(|call| call.result.is_none()) else {
            return;
        };
        call.result = Some(result);
        self.unanswered -= 1;
        if self.unanswered == 0 {
            self.add_results();
            self.messages.append(&mut self.deferred);
        }
    }

    fn add_results(&mut self) {
        for (call, at) in self.calls.iter().zip(0..) {
            let slot = Slot::step(self.steps, Some(at));
            let content = match &call.result {
                Some(Ok(data)) => match ResultText::new(&slot, data, self.page_bytes) {
                    text if text.is_large() && call.tool != READ_RESULT => {
                        self.large_results.push((slot.clone(), data.clone()));
                        text.page(0).unwrap_or_default()
                    }
                    text => text.into_whole(),
                },
                Some(Err(error)) => json!({"status": "error", "data": error.cause}).to_string(),
                None => continue,
            };
            self.messages
                .push(Json::new(json!({"role": "tool", "tool_call_id": call.id, "content": content})));
        }
    }
}

/// Parses a call, and repairs it so that providers accept it in the history. Their own fields, such as signatures, are
/// kept.
fn normalize_call(call: &mut Value, (step, at): (u32, usize), ids: &mut HashSet<String>) -> AgentCall {
    let tool = call["function"]["name"].as_str().unwrap_or_default().to_owned();
    let (text, args) = arguments(call);
    let mut id = call["id"].as_str().unwrap_or_default().to_owned();
    while id.is_empty() || !ids.insert(id.clone()) {
        id += &format!("call_{step}_{at}");
    }
    if !call.is_object() {
        *call = json!({});
    }
    (call["id"], call["type"]) = (id.as_str().into(), "function".into());
    call["function"] =
        json!({"name": if is_function_name(&tool) { &tool } else { "unknown" }, "arguments": text});
    AgentCall { id, tool, args, result: None }
}

fn arguments(call: &Value) -> (String, Result<Json, RunError>) {
    let text = arguments_of(call);
    let invalid =
        |what: &str| ("{}".into(), Err(RunError::refused(format!("the arguments were not {what}"))));
    match serde_json::from_str(&text) {
        Ok(args @ Value::Object(_)) => (text, Ok(Json::new(args))),
        Ok(_) => invalid("a JSON object"),
        Err(error) => invalid(&format!("valid JSON: {error}")),
    }
}
