//! Sends signals. Each starts its workflow if necessary, so a run that has ended can still be reached.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use orkas_core::run::RunId;
use temporalio_client::WorkflowStartOptions;

use super::Replica;
use super::connect::request_failed;
use super::gate::{GateState, GateWorkflow};
use super::store::MAX_TRANSFERS;
use super::wire::{Delivery, GateCommand, Outbox, workflow_id};
use super::workflow::{RunWorkflow, WorkflowState};
use crate::engine::Result;

/// Keeps a signal well within a payload's 2 MB.
const MAX_SIGNAL_ITEMS: usize = 1000;

impl Replica {
    pub async fn send_signals(&self, Outbox { run, page, delivered }: &Outbox) -> Result<()> {
        // The run may have been erased.
        if self.pages.count(run).await? <= *page {
            return Ok(());
        }
        let (page, delivered) = (self.pages.get(run, *page).await?, HashSet::<_>::from_iter(delivered));
        let (mut deliveries, mut commands) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for message in page.messages.iter().filter(|message| !delivered.contains(&message.id)) {
            deliveries.entry(message.to.clone()).or_default().push(Delivery::Message(message.id.clone()));
        }
        for call in &page.dropped {
            let Some((tool, _)) = &call.gate else { continue };
            commands.entry(tool).or_default().push(GateCommand::Drop(call.id.clone()));
        }
        for call in &page.calls {
            let Some((tool, limit)) = &call.gate else { continue };
            let admit = GateCommand::Admit { call: call.call(run), limit: *limit };
            commands.entry(tool).or_default().push(admit);
        }
        for (tool, commands) in commands {
            self.signal_gate(tool, commands).await?;
        }
        let send = |(to, deliveries)| async move { self.deliver(&to, deliveries).await };
        stream::iter(deliveries).map(Ok).try_for_each_concurrent(MAX_TRANSFERS, send).await
    }

    pub async fn deliver(&self, run: &RunId, deliveries: Vec<Delivery>) -> Result<()> {
        for batch in deliveries.chunks(MAX_SIGNAL_ITEMS).map(<[_]>::to_vec) {
            let options = WorkflowStartOptions::new(&self.task_queue, workflow_id(&self.task_queue, run));
            let (workflow, signal, options) = (RunWorkflow::run, RunWorkflow::deliver, options.build());
            let state = WorkflowState::of(run.clone(), Vec::new());
            let sent = self.client.signal_with_start_workflow(workflow, state, signal, batch, options);
            sent.await.map_err(request_failed)?;
        }
        Ok(())
    }

    async fn signal_gate(&self, tool: &str, commands: Vec<GateCommand>) -> Result<()> {
        let id = format!("{}/tool/{tool}", self.task_queue);
        for batch in commands.chunks(MAX_SIGNAL_ITEMS).map(<[_]>::to_vec) {
            let (workflow, state, signal) = (GateWorkflow::run, GateState::default(), GateWorkflow::commands);
            let options = WorkflowStartOptions::new(&self.task_queue, id.clone()).build();
            let sent = self.client.signal_with_start_workflow(workflow, state, signal, batch, options);
            sent.await.map_err(request_failed)?;
        }
        Ok(())
    }
}
