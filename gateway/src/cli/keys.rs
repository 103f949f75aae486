//! `orkas-gateway keys`. It writes to the store, which every running gateway watches.

use std::error::Error;
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use super::state::{OpenState, StateFlags, print};
use super::terms::{self, TermFlags};
use crate::keys::{KeyStore, Listing, Registry};
use crate::print::{self, Format, Sheet};

#[derive(clap::Args)]
pub struct Keys {
    #[command(subcommand)]
    action: Action,
    #[arg(long, global = true, ignore_case = true, default_value = "table")]
    format: Format,
    #[command(flatten)]
    flags: StateFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a key and print its secret, which is shown only once
    Create {
        name: String,
        #[command(flatten)]
        terms: TermFlags,
    },
    /// Show every key, without secrets
    List,
    /// Change the terms that are given; `none` removes one
    Update {
        name: String,
        #[command(flatten)]
        terms: TermFlags,
    },
    /// Give a key a new secret, and keep its terms and spend
    Rotate {
        name: String,
        /// How long the old secret keeps working
        #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
        grace: Duration,
    },
    /// Revoke a key permanently
    Revoke { name: String },
}

impl Keys {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let OpenState { config, state, description } =
            self.flags.open(matches!(self.action, Action::Create { .. }))?;
        let registry = Registry { store: &KeyStore::open(&state.store)?, config: &config };
        let runtime = &state.background;
        let (done, key) = match self.action {
            Action::Create { name, terms } => {
                ("Created", runtime.block_on(registry.create(&name, &terms.changes()))?)
            }
            Action::Update { name, terms } => {
                ("Updated", runtime.block_on(registry.update(&name, &terms.changes()))?)
            }
            Action::Rotate { name, grace } => ("Rotated", runtime.block_on(registry.rotate(&name, grace))?),
            Action::Revoke { name } => ("Revoked", runtime.block_on(registry.revoke(&name))?),
            Action::List => {
                let keys = runtime.block_on(registry.list())?;
                return Ok(print(&match self.format {
                    Format::Table => sheet(&keys).table(),
                    Format::Csv => sheet(&keys).csv(),
                    Format::Json => print::json(&json!({ "keys": keys })),
                })?);
            }
        };
        let warning = if key.key.is_some() { " Keep the secret: it cannot be shown again." } else { "" };
        eprintln!("{done} the key {} in {description}.{warning}", key.name);
        let output = match self.format {
            Format::Json => print::json(&json!(key)),
            // Only the secret is printed, so that `$(…)` captures it.
            Format::Table | Format::Csv => key.key.map(|secret| secret + "\n").unwrap_or_default(),
        };
        Ok(std::io::stdout().write_all(output.as_bytes())?)
    }
}

fn sheet(keys: &[Listing]) -> Sheet {
    let heading = ["name", "source", "status", "ends_in"].into_iter().chain(terms::HEADINGS);
    let heading: Vec<_> = heading.map(str::to_owned).collect();
    let line = |key: &Listing| {
        let own = [&key.name, key.source, key.status, key.hint.as_deref().unwrap_or_default()];
        own.into_iter().map(str::to_owned).chain(terms::cells(&key.terms)).collect()
    };
    Sheet {
        first_number: heading.len(),
        rows: std::iter::once(heading).chain(keys.iter().map(line)).collect(),
    }
}
