//! Starts programs so that neither they nor their children outlive us.
//!
//! Each gets a process group, led by a guard that reads a pipe which only we hold. However we end, even by
//! `kill -9`, the system closes that pipe and the guard kills the group.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::config::SetupError;
use super::error::ToolError;
use super::secret::Secret;

/// This script is constant, so nothing from a configuration or a call reaches the shell.
const GUARD: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A program inherits only these environment variables.
const INHERITED: [&str; 6] = ["PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR"];

const MAX_STDERR_BYTES: usize = 16 << 10;

pub struct Program {
    name: String,
    env: BTreeMap<String, Secret>,
    cwd: Option<PathBuf>,
}

/// Dropping it kills the whole group.
pub struct Process {
    pub child: Child,
    group: Group,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// The guard is not reaped while this lives, so its id cannot be reused by another group.
struct Group {
    id: Pid,
    _guard: Child,
}

impl Program {
    /// `key` is where `line` stands in the configuration.
    pub fn new(
        key: &str,
        line: &[String],
        env: &BTreeMap<String, Secret>,
        cwd: Option<&PathBuf>,
    ) -> Result<Self, SetupError> {
        let name = line.first().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| SetupError::at(key, "must start with a program"))?;
        if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(SetupError::at("env", format!("{name:?} is not a variable's name")));
        }
        Ok(Self { name: name.clone(), env: env.clone(), cwd: cwd.cloned() })
    }

    pub fn start(&self, args: &[String], env: &[(&str, &str)]) -> Result<(Process, Pipes), ToolError> {
        let group = Group::new()
            .map_err(|source| ToolError::Start { program: "/bin/sh as its guard".into(), source })?;
        let mut command = Command::new(&self.name);
        command
            .args(args)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(self.env.iter().map(|(name, value)| (name, value.expose())))
            .envs(env.iter().copied())
            .process_group(group.id.as_raw_pid())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        let mut child = command.spawn().map_err(|source| {
            let place = self.cwd.as_ref().map(|cwd| format!(" in {}", cwd.display())).unwrap_or_default();
            ToolError::Start { program: format!("{:?}{place}", self.name), source }
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("all three streams are piped");
        Ok((Process { child, group }, Pipes { stdin, stdout, stderr }))
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        self.group.signal(signal);
    }
}

impl Group {
    fn new() -> std::io::Result<Self> {
        let guard = Command::new("/bin/sh")
            .args(["-c", GUARD])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let id = guard.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { id: id.ok_or(std::io::ErrorKind::NotFound)?, _guard: guard })
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the group has gone already.
        let _ = kill_process_group(self.id, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Reads to the end, so that the program never blocks, and keeps the last lines.
pub async fn last_lines(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::with_capacity(MAX_STDERR_BYTES);
    while let Ok(1..) = stderr.read_buf(&mut kept).await {
        if let Some(excess) = kept.len().checked_sub(MAX_STDERR_BYTES) {
            let rest_of_line = kept[excess..].iter().position(|byte| *byte == b'\n').unwrap_or(0);
            kept.drain(..excess + rest_of_line);
        }
    }
    kept
}
