//! Signals. Each starts its workflow if that is not open, so a run that has ended can still be reached.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use orkas_core::run::RunId;
use temporalio_client::WorkflowStartOptions;

use super::Shared;
use super::connect::unreachable;
use super::gate::{GateWorkflow, Line};
use super::store::TRANSFERS_AT_ONCE;
use super::wire::{Errand, Mail, Posting, workflow_id};
use super::workflow::{RunWorkflow, Standing};
use crate::engine::EngineError;

/// Keeps a signal well within a payload's 2 MB.
const MOST_A_SIGNAL: usize = 1000;

impl Shared {
    pub async fn post(&self, Posting { run, page, delivered }: &Posting) -> Result<(), EngineError> {
        // Its run may have been erased.
        if self.pages.count(run).await? <= *page {
            return Ok(());
        }
        let (page, delivered) = (self.pages.get(run, *page).await?, HashSet::<_>::from_iter(delivered));
        let (mut mail, mut errands) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for letter in page.letters.iter().filter(|letter| !delivered.contains(&letter.id)) {
            mail.entry(letter.to.clone()).or_default().push(Mail::Letter(letter.id.clone()));
        }
        for call in &page.dropped {
            let Some((tool, _)) = &call.gate else { continue };
            errands.entry(tool).or_default().push(Errand::Drop(call.id.clone()));
        }
        for call in &page.calls {
            let Some((tool, most)) = &call.gate else { continue };
            errands.entry(tool).or_default().push(Errand::Admit { call: call.call(run), most: *most });
        }
        for (tool, errands) in errands {
            self.tell_gate(tool, errands).await?;
        }
        let send = |(to, mail)| async move { self.mail(&to, mail).await };
        stream::iter(mail).map(Ok).try_for_each_concurrent(TRANSFERS_AT_ONCE, send).await
    }

    pub async fn mail(&self, run: &RunId, mail: Vec<Mail>) -> Result<(), EngineError> {
        for mail in mail.chunks(MOST_A_SIGNAL) {
            let options =
                WorkflowStartOptions::new(&self.task_queue, workflow_id(&self.task_queue, run)).build();
            let (standing, mail) = (Standing::of(run.clone(), Vec::new()), mail.to_vec());
            let sent = self.client.signal_with_start_workflow(
                RunWorkflow::run,
                standing,
                RunWorkflow::mail,
                mail,
                options,
            );
            sent.await.map_err(unreachable)?;
        }
        Ok(())
    }

    async fn tell_gate(&self, tool: &str, errands: Vec<Errand>) -> Result<(), EngineError> {
        for errands in errands.chunks(MOST_A_SIGNAL) {
            let options =
                WorkflowStartOptions::new(&self.task_queue, format!("{}/tool/{tool}", self.task_queue));
            let (workflow, signal) = (GateWorkflow::run, GateWorkflow::errands);
            let sent = self.client.signal_with_start_workflow(
                workflow,
                Line::default(),
                signal,
                errands.to_vec(),
                options.build(),
            );
            sent.await.map_err(unreachable)?;
        }
        Ok(())
    }
}
