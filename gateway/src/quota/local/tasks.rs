//! One key's tasks, of which a bounded number is remembered.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::account::TaskAccount;
use crate::quota::claim::TaskDigest;

/// Past this many tasks, a quarter are forgotten. Only the key's own client can cause that.
const MAX_TASKS: usize = 100_000;

#[derive(Default)]
pub struct Tasks {
    accounts: HashMap<TaskDigest, TaskAccount, foldhash::fast::RandomState>,
    /// Changed or forgotten since they were last saved.
    unsaved: HashSet<TaskDigest, foldhash::fast::RandomState>,
}

impl Tasks {
    pub fn touch(&mut self, digest: TaskDigest, now: Timestamp) -> &mut TaskAccount {
        self.unsaved.insert(digest);
        let account = self.accounts.entry(digest).or_default();
        if account.has_expired(now) {
            *account = TaskAccount::default();
        }
        account.last_seen = account.last_seen.max(now.as_second());
        account
    }

    pub fn restore(&mut self, digest: TaskDigest, account: TaskAccount) {
        self.accounts.insert(digest, account);
    }

    /// `None` stands for a task that was forgotten.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (TaskDigest, Option<TaskAccount>)> {
        std::mem::take(&mut self.unsaved)
            .into_iter()
            .map(|digest| (digest, self.accounts.get(&digest).copied()))
    }

    pub fn forget_expired(&mut self, now: Timestamp) {
        let expired = self.accounts.extract_if(|_, account| account.has_expired(now));
        self.unsaved.extend(expired.map(|(digest, _)| digest));
        self.accounts.shrink_to_fit();
    }

    /// Tasks without a budget go first, and the longest idle among them.
    pub fn forget_excess(&mut self) {
        if self.accounts.len() <= MAX_TASKS {
            return;
        }
        let idle = self.accounts.iter().filter(|(_, account)| account.holds.is_empty());
        let mut idle: Vec<_> =
            idle.map(|(digest, task)| (task.has_budget(), task.last_seen, *digest)).collect();
        let excess = self.accounts.len() - MAX_TASKS / 4 * 3;
        if excess < idle.len() {
            idle.select_nth_unstable(excess);
        }
        for (_, _, digest) in idle.into_iter().take(excess) {
            self.accounts.remove(&digest);
            self.unsaved.insert(digest);
        }
        // This happens only while the disk fails. The rows that it leaves behind expire after the next start.
        if self.unsaved.len() > 4 * MAX_TASKS {
            self.unsaved.retain(|digest| self.accounts.contains_key(digest));
        }
    }
}

#[cfg(test)]
mod tests {
    use orkas_shared::tokens::Tokens;

    use super::*;
    use orkas_gateway_core::budget::Budget;

    #[test]
    fn a_flood_of_tasks_is_forgotten_before_one_with_a_budget() {
        let (mut tasks, at) = (Tasks::default(), |second| Timestamp::from_second(second).unwrap());
        tasks.touch(0, at(0)).lower_limits(Budget { tokens: Some(Tokens(5)), ..Budget::default() });
        for digest in 1..=MAX_TASKS as u128 {
            tasks.touch(digest, at(1));
        }

        tasks.forget_excess();
        assert_eq!(tasks.accounts.len(), 75_000);
        assert!(tasks.touch(0, at(2)).has_budget());

        tasks.forget_expired(at(2 + 30 * 24 * 3600 + 1));
        assert!(tasks.accounts.is_empty());
        assert!(tasks.take_unsaved().all(|(_, account)| account.is_none()));
    }
}
