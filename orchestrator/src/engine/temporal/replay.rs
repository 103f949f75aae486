//! Histories that earlier versions wrote. Open runs have such histories, so none may stop replaying.
//!
//! Each is a `temporal.api.history.v1.History` in protobuf's binary form: what `temporal workflow show --output
//! json` prints, converted with protobuf's `json_format`. The SDK's own JSON differs, and is not stable.

use prost::Message;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use super::gate::GateWorkflow;
use super::workflow::RunWorkflow;

/// The task queue of the recordings, which their child workflows' ids contain.
const TASK_QUEUE: &str = "orkas-f39f93f412c1";

const RUN: &[u8] = include_bytes!("histories/run.binpb");
const CONTINUED: &[u8] = include_bytes!("histories/continued.binpb");
const GATE: &[u8] = include_bytes!("histories/gate.binpb");

async fn replay(history: History) -> Result<(), Box<dyn std::error::Error>> {
    let options = WorkflowReplayerOptions::new()
        .task_queue(TASK_QUEUE.to_owned())
        .register_workflow::<RunWorkflow>()?;
    let replayer = WorkflowReplayer::new(options.register_workflow::<GateWorkflow>()?.build())?;
    Ok(replayer.replay_workflow(history.into()).await?)
}

#[tokio::test]
async fn recorded_histories_still_replay() {
    for history in [RUN, CONTINUED, GATE] {
        replay(History::decode(history).unwrap()).await.unwrap();
    }
}

#[tokio::test]
async fn a_history_with_other_commands_does_not() {
    let mut history = History::decode(RUN).unwrap();
    for event in &mut history.events {
        if let Some(Attributes::ActivityTaskScheduledEventAttributes(call)) = &mut event.attributes {
            call.activity_type.as_mut().unwrap().name = "orkas.other".into();
        }
    }
    let error = replay(history).await.unwrap_err();
    assert!(format!("{error:?}").contains("orkas.other"), "{error:?}");
}
