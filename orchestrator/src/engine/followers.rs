//! Lets callers wait for a run's next commit. A run that nobody follows costs nothing.

use std::collections::HashMap;

use orkas_core::run::RunId;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Followers(Mutex<HashMap<RunId, watch::Sender<()>>>);

pub struct Following<'a> {
    followers: &'a Followers,
    run: &'a RunId,
    commits: Option<watch::Receiver<()>>,
}

impl Followers {
    pub fn follow<'a>(&'a self, run: &'a RunId) -> Following<'a> {
        let commits = self.0.lock().entry(run.clone()).or_default().subscribe();
        Following { followers: self, run, commits: Some(commits) }
    }

    pub fn tell(&self, run: &RunId) {
        self.0.lock().get(run).inspect(|commits| commits.send_replace(()));
    }
}

impl Following<'_> {
    pub async fn next_commit(&mut self) {
        if let Some(commits) = &mut self.commits {
            commits.changed().await.ok();
        }
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        let mut followed = self.followers.0.lock();
        self.commits = None;
        if followed.get(self.run).is_some_and(watch::Sender::is_closed) {
            followed.remove(self.run);
        }
    }
}
