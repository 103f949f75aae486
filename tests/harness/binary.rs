//! The programs under test. Cargo does not rebuild another package's binary for a test, so we ask it to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use parking_lot::Mutex;
use tokio::process::{Child, Command};

use super::{Value, in_time};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// An up-to-date binary, with none of the caller's environment, killed when its test ends.
pub fn command(name: &'static str) -> Command {
    static BUILT: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut command = Command::new(BUILT.lock().entry(name).or_insert_with(|| build(name)));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub struct Exit {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    #[track_caller]
    pub fn printed(self) -> String {
        assert!(self.success, "{}", self.stderr);
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn error_output(self) -> String {
        assert!(!self.success, "{}", self.stdout);
        self.stderr
    }
}

/// Runs a command that is expected to end by itself.
pub async fn finish(command: &mut Command) -> Exit {
    let output = in_time("a command to end", command.output()).await;
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; try `make test`"));
    Exit {
        success: output.status.success(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

pub async fn send_signal(process: &Child, signal: &str) {
    let kill = format!("kill -{signal} {}", process.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

fn build(name: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // Naming this test too selects the features of `cargo test --workspace`, so its work is reused.
    cargo.args(["build", "--workspace", "--test=black_box", "--message-format=json-render-diagnostics"]);
    cargo.args(["--bin", name]).args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts rerun when they see the variables that Cargo set for this process.
    for (variable, _) in std::env::vars_os() {
        if variable.to_str().is_some_and(|v| v.starts_with("CARGO_PKG_") || v.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(variable);
        }
    }
    let output = cargo.current_dir(workspace()).output().unwrap();
    assert!(output.status.success(), "cannot build {name}:\n{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("Cargo names the binary that it built")
}

/// A zombie has ended, though in a container nothing may reap it.
pub fn is_running(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    !matches!(state.trim_ascii().first(), None | Some(b'Z'))
}
