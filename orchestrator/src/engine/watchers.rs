//! Lets callers wait for a run's next commit. A run that nobody waits for costs nothing.

use std::collections::HashMap;

use orkas_core::run::RunId;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct CommitWatchers(Mutex<HashMap<RunId, watch::Sender<()>>>);

pub struct CommitSubscription<'a> {
    watchers: &'a CommitWatchers,
    run: &'a RunId,
    commits: Option<watch::Receiver<()>>,
}

impl CommitWatchers {
    pub fn subscribe<'a>(&'a self, run: &'a RunId) -> CommitSubscription<'a> {
        let commits = self.0.lock().entry(run.clone()).or_default().subscribe();
        CommitSubscription { watchers: self, run, commits: Some(commits) }
    }

    pub fn notify(&self, run: &RunId) {
        self.0.lock().get(run).inspect(|commits| commits.send_replace(()));
    }
}

impl CommitSubscription<'_> {
    pub async fn next_commit(&mut self) {
        if let Some(commits) = &mut self.commits {
            commits.changed().await.ok();
        }
    }
}

impl Drop for CommitSubscription<'_> {
    fn drop(&mut self) {
        let mut watched = self.watchers.0.lock();
        self.commits = None;
        if watched.get(self.run).is_some_and(watch::Sender::is_closed) {
            watched.remove(self.run);
        }
    }
}
