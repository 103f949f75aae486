//! `orkas delete`.

use orkas_core::run::RunId;
use orkas_shared::terminal::print;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::daemon::Daemon;
use super::setting::Setting;
use super::{Done, text};
use crate::erasure::ErasedCounts;
use crate::service::LocalRuns;

#[derive(clap::Args)]
pub struct Delete {
    /// The run's id
    run: String,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: Daemon,
    #[command(flatten)]
    setting: Setting,
}

#[derive(Serialize, Deserialize)]
struct Deleted {
    id: RunId,
    erased: ErasedCounts,
}

impl Delete {
    pub async fn run(self) -> Done {
        let id = RunId(self.run.as_str().into());
        let erased = LocalRuns::under(&self.setting.data()?).delete(&id).await?;
        let deleted = match erased.runs {
            0 => self.daemon.send(self.daemon.request(Method::DELETE, &["runs", &self.run])?).await?,
            _ => Deleted { id, erased },
        };
        if self.json { text::print_json(&deleted) } else { Ok(print(&what_went(&[], &deleted.erased))?) }
    }
}

/// A line that counts what an erasure took, or nothing if it took nothing.
pub fn what_went(others: &[(u64, &str)], erased: &ErasedCounts) -> String {
    let of_runs =
        [(erased.runs, "run"), (erased.values, "large value"), (erased.audit_entries, "audit text")];
    let went = others.iter().chain(&of_runs).filter(|(count, _)| *count > 0);
    let went: Vec<_> =
        went.map(|(count, what)| format!("{count} {what}{}", if *count == 1 { "" } else { "s" })).collect();
    match (went.join(", "), erased.open_runs) {
        (went, _) if went.is_empty() => went,
        (went, 0) => format!("erased {went}\n"),
        (went, open) => format!("erased {went}; {open} of the runs had not ended\n"),
    }
}
