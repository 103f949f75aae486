//! `orkas export` and `import`.

use std::io::Read;
use std::path::PathBuf;

use orkas_shared::terminal::{print, visible};
use reqwest::Method;
use serde_json::Value;
use serde_json::value::RawValue;

use super::daemon::DaemonClient;
use super::{CliResult, text};

#[derive(clap::Args)]
pub struct Export {
    /// The run's id
    run: String,
    /// Let an exported run go on here after all
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    daemon: DaemonClient,
}

impl Export {
    pub async fn run(self) -> CliResult {
        let method = if self.undo { Method::DELETE } else { Method::POST };
        let request = self.daemon.request(method, &["runs", &self.run, "export"])?;
        let answer: Box<RawValue> = self.daemon.send(request).await?;
        if !self.undo {
            // `visible` changes only characters inside strings, and its escapes are valid JSON.
            print(&(visible(answer.get()) + "\n"))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// What `orkas export` wrote [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonClient,
}

impl Import {
    pub async fn run(self) -> CliResult {
        let mut snapshot = Vec::new();
        match self.file.filter(|file| file.as_os_str() != "-") {
            Some(file) => {
                snapshot = std::fs::read(&file).map_err(|error| format!("{}: {error}", file.display()))?;
            }
            None => drop(std::io::stdin().read_to_end(&mut snapshot)?),
        }
        let request = self.daemon.request(Method::POST, &["runs", "import"])?.body(snapshot);
        let imported: Value = self.daemon.send(request).await?;
        Ok(print(&(text::value(&imported["id"]) + "\n"))?)
    }
}
