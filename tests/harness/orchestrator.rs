//! The `orkas` program with a folder of its own: its commands, and its daemon.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Port, Provider, Reply, Request, Value, binary, eventually, in_time, json};

impl Provider {
    /// An HTTP tool that answers with its arguments until told otherwise.
    pub async fn echo() -> Self {
        let tool = Self::start().await;
        tool.answer_with(|call| Reply::json(200, call.json()));
        tool
    }
}

/// A folder with an `orkas.yaml`, in which commands run.
pub struct Project {
    folder: TempDir,
    variables: Vec<(String, OsString)>,
    /// The daemon's, whether or not one runs.
    listen: Port,
    /// A reserved port with no listener, which is the gateway's address unless a test starts one.
    _no_gateway: Port,
}

impl Project {
    pub fn new(config: impl Display) -> Self {
        let (listen, no_gateway) = (Port::reserve(), Port::reserve());
        let (daemon, gateway) = (format!("http://{listen}"), format!("http://{no_gateway}/v1"));
        Self { folder: TempDir::new().unwrap(), variables: Vec::new(), listen, _no_gateway: no_gateway }
            .file("orkas.yaml", config)
            .env("ORKAS_URL", daemon)
            .env("ORKAS_GATEWAY", gateway)
    }

    /// Configures `tool` as the idempotent tools `echo` (read_only), `send` (business_write) and `wipe` (dangerous).
    pub fn with_tools(tool: &Provider, more_config: &str) -> Self {
        let line = |(name, domain)| {
            format!("  {name}: {{ http: {{ url: '{}' }}, domain: {domain}, idempotent: true }}\n", tool.url)
        };
        let tools = [("echo", "read_only"), ("send", "business_write"), ("wipe", "dangerous")].map(line);
        Self::new(format!("tools:\n{}{more_config}\n", tools.concat()))
    }

    pub fn file(self, name: &str, text: impl Display) -> Self {
        self.write(name, text);
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.to_owned(), value.into()));
        self
    }

    pub fn gateway(self, gateway: &super::Gateway) -> Self {
        self.env("ORKAS_GATEWAY", gateway.url())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl Display) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text.to_string()).unwrap();
    }

    /// Builds an `orkas` command with these arguments, which are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = binary::command("orkas");
        command.args(words.split(' ')).envs(self.variables.iter().cloned()).current_dir(&self.folder);
        command
    }

    pub async fn orkas(&self, words: &str) -> binary::Exit {
        binary::finish(&mut self.command(words)).await
    }

    pub async fn serve(self) -> Daemon {
        let mut daemon = Daemon { process: self.spawn_daemon(), project: self, token: None };
        daemon.become_ready().await;
        daemon
    }

    fn spawn_daemon(&self) -> Child {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = self.command(&format!("serve --listen {}", self.listen));
        command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }
}

/// `orkas serve`. A failing test prints what it logged.
pub struct Daemon {
    process: Child,
    pub project: Project,
    /// Sent with every request.
    pub token: Option<&'static str>,
}

impl Daemon {
    pub fn url(&self) -> String {
        format!("http://{}", self.project.listen)
    }

    pub fn get(&self, path: &str) -> Request {
        self.signed(Request::get(&(self.url() + path)))
    }

    pub fn post(&self, path: &str, body: impl Display) -> Request {
        self.signed(Request::post(&(self.url() + path), body.to_string()))
    }

    /// Asks for a run of a flow, given as an object or by name.
    pub fn submit(&self, flow: Value, inputs: Value) -> Request {
        self.post("/v1/runs", json!({"flow": flow, "inputs": inputs}))
    }

    /// Starts a flow with these nodes, and returns the run's id.
    pub async fn begin(&self, nodes: Value) -> String {
        self.begin_flow(json!({"name": "test", "nodes": nodes}), json!({})).await
    }

    pub async fn begin_flow(&self, flow: Value, inputs: Value) -> String {
        let answer = self.submit(flow, inputs).await;
        assert_eq!(answer.status, 201, "{}", answer.text());
        answer.json()["id"].as_str().unwrap().to_owned()
    }

    pub async fn run(&self, id: &str) -> Value {
        self.get(&format!("/v1/runs/{id}")).await.ok().json()
    }

    /// Waits until the run has this status, and returns it. If it ends with another, the test fails.
    pub async fn reaches(&self, id: &str, status: &str) -> Value {
        let mut run = Value::Null;
        eventually(&format!("the run is {status}"), async || {
            run = self.run(id).await;
            assert!(run["status"] == status || run["ended_at"].is_null(), "not {status}: {run:#}");
            run["status"] == status
        })
        .await;
        run
    }

    /// Kills it as a power cut would, and starts it again.
    pub async fn crash(&mut self) {
        self.process.kill().await.unwrap();
        self.start_again().await;
    }

    /// Sends SIGTERM, waits for a clean exit, and returns the whole log.
    pub async fn stop(&mut self) -> String {
        self.terminate().await;
        self.exits().await;
        self.log()
    }

    pub async fn terminate(&self) {
        binary::send_signal(&self.process, "TERM").await;
    }

    pub async fn exits(&mut self) {
        assert!(in_time("the daemon to exit", self.process.wait()).await.unwrap().success());
    }

    pub async fn start_again(&mut self) {
        self.spawn_again();
        self.become_ready().await;
    }

    /// Starts the daemon without waiting, for one that may die before it is ready.
    pub fn spawn_again(&mut self) {
        self.process = self.project.spawn_daemon();
    }

    /// If it logs the text first, it is ready when this returns.
    pub async fn dies_before_logging(&mut self, text: &str) -> bool {
        let mut has_died = false;
        eventually(&format!("the daemon dies or logs {text:?}"), async || {
            has_died = self.process.try_wait().unwrap().is_some();
            has_died || (self.log().contains(text) && self.get("/readyz").succeeds().await)
        })
        .await;
        has_died
    }

    /// Writes `orkas.yaml`, sends SIGHUP, and waits until the file is applied or refused.
    pub async fn reload(&self, config: impl Display) {
        let reloads = async || {
            let metrics = self.get("/metrics").await.ok().text();
            metrics.lines().filter(|line| line.starts_with("orkas_reloads_total")).collect::<String>()
        };
        let before = reloads().await;
        self.project.write("orkas.yaml", config);
        binary::send_signal(&self.process, "HUP").await;
        eventually("the file is read again", async || reloads().await != before).await;
    }

    /// Waits until it has printed this, on either stream.
    pub async fn logs(&self, text: &str) {
        eventually(&format!("{text:?} is logged"), async || self.log().contains(text)).await;
    }

    /// This is private, because lines are written in batches and a test that read the log would race them.
    fn log(&self) -> String {
        fs::read_to_string(self.project.path("log")).unwrap()
    }

    fn signed(&self, request: Request) -> Request {
        match self.token {
            Some(token) => request.key(token),
            None => request,
        }
    }

    async fn become_ready(&mut self) {
        eventually("the daemon is ready", async || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the daemon ended as it started");
            self.get("/readyz").succeeds().await
        })
        .await;
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // The port must not go to another test while this process still holds it.
        if self.process.start_kill().is_ok() {
            while let Ok(None) = self.process.try_wait() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        if std::thread::panicking() {
            eprintln!("The daemon printed:\n{}", self.log());
        }
    }
}
