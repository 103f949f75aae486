//! Reads the usage that `sync.lua` keeps: a hash for each day, and one for each recent task.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use redis::Script;

use super::Fleet;
use super::script::{self, unreadable};
use crate::state::StateError;
use crate::usage::{Counters, ReportBuilder, UsageEntry};

static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local hashes = {}
         for at, name in ipairs(cjson.decode(ARGV[1])) do hashes[at] = redis.call('HGETALL', KEYS[1] .. name) end
         return hashes",
    )
});

const DAYS_PER_READ: usize = 8;
const TASKS_PER_READ: usize = 500;

impl Fleet {
    pub async fn report(&self, mut report: ReportBuilder) -> Result<ReportBuilder, StateError> {
        self.sync().await?;
        if let Some(task) = report.filter.task.clone() {
            self.add_tasks(&mut report, &[task]).await?;
        } else if report.is_by_task() {
            // A scan may name a task twice.
            let (mut cursor, mut seen) = (0_u64, BTreeSet::new());
            loop {
                let mut scan = redis::cmd("ZSCAN");
                scan.arg(self.key("tasks")).arg(cursor).arg("COUNT").arg(TASKS_PER_READ);
                let (next, found): (u64, Vec<String>) = self.redis.command(&scan).await?;
                let is_new = |task: &String| seen.insert(twox_hash::XxHash3_128::oneshot(task.as_bytes()));
                let tasks: Vec<_> = found.into_iter().step_by(2).filter(is_new).collect();
                self.add_tasks(&mut report, &tasks).await?;
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        } else {
            let mut days: Vec<String> =
                self.redis.command(redis::cmd("SMEMBERS").arg(self.key("days"))).await?;
            days.retain(|day| day.parse().is_ok_and(|day| report.filter.covers_day(day)));
            for days in days.chunks(DAYS_PER_READ) {
                for hash in self.read("usage", days).await? {
                    add(&mut report, "", &hash)?;
                }
            }
        }
        Ok(report)
    }

    async fn add_tasks(&self, report: &mut ReportBuilder, tasks: &[String]) -> Result<(), StateError> {
        let hashes = self.read("task-usage", tasks).await?;
        tasks.iter().zip(hashes).try_for_each(|(task, hash)| add(report, task, &hash))
    }

    async fn read(&self, kind: &str, names: &[String]) -> Result<Vec<Vec<String>>, StateError> {
        let names: Vec<_> = names.iter().map(|name| format!("{kind}:{name}")).collect();
        self.run(&READ, &script::json(&names)).await
    }
}

fn add(report: &mut ReportBuilder, task: &str, hash: &[String]) -> Result<(), StateError> {
    for [line, counters] in hash.as_chunks().0 {
        let [day, key, model]: [String; 3] = serde_json::from_str(line).map_err(|_| unreadable())?;
        let stored: Vec<u64> = serde_json::from_str(counters).map_err(|_| unreadable())?;
        let counters: Counters = std::array::from_fn(|at| stored.get(at).copied().unwrap_or(0));
        let day = day.parse().map_err(|_| unreadable())?;
        report.add(&UsageEntry { day, key: &key, task, model: &model, totals: counters.into() })?;
    }
    Ok(())
}
