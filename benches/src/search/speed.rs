//! How long a search takes in one large scope, and in one ten times as large.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use super::Search;
use super::corpus::Corpus;
use super::plain::PlainFts;
use crate::report::line;

const TURNS: f64 = 100_000.0;
const TURNS_PER_IMPORT: usize = 1000;
const QUERIES: usize = 200;
const SCOPE: &str = "large";

impl Search<'_> {
    pub async fn speed(&self, scale: f64) -> Result<()> {
        let turns = ((TURNS * scale) as usize).max(1).next_multiple_of(TURNS_PER_IMPORT);
        println!("\nsearch: {QUERIES} queries, one at a time, in one scope\n");
        line(["Peer", "Turns", "Indexed in", "p50", "p95", "Found"]);
        line(["---"; 6]);
        self.speed_at(turns).await?;
        self.speed_at(turns * 10).await
    }

    async fn speed_at(&self, turns: usize) -> Result<()> {
        let corpus = Corpus::new();
        let imports = || {
            let import =
                |first| (first..first + TURNS_PER_IMPORT).map(|number| corpus.message(number)).collect();
            (0..turns).step_by(TURNS_PER_IMPORT).map::<Vec<Value>, _>(import)
        };

        let (started, mut plain) = (Instant::now(), PlainFts::new()?);
        imports().try_for_each(|messages| plain.import(&messages))?;
        time("plain FTS5", turns, started.elapsed(), async |query| plain.find(query)).await?;

        let (started, folder) = (Instant::now(), TempDir::new()?);
        let mut memory = self.with_words(&folder).await?;
        for messages in imports() {
            memory.import(SCOPE, &messages).await?;
        }
        memory.consolidated(SCOPE).await?;
        time(memory.name(), turns, started.elapsed(), async |query| memory.find(SCOPE, query).await).await?;
        drop(memory);

        let started = Instant::now();
        let mut memory = self.with_vectors(&folder, &format!("http://{}/v1", self.provider), "mock").await?;
        time(memory.name(), turns, started.elapsed(), async |query| memory.find(SCOPE, query).await).await
    }
}

async fn time(
    peer: &str,
    turns: usize,
    indexing: Duration,
    mut find: impl AsyncFnMut(&str) -> Result<Vec<String>>,
) -> Result<()> {
    let (corpus, mut random) = (Corpus::new(), fastrand::Rng::with_seed(0));
    let (mut times, mut found) = (Vec::new(), 0);
    for _ in 0..QUERIES {
        let wanted = random.usize(..turns);
        let (query, started) = (corpus.question(wanted), Instant::now());
        found += usize::from(find(&query).await?.contains(&wanted.to_string()));
        times.push(started.elapsed());
    }
    times.sort();
    let [p50, p95] =
        [50, 95].map(|percent| format!("{:.1} ms", times[QUERIES * percent / 100].as_secs_f64() * 1e3));
    let (indexing, found) =
        (format!("{:.1} s", indexing.as_secs_f64()), format!("{}%", found * 100 / QUERIES));
    line([peer, &turns.to_string(), &indexing, &p50, &p95, &found]);
    Ok(())
}
