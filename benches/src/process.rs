//! A peer's running process, and what it and its workers have used.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, Signal, System};
use tokio::net::TcpStream;

const START_TIMEOUT: Duration = Duration::from_secs(180);

pub struct Process {
    child: Child,
    log: PathBuf,
    system: System,
}

#[derive(Default)]
pub struct Usage {
    /// User and system time together.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

impl Process {
    pub async fn start(command: Command, listen: SocketAddr, log: PathBuf) -> Result<Self> {
        Self::start_anywhere(command, || Some(listen), log).await
    }

    /// For a server that may choose its own address, which `listen` gives once it is known.
    pub async fn start_anywhere(
        mut command: Command,
        listen: impl Fn() -> Option<SocketAddr>,
        log: PathBuf,
    ) -> Result<Self> {
        let system = System::new()?;
        let output = File::create(&log)?;
        let child = command.stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut process = Self { child, log, system };
        let started = Instant::now();
        while TcpStream::connect(listen().as_slice()).await.is_err() {
            let starting = process.child.try_wait()?.is_none() && started.elapsed() < START_TIMEOUT;
            ensure!(starting, "it did not start; {}", process.last_log_line());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(process)
    }

    pub fn usage(&mut self) -> Usage {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let mut usage = Usage::default();
        for process in self.system.processes().values() {
            if process.pid() == self.pid() || process.parent() == Some(self.pid()) {
                usage.cpu += Duration::from_millis(process.accumulated_cpu_time());
                usage.resident_bytes += process.memory();
            }
        }
        usage
    }

    pub fn last_log_line(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        format!("its last line was: {}", log.lines().last().unwrap_or_default())
    }

    fn pid(&self) -> Pid {
        Pid::from_u32(self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let pid = self.pid();
        self.system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
        // Asked to stop, a server takes its workers with it. Killed, it would leave them behind.
        if let (Ok(None), Some(process)) = (self.child.try_wait(), self.system.process(pid)) {
            process.kill_with(Signal::Term);
            self.child.wait().ok();
        }
    }
}
