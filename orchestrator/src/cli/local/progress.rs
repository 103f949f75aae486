//! Prints a line on standard error for each change of a node and, at a terminal, a live line of the running nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use orkas_core::run::{Action, Entry, Event, RunView, Slot};
use orkas_shared::terminal::visible;

use crate::cli::text;
use crate::enum_name::enum_name;

const MAX_NODES_SHOWN: usize = 8;

pub struct RunProgress {
    bar: ProgressBar,
    running: BTreeSet<Slot>,
    is_quiet: bool,
}

impl RunProgress {
    pub fn new(run: &RunView, is_quiet: bool) -> Self {
        // An agent's nodes are not known beforehand.
        let count = if run.agent.is_some() { "" } else { "{pos}/{len} " };
        let style = ProgressStyle::with_template(&format!("{{spinner}} {count}{{wide_msg}}"));
        let bar =
            ProgressBar::hidden().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.set_length(run.nodes.len() as u64);
        bar.set_position(run.nodes.values().filter(|node| node.ended_at.is_some()).count() as u64);
        let progress = Self { bar, running: BTreeSet::new(), is_quiet };
        progress.show();
        progress
    }

    /// `entry` must already be applied to `run`.
    pub fn note(&mut self, run: &RunView, entry: &Entry) {
        let (slot, state, detail) = match &entry.event {
            Event::Started { slot, action: Action::Tool { tool, .. }, input, .. }
                if run.agent.is_some() && !input.is_null() =>
            {
                (slot, "running".to_owned(), text::brief(&format!("{tool} {input}")))
            }
            Event::Started { slot, .. } => (slot, "running".to_owned(), String::new()),
            Event::Waiting { slot, wait } => (slot, "waiting".to_owned(), text::brief(&text::wait(wait))),
            Event::Retrying { slot, error, .. } => (slot, "retrying".to_owned(), error.to_string()),
            Event::Ended { slot, status, error, .. } => {
                let node = run.node(slot);
                let took = node.and_then(|node| node.started_at).map(|at| text::took(at, Some(entry.at)));
                let tokens = node.map(|node| node.usage.tokens()).filter(|tokens| *tokens > 0);
                let details =
                    [took, tokens.map(|n| format!("{n} tokens")), error.as_ref().map(ToString::to_string)];
                self.bar.set_length(run.nodes.len() as u64);
                self.bar.inc(slot.item.is_none().into());
                (slot, enum_name(status), details.into_iter().flatten().collect::<Vec<_>>().join(", "))
            }
            _ => return,
        };
        let starts = matches!(entry.event, Event::Started { .. });
        if starts {
            self.running.insert(slot.clone());
        } else {
            self.running.remove(slot);
        }
        let named: Vec<_> = self.running.iter().take(MAX_NODES_SHOWN).map(Slot::to_string).collect();
        self.bar.set_message(visible(&named.join(", ")));
        if !self.is_quiet && (!starts || !detail.is_empty() || self.bar.is_hidden()) {
            self.say(format!("{state:<9} {slot}  {detail}").trim_end());
        }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{}", visible(line)));
    }

    /// Clears the live line, so that a question can be asked.
    pub fn hide(&self) {
        let done = self.bar.position();
        self.bar.finish_and_clear();
        self.bar.set_position(done);
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    pub fn show(&self) {
        let done = self.bar.position();
        self.bar.reset();
        self.bar.set_position(done);
        self.bar.enable_steady_tick(Duration::from_millis(100));
        if !self.is_quiet {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

impl Drop for RunProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
