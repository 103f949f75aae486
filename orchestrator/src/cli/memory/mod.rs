//! `orkas memory`.

mod client;
mod files;
mod tables;

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use orkas_core::run::Scope;
use orkas_shared::terminal::{print, visible};
use serde::Serialize;
use serde_json::json;

use super::delete::erased_summary;
use super::{CliResult, text};
use crate::memory::amend::{Correction, ForgetRequest, Forgotten};
use crate::memory::browse::{EventQuery, ItemQuery};
use crate::memory::{Kind, Query};
use client::{MemoryClient, MemoryFlags};

#[derive(Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub struct MemoryArgs {
    #[command(subcommand)]
    action: MemoryCommand,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: MemoryFlags,
}

#[derive(Subcommand)]
enum MemoryCommand {
    /// List the scopes that have memories
    Scopes,
    /// Find what answers a question, best first
    Search {
        scope: Scope,
        #[arg(required = true)]
        words: Vec<String>,
        /// Only these kinds
        #[arg(long, value_delimiter = ',', ignore_case = true)]
        kind: Vec<Kind>,
        #[arg(long, short = 'k', default_value_t = 10, value_name = "N")]
        limit: usize,
    },
    /// List facts, events, summaries and turns, newest first
    List {
        scope: Scope,
        #[command(flatten)]
        listing: ItemQuery,
    },
    /// List events by time and kind, newest first
    Events {
        scope: Scope,
        #[command(flatten)]
        listing: EventQuery,
    },
    /// Show an item with its source messages and its history
    Show { scope: Scope, id: String },
    /// Supersede a fact, an event or a summary
    Correct {
        scope: Scope,
        id: String,
        #[command(flatten)]
        correction: Correction,
    },
    /// Erase items for good, with all that was derived from them
    Forget {
        scope: Scope,
        #[arg(required_unless_present = "all")]
        ids: Vec<String>,
        /// Also erase the messages that they rest on
        #[arg(long)]
        sources: bool,
        /// List what would be erased and what would stay, and erase nothing
        #[arg(long, conflicts_with = "all")]
        dry_run: bool,
        /// Erase the whole scope, with its sessions, permanent memory and runs
        #[arg(long, conflicts_with_all = ["ids", "sources"])]
        all: bool,
    },
    /// Print a scope as JSON Lines, with its history
    Export { scope: Scope },
    /// Take in logs of OpenAI messages, or exports
    Import {
        scope: Scope,
        /// JSON or JSON Lines; - is standard input
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

impl MemoryArgs {
    pub async fn run(self) -> CliResult {
        let client = self.flags.find(matches!(self.action, MemoryCommand::Import { .. })).await?;
        let outcome = self.action.run(&client, Printer { json: self.json }).await;
        if let MemoryClient::Folder(memory, _) = client {
            memory.stop().await;
        }
        outcome
    }
}

struct Printer {
    json: bool,
}

impl Printer {
    fn print<T: Serialize>(&self, value: &T, readable: impl FnOnce(&T) -> String) -> CliResult {
        if self.json { text::print_json(value) } else { Ok(print(&readable(value))?) }
    }
}

impl MemoryCommand {
    async fn run(self, client: &MemoryClient, output: Printer) -> CliResult {
        match self {
            Self::Scopes => {
                let mut all = client.scopes(None).await?;
                while let Some(after) = all.next.take() {
                    let page = client.scopes(Some(&after.parse()?)).await?;
                    all.scopes.extend(page.scopes);
                    all.next = page.next;
                }
                output.print(&all, tables::scopes)
            }
            Self::Search { scope, words, kind, limit } => {
                let hits = client
                    .search(&scope, &Query { kinds: kind, ..Query::new(words.join(" "), limit) })
                    .await?;
                output.print(&json!({"results": hits}), |_| tables::hits(&hits))
            }
            Self::List { scope, listing } => {
                output.print(&client.list(&scope, listing).await?, tables::items)
            }
            Self::Events { scope, listing } => {
                output.print(&client.list(&scope, listing.into()).await?, tables::events)
            }
            Self::Show { scope, id } => output.print(&client.detail(&scope, &id).await?, tables::detail),
            Self::Correct { scope, id, correction } => {
                let item = client.correct(&scope, &id, correction).await?;
                output.print(&item, |item| format!("{}\n", visible(&item.id)))
            }
            Self::Forget { scope, all: true, .. } => {
                output.print(&client.forget_scope(&scope).await?, forgotten)
            }
            Self::Forget { scope, ids, sources, dry_run, .. } => {
                let forgetting = ForgetRequest { ids, sources };
                let preview = client.preview_forget(&scope, &forgetting).await?;
                if dry_run {
                    return output.print(&preview, tables::forget_preview);
                }
                if preview.erased.len() > forgetting.ids.len() {
                    confirm(&tables::forget_preview(&preview))?;
                }
                output.print(&client.forget(&scope, forgetting).await?, forgotten)
            }
            Self::Export { scope } => files::export(client, &scope).await,
            Self::Import { scope, files } => {
                output.print(&files::import(client, &scope, &files).await?, |counts| {
                    format!(
                        "imported {}; skipped {} already there or forgotten\n",
                        counts.added, counts.skipped
                    )
                })
            }
        }
    }
}

/// Asks the person at the terminal, if there is one.
fn confirm(consequences: &str) -> CliResult {
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(());
    }
    eprint!("{consequences}\nGo on? [y/n] ");
    let line = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was erased".into()),
    }
}

fn forgotten(
    Forgotten { forgotten, sources_kept, scopes_kept, documents, sessions, erased }: &Forgotten,
) -> String {
    let kept = |what: &str, names: &[String]| match visible(&names.join(" ")) {
        names if names.is_empty() => names,
        names => format!("{what}, and can be forgotten too: {names}\n"),
    };
    let messages = kept("these messages still say it", sources_kept);
    let also = erased_summary(&[(*documents as u64, "document"), (*sessions as u64, "session")], erased);
    format!("forgot {forgotten}\n{also}{messages}{}", kept("these scopes under it remain", scopes_kept))
}
