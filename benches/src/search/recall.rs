//! The share of each question's evidence among the first ten messages found.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::plain::PlainFts;
use super::{K, Memory, Search, list, text};
use crate::report::line;

impl Search<'_> {
    /// `embedder` is a provider's URL and a model.
    pub async fn recall(&self, file: &Path, embedder: Option<(&str, &str)>) -> Result<()> {
        let conversations = read(file).with_context(|| file.display().to_string())?;
        let folder = TempDir::new()?;
        let (mut memory, mut plain_shares) = (self.with_words(&folder).await?, Vec::new());
        for (scope, conversation) in &conversations {
            let mut plain = PlainFts::new()?;
            for session in list(&conversation["sessions"]) {
                plain.import(list(session))?;
                memory.import(scope, list(session)).await?;
            }
            memory.consolidated(scope).await?;
            let ask = |question: &Value| Ok(share(question, &plain.find(text(&question["query"]))?));
            plain_shares
                .push(list(&conversation["questions"]).iter().map(ask).collect::<Result<Vec<f64>>>()?);
        }
        println!(
            "\nrecall at {K}: {} questions on {} conversations\n",
            plain_shares.concat().len(),
            conversations.len()
        );
        line(["Peer", "Recall", "Worst talk", "Best talk"]);
        line(["---"; 4]);
        show("plain FTS5", &plain_shares);
        ask_all(memory, &conversations).await?;
        if let Some((upstream, model)) = embedder {
            ask_all(self.with_vectors(&folder, upstream, model).await?, &conversations).await?;
        }
        Ok(())
    }
}

/// Returns each conversation with a scope for it.
fn read(file: &Path) -> Result<Vec<(String, Value)>> {
    let lines = std::fs::read_to_string(file)?;
    let conversations = serde_json::Deserializer::from_str(lines.trim_start_matches('\u{feff}')).into_iter();
    let named = conversations.zip(1..).map(|(conversation, number)| {
        let conversation: Value = conversation?;
        let questions = list(&conversation["questions"]);
        let is_whole =
            !questions.is_empty() && questions.iter().all(|asked| !list(&asked["evidence"]).is_empty());
        ensure!(is_whole, "conversation {number} needs `questions`, each with its `evidence`");
        Ok((format!("talk-{number}"), conversation))
    });
    named.collect()
}

async fn ask_all(mut memory: Memory, conversations: &[(String, Value)]) -> Result<()> {
    let mut shares = vec![Vec::new(); conversations.len()];
    for ((scope, conversation), shares) in conversations.iter().zip(&mut shares) {
        for question in list(&conversation["questions"]) {
            shares.push(share(question, &memory.find(scope, text(&question["query"])).await?));
        }
    }
    show(memory.name(), &shares);
    Ok(())
}

fn share(question: &Value, found: &[String]) -> f64 {
    let evidence = list(&question["evidence"]);
    evidence.iter().filter(|id| found.iter().any(|found| found == text(id))).count() as f64
        / evidence.len() as f64
}

fn show(peer: &str, by_conversation: &[Vec<f64>]) {
    let mean = |shares: &Vec<f64>| shares.iter().sum::<f64>() / shares.len() as f64;
    let means = || by_conversation.iter().map(mean);
    let figures = [mean(&by_conversation.concat()), means().fold(1.0, f64::min), means().fold(0.0, f64::max)];
    let [all, worst, best] = figures.map(|share| format!("{:.1}%", share * 100.0));
    line([peer, &all, &worst, &best]);
}
