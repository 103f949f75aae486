//! Stops without cutting work short: open chats finish, then calls in flight, all within one limit.

use std::time::Duration;

use orkas_core::run::{Action, NodeStatus, NodeView, RunId};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::config_flags::stop_signal;
use crate::access::Caller;
use crate::service::Service;

/// Chats that were cut off get this long to send their replies.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// `serving` ends when the open requests are answered, and `close_chats` makes the chats among them answer now.
pub async fn drain(
    service: &Service,
    mut serving: JoinHandle<()>,
    close_chats: CancellationToken,
    limit: Duration,
) {
    let began = Instant::now();
    // Chats get two thirds of the limit, which leaves time for the last calls that they start.
    let chats = wait_within(limit / 3 * 2, &mut serving).await;
    close_chats.cancel();
    if chats != WaitOutcome::Finished {
        timeout(REPLY_TIMEOUT, serving).await.ok();
    }
    if chats != WaitOutcome::Interrupted {
        finish_calls(service, limit.saturating_sub(began.elapsed())).await;
    }
}

/// A person is waiting at the terminal, so this waits only if a write that cannot be repeated may be in flight.
pub async fn finish_writes(service: &Service, caller: &Caller, run: &RunId, limit: Duration) {
    let (Ok(view), Ok(tools)) = (service.view(caller, run).await, service.tools(caller)) else { return };
    let may_write = |node: &NodeView| match &node.action {
        Some(Action::Tool { tool, .. }) => tools.limits(tool).is_some_and(|limits| !limits.repeatable),
        action => matches!(action, Some(Action::Child { .. })),
    };
    if view.slots().any(|(_, node)| node.status == NodeStatus::Running && may_write(node)) {
        eprintln!("waiting for calls in flight; press Ctrl-C to drop them");
        finish_calls(service, limit).await;
    }
}

async fn finish_calls(service: &Service, limit: Duration) {
    tracing::info!("waiting for calls in flight");
    if wait_within(limit, service.finish_calls()).await != WaitOutcome::Finished {
        tracing::warn!("calls in flight are dropped, as in a crash");
    }
}

#[derive(PartialEq)]
enum WaitOutcome {
    Finished,
    TimedOut,
    /// A second signal came.
    Interrupted,
}

async fn wait_within(limit: Duration, work: impl Future) -> WaitOutcome {
    let signal = stop_signal().ok();
    let second_signal = async {
        match signal {
            Some(signal) => signal.await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        finished = timeout(limit, work) => if finished.is_ok() { WaitOutcome::Finished } else { WaitOutcome::TimedOut },
        () = second_signal => WaitOutcome::Interrupted,
    }
}
