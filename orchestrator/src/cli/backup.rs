//! `orkas backup`.

use std::path::{Path, PathBuf};

use orkas_shared::terminal::print;
use serde_json::Value;

use super::CliResult;
use super::config_flags::ConfigFlags;
use crate::config::Config;
use crate::service::back_up;

/// The keys that move something out of the data folder, and what each moves.
const EXTERNAL_STORES: [(&str, &str); 5] = [
    ("runs.temporal", "the state of open runs, which Temporal has"),
    ("runs.store", "large values, and on Temporal the journals of all runs"),
    ("memory.postgres", "long-term memory"),
    ("memory.permanent", "rules, profiles and approved knowledge"),
    ("memory.short_term.redis", "sessions"),
];

#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty folder. To restore, give it as --data
    folder: PathBuf,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Backup {
    pub fn run(self) -> CliResult {
        let (data, file) = (self.config_flags.data()?, Config::as_written(self.config_flags.file())?);
        let setting = |key: &str| key.split('.').fold(file.tree(), |tree, step| &tree[step]);
        for (key, what) in EXTERNAL_STORES.iter().filter(|(key, _)| is_outside(setting(key), &data)) {
            eprintln!("note: not in this backup, since {key} is set: {what}. Back that up where it is kept");
        }
        let has_own_values = setting("runs.store").is_null() && setting("runs.temporal").is_null();
        let report = back_up(&data, &self.folder, has_own_values)?;
        if report.missing_values > 0 {
            eprintln!(
                "note: {} large values that runs name are missing from {}, and so from the backup",
                report.missing_values,
                data.display()
            );
        }
        let (from, to) = (data.display(), self.folder.display());
        Ok(print(&format!("copied {from} to {to} (files: {}, bytes: {})\n", report.files, report.bytes))?)
    }
}

fn is_outside(setting: &Value, data: &Path) -> bool {
    let folder = setting.as_str().and_then(|path| Path::new(path).canonicalize().ok());
    let is_inside =
        folder.zip(data.canonicalize().ok()).is_some_and(|(folder, data)| folder.starts_with(data));
    !setting.is_null() && !is_inside
}
