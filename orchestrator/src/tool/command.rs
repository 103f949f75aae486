//! Tools that are programs. A call's value fills part of one argument, and can never begin an option.

use std::convert::identity;
use std::path::Path;

use futures_util::FutureExt;
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::ToolCall;
use super::config::{CommandConfig, SetupError};
use super::error::ToolError;
use super::output::{OutputParser, RawOutput};
use super::pattern::ArgPattern;
use super::process::{Pipes, Program, last_lines};
use super::secret::Secrets;
use super::spool::Spool;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "fish"];

pub struct CommandTool {
    pub secrets: Secrets,
    program: Program,
    args: Vec<ArgPattern>,
    stdin: Option<ArgPattern>,
}

impl CommandTool {
    pub fn new(config: &CommandConfig) -> Result<Self, SetupError> {
        let program = Program::new("run", &config.run, &config.env, config.cwd.as_ref())?;
        let mut line: Vec<_> = config.run.iter().map(|arg| ArgPattern::parse(arg)).collect();
        for (index, arg) in line.iter().enumerate().filter(|(_, arg)| !arg.is_literal()) {
            if let Some(cause) = injection_risk(&config.run[..index], arg) {
                return Err(SetupError::at(&format!("run[{index}]"), cause));
            }
        }
        Ok(Self {
            secrets: Secrets::of(config.env.values(), None),
            program,
            args: line.split_off(1),
            stdin: config.stdin.as_deref().map(ArgPattern::parse),
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &ArgPattern> {
        self.args.iter().chain(&self.stdin)
    }

    pub async fn call(&self, call: &ToolCall<'_>, output: &OutputParser) -> Result<RawOutput, ToolError> {
        let args = self.arguments(call.args)?;
        let input = match &self.stdin {
            Some(pattern) => pattern.fill(call.args, identity)?,
            None => format!("{}\n", call.args),
        };
        let env = [("ORKAS_IDEMPOTENCY_KEY", call.key), ("TRACEPARENT", call.traceparent)];
        let (mut process, pipes) = self.program.start(&args, &env)?;
        let Pipes { mut stdin, stdout, stderr } = pipes;
        let feed = async move {
            // A program need not read its input.
            let _ = stdin.write_all(input.as_bytes()).await;
            Ok(())
        };
        let exit = async {
            let status = process.child.wait().await.map_err(ToolError::Io);
            // Processes that it left running would hold the pipes open.
            process.signal(Signal::KILL);
            status
        };
        let ((), printed, stderr_tail, status) =
            tokio::try_join!(feed, read_output(stdout, output), last_lines(stderr).map(Ok), exit)?;
        if !status.success() {
            let printed = printed.into_bytes()?;
            let output =
                String::from_utf8_lossy(if stderr_tail.is_empty() { &printed } else { &stderr_tail });
            return Err(ToolError::Exited { status, output: output.into_owned() });
        }
        Ok(RawOutput::Lines(printed))
    }

    fn arguments(&self, values: &Value) -> Result<Vec<String>, ToolError> {
        let mut args = Vec::with_capacity(self.args.len());
        for pattern in &self.args {
            let is_option = pattern.head.starts_with('-');
            let Some(name) = pattern.names().next() else {
                args.push(pattern.head.clone());
                continue;
            };
            if is_option && pattern.names().all(|name| values[name].is_null()) {
                continue;
            }
            let arg = pattern.fill(values, identity)?;
            if !is_option && arg.starts_with('-') {
                return Err(ToolError::argument(name, "starts with `-`, and would be taken for an option"));
            }
            if arg.contains('\0') {
                return Err(ToolError::argument(name, "holds a NUL character"));
            }
            args.push(arg);
        }
        Ok(args)
    }
}

/// Returns why a placeholder is unsafe in `arg`, given the arguments `before` it.
fn injection_risk(before: &[String], arg: &ArgPattern) -> Option<&'static str> {
    let is_shell = |arg: &String| SHELLS.iter().any(|shell| Path::new(arg).ends_with(shell));
    let takes_script = |arg: &String| arg.starts_with('-') && !arg.starts_with("--") && arg.contains('c');
    let options = || before.iter().rev().take_while(|arg| arg.starts_with('-'));
    if before.is_empty() {
        Some("a call cannot choose the program")
    } else if before.iter().any(is_shell) && options().any(takes_script) {
        Some("a value here would run as shell code; pass it after the script, and read it as \"$1\"")
    } else if arg.head.starts_with('-') && !arg.head.contains('=') {
        Some("a value here could name an option; write `--option={{ name }}`, or make it its own argument")
    } else {
        None
    }
}

async fn read_output(mut stdout: impl AsyncRead + Unpin, output: &OutputParser) -> Result<Spool, ToolError> {
    let (mut printed, mut chunk) = (Spool::default(), Vec::with_capacity(64 << 10));
    while stdout.read_buf(&mut chunk).await? > 0 {
        output.check_size(printed.bytes() + chunk.len())?;
        printed.push(&chunk);
        chunk.clear();
    }
    Ok(printed)
}
