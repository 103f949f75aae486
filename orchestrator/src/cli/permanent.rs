//! `orkas permanent`. It always goes through the daemon, so that each change has a caller in the audit log.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use orkas_core::run::Scope;
use orkas_shared::config::read_text;
use orkas_shared::terminal::{print, visible};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::daemon::DaemonClient;
use super::{CliResult, text};
use crate::enum_name::enum_name;
use crate::memory::permanent::{DocumentKind, DocumentVersion, Proposal};

#[derive(Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub struct PermanentArgs {
    #[command(subcommand)]
    action: PermanentCommand,
    /// Print the daemon's answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
}

#[derive(Subcommand)]
enum PermanentCommand {
    /// Show the documents that are in force
    List { scope: Scope },
    /// Show a document's versions, newest first
    History { scope: Scope, name: String },
    /// Write a document's next version
    Write {
        scope: Scope,
        name: String,
        #[arg(required_unless_present = "file")]
        text: Option<String>,
        /// Take the text from this file
        #[arg(long, conflicts_with = "text")]
        file: Option<PathBuf>,
        #[arg(long, ignore_case = true)]
        kind: DocumentKind,
    },
    /// Take a document out of force
    Retire {
        scope: Scope,
        name: String,
        /// Also destroy the text of every version and proposal
        #[arg(long)]
        erase: bool,
    },
    /// Show the proposals that wait, oldest first
    Proposals { scope: Option<Scope> },
    /// Make a proposal its document's next version
    Approve { scope: Scope, id: String },
    /// Turn a proposal down
    Reject {
        scope: Scope,
        id: String,
        /// Kept in the audit log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
}

impl PermanentArgs {
    pub async fn run(self) -> CliResult {
        let (daemon, everything) = (&self.daemon, [("limit", "1000")]);
        let at = |method, scope: &Scope, rest: &[&str]| {
            daemon.request(method, &[&["memory", scope.as_str()], rest].concat())
        };
        let request = match &self.action {
            PermanentCommand::List { scope } => at(Method::GET, scope, &["documents"])?,
            PermanentCommand::History { scope, name } => {
                at(Method::GET, scope, &["documents", name])?.query(&everything)
            }
            PermanentCommand::Write { scope, name, text, file, kind } => {
                let text = file.as_deref().map(read_text).transpose()?.or_else(|| text.clone());
                at(Method::PUT, scope, &["documents", name])?.json(&json!({"kind": kind, "text": text}))
            }
            PermanentCommand::Retire { scope, name, erase } => {
                at(Method::DELETE, scope, &["documents", name])?.query(&[("erase", erase)])
            }
            PermanentCommand::Proposals { scope } => daemon
                .request(Method::GET, &["memory-proposals"])?
                .query(&everything)
                .query(&[("scope", scope)]),
            PermanentCommand::Approve { scope, id } => {
                at(Method::POST, scope, &["proposals", id, "approve"])?
            }
            PermanentCommand::Reject { scope, id, reason } => {
                at(Method::POST, scope, &["proposals", id, "reject"])?.json(&json!({"reason": reason}))
            }
        };
        let answer: Value = daemon.send(request).await?;
        if self.json {
            return text::print_json(&answer);
        }
        Ok(print(&match self.action {
            PermanentCommand::List { .. } | PermanentCommand::History { .. } => {
                Vec::deserialize(&answer["versions"])?.iter().map(version).collect()
            }
            PermanentCommand::Proposals { .. } => {
                Vec::deserialize(&answer["proposals"])?.iter().map(proposal).collect()
            }
            PermanentCommand::Write { .. } | PermanentCommand::Approve { .. } => {
                version(&DocumentVersion::deserialize(answer)?)
            }
            PermanentCommand::Retire { .. } | PermanentCommand::Reject { .. } => String::new(),
        })?)
    }
}

fn version(DocumentVersion { name, version, kind, at, by, in_force, text, .. }: &DocumentVersion) -> String {
    let standing = if *in_force { "" } else { ", not in force" };
    format_document(
        &format!("{name} ({}, version {version}{standing}) by {by}, {}", enum_name(kind), text::time(*at)),
        text,
    )
}

fn proposal(Proposal { id, scope, name, kind, at, author, replaces, text }: &Proposal) -> String {
    let effect = replaces.map_or("new".to_owned(), |version| format!("replaces version {version}"));
    let run = author.run.as_ref().map(|run| format!(" in run {run}")).unwrap_or_default();
    let (kind, by, at) = (enum_name(kind), &author.caller, text::time(*at));
    format_document(&format!("{scope} {id}: {name} ({kind}, {effect}) by {by}{run}, {at}"), text)
}

/// Indents the text, so that no line of it can be mistaken for a heading.
fn format_document(heading: &str, text: &Option<String>) -> String {
    let text = text::lines(text.as_deref().unwrap_or("(erased)"));
    format!("{}\n    {}\n", visible(heading), text.replace('\n', "\n    "))
}
