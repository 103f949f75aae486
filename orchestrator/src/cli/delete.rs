//! `orkas delete`.

use orkas_core::run::RunId;
use orkas_shared::terminal::print;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::config_flags::ConfigFlags;
use super::daemon::DaemonClient;
use super::{CliResult, text};
use crate::erasure::ErasedCounts;

#[derive(clap::Args)]
pub struct Delete {
    /// The run's id
    run: String,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

#[derive(Serialize, Deserialize)]
struct Deleted {
    id: RunId,
    erased: ErasedCounts,
}

impl Delete {
    pub async fn run(self) -> CliResult {
        let id = RunId(self.run.as_str().into());
        let erased = self.config_flags.local_runs()?.delete(&id).await?;
        let deleted = match erased.runs {
            0 => self.daemon.send(self.daemon.request(Method::DELETE, &["runs", &self.run])?).await?,
            _ => Deleted { id, erased },
        };
        if self.json { text::print_json(&deleted) } else { Ok(print(&erased_summary(&[], &deleted.erased))?) }
    }
}

/// Returns a line that counts what was erased, or an empty string if nothing was.
pub fn erased_summary(others: &[(u64, &str)], erased: &ErasedCounts) -> String {
    let of_runs =
        [(erased.runs, "run"), (erased.values, "large value"), (erased.audit_entries, "audit text")];
    let counts = others.iter().chain(&of_runs).filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(count, what)| text::count(*count, what)).collect();
    match (counts.join(", "), erased.open_runs) {
        (counts, _) if counts.is_empty() => counts,
        (counts, 0) => format!("erased {counts}\n"),
        (counts, open) => format!("erased {counts}; {open} of the runs had not ended\n"),
    }
}
