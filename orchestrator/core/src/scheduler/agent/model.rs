//! Makes a step's call to the model, and checks the reply.

use serde_json::Value;

use super::AgentMachine;
use crate::run::{
    Action, AgentState, Effect, Json, ModelCall, Outcome, RunError, RunErrorKind, Slot, text_of,
};
use crate::scheduler::budget::BudgetClaim;
use crate::scheduler::turn::{Turn, free};

impl AgentMachine {
    pub(super) fn next_step(&mut self, turn: &mut Turn) -> Result<(), RunError> {
        self.check_limits(turn)?;
        self.enter(turn, AgentState::Planning);
        self.apply_new_events(turn);
        self.ask_model(turn, Slot::step(self.conversation.steps + 1, None));
        Ok(())
    }

    /// The journal has each message already, so the slot has no input of its own.
    pub(super) fn ask_model(&self, turn: &mut Turn, slot: Slot) {
        let mut call = ModelCall {
            model: self.agent.model.clone(),
            messages: self.conversation.messages.clone(),
            tools: self.toolbox.definitions.clone(),
            max_output_tokens: self.agent.max_tokens.map(u64::from),
            allow_truncated: self.agent.allow_truncated,
            settings: self.agent.settings.clone(),
            ..ModelCall::default()
        };
        if self.steps_left() == 1 && !call.tools.is_empty() {
            call.settings.insert("tool_choice".into(), "none".into());
        }
        let will_retry = turn.state.record(&slot).retries < self.agent.retry.max;
        let claim = BudgetClaim { share: turn.state.tokens_left(), can_wait: false, will_retry };
        if let Err(spent) = turn.reserve_for_call(&slot, &mut call, claim) {
            let error = spent.into_error();
            turn.end_slot(slot, free(Err(error.clone())));
            return turn.end_run(Err(error));
        }
        let action = Action::Model { model: call.model.clone() };
        turn.call(slot, action, Json::default(), Effect::Model(call), Some(self.agent.model_timeout));
    }

    pub(super) fn on_model_ended(&self, turn: &mut Turn, slot: Slot, Outcome { result, usage }: Outcome) {
        match result.and_then(usable) {
            Err(error) if self.may_retry(turn, &slot, &error) || self.may_ask_again(turn, &slot, &error) => {
                turn.retry(slot, self.agent.retry, error, usage);
            }
            Err(error) => {
                let run_error = RunError::new(error.kind, format!("{slot}: {error}"));
                turn.end_slot(slot, Outcome { result: Err(error), usage });
                turn.end_run(Err(run_error));
            }
            reply => turn.end_slot(slot, Outcome { result: reply, usage }),
        }
    }

    /// Asking a model has no effect, so even a useless reply is worth another try.
    fn may_ask_again(&self, turn: &Turn, slot: &Slot, error: &RunError) -> bool {
        error.kind == RunErrorKind::Failed && turn.state.record(slot).retries < self.agent.retry.max
    }
}

/// A usable reply has tool calls or text.
fn usable(mut reply: Json) -> Result<Json, RunError> {
    if reply["content"].is_array() {
        let text = text_of(&reply["content"]);
        reply.edit(|reply| reply["content"] = Value::String(text));
    }
    let has_calls = reply["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty());
    let has_text = reply["content"].as_str().is_some_and(|text| !text.trim().is_empty());
    match reply["refusal"].as_str() {
        _ if has_calls || has_text => Ok(reply),
        Some(refusal) => Err(RunError::refused(format!("the model refused: {refusal}"))),
        None => Err(RunError::failed("the model gave neither text nor a tool call")),
    }
}
