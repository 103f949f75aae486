//! A gateway process with its own ports and folder. A failing test prints what it logged.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{Port, Provider, Request, Value, binary, eventually, in_time};

/// What a gateway is started with.
pub struct Setup {
    yaml: String,
    command: Command,
}

impl Setup {
    /// With no text, there is no configuration file.
    pub fn yaml(text: impl Into<String>) -> Self {
        let mut command = binary::command("orkas-gateway");
        command.arg("serve");
        Self { yaml: text.into(), command }
    }

    /// One route for every model, down these providers, which are named `p1`, `p2` and so on.
    pub fn to(providers: &[&Provider]) -> Self {
        let names: Vec<_> = (1..=providers.len()).map(|n| format!("p{n}")).collect();
        let mut yaml = String::from("providers:\n");
        for (name, provider) in names.iter().zip(providers) {
            yaml += &format!("  {name}: {{ base_url: '{}', api_key: secret-of-{name} }}\n", provider.url);
        }
        Self::yaml(format!("{yaml}routes:\n  - model: '*'\n    targets: [{}]\n", names.join(", ")))
    }

    /// Adds a line to the route that [`Setup::to`] made. Comes before any [`Setup::with`].
    pub fn route(self, line: &str) -> Self {
        self.with(&format!("    {line}"))
    }

    /// Adds top-level YAML.
    pub fn with(mut self, yaml: &str) -> Self {
        self.yaml += &format!("{yaml}\n");
        self
    }

    pub fn flag(mut self, name: &str, value: impl Display) -> Self {
        self.command.arg(name).arg(value.to_string());
        self
    }

    pub fn args<'a>(mut self, words: impl IntoIterator<Item = &'a str>) -> Self {
        self.command.args(words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub async fn start(self) -> Gateway {
        let (listen, admin) = (Port::reserve(), Port::reserve());
        self.flag("--listen", &listen).flag("--admin", &admin).start_on(listen, admin).await
    }

    /// What a gateway that refuses to start says.
    pub async fn error_output(mut self) -> String {
        let (folder, listen, admin) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        fs::write(folder.path().join("gateway.yaml"), &self.yaml).unwrap();
        self.command.env("ORKAS_LISTEN", listen.to_string()).env("ORKAS_ADMIN", admin.to_string());
        binary::finish(self.command.args(["--config", "gateway.yaml"]).current_dir(&folder))
            .await
            .error_output()
    }

    /// For a set-up that already names its ports in some way.
    pub async fn start_on(mut self, listen: Port, admin: Port) -> Gateway {
        let folder = TempDir::new().unwrap();
        if !self.yaml.is_empty() {
            fs::write(folder.path().join("gateway.yaml"), &self.yaml).unwrap();
            self.command.args(["--config", "gateway.yaml"]);
        }
        let log = File::create(folder.path().join("log")).unwrap();
        self.command.current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log);
        let mut gateway = Gateway { process: self.command.spawn().unwrap(), folder, listen, admin };
        eventually("the gateway is ready", async || gateway.is_ready().await).await;
        gateway
    }
}

pub struct Gateway {
    process: Child,
    folder: TempDir,
    listen: Port,
    admin: Port,
}

impl Gateway {
    /// The base URL that a client is given.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.listen)
    }

    pub fn chat(&self, body: impl Display) -> Request {
        self.post("/chat/completions", body)
    }

    pub fn post(&self, path: &str, body: impl Display) -> Request {
        Request::post(&(self.url() + path), body.to_string())
    }

    pub fn get(&self, path: &str) -> Request {
        Request::get(&(self.url() + path))
    }

    pub fn admin_address(&self) -> String {
        self.admin.to_string()
    }

    pub fn admin(&self, path: &str) -> Request {
        Request::get(&format!("http://{}{path}", self.admin))
    }

    /// Runs another `orkas-gateway` command with this gateway's file and folder.
    pub async fn run(&self, words: &str) -> binary::Exit {
        let mut command = binary::command("orkas-gateway");
        command.args(words.split(' ')).env("ORKAS_CONFIG", "gateway.yaml").current_dir(&self.folder);
        binary::finish(&mut command).await
    }

    /// Sends what a well-behaved HTTP client would not, and reads the first line of the answer.
    pub async fn status_line(&self, request: &str) -> String {
        let mut socket = BufReader::new(self.connect().await);
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut line = String::new();
        in_time("a status line", socket.read_line(&mut line)).await.unwrap();
        line
    }

    /// `/usage` with this query, once it covers so many requests.
    pub async fn usage(&self, query: &str, requests: u64) -> Value {
        let mut usage = Value::Null;
        eventually(&format!("/usage{query} shows {requests} requests"), async || {
            usage = self.admin(&format!("/usage{query}")).await.json();
            usage["requests"].as_u64() >= Some(requests)
        })
        .await;
        usage
    }

    /// Sends SIGTERM, waits for a clean exit, and gives the whole log. Dropping a gateway kills it instead.
    pub async fn stop(mut self) -> String {
        self.signal("TERM").await;
        self.exits().await;
        self.log()
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// Sends SIGKILL, and waits until the data folder is free.
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    pub async fn signal(&self, name: &str) {
        binary::send_signal(&self.process, name).await;
    }

    pub async fn exits(&mut self) {
        assert!(in_time("the gateway to exit", self.process.wait()).await.unwrap().success());
    }

    /// Puts this set-up's file in place of its own, and waits until it has been applied or refused.
    pub async fn reload(&self, setup: Setup) {
        let reloads = async || {
            let metrics = self.admin("/metrics").await.text();
            metrics.lines().filter(|line| line.starts_with("orkas_reloads_total")).collect::<String>()
        };
        let before = reloads().await;
        self.write_config(setup);
        self.signal("HUP").await;
        eventually("the file has been read", async || reloads().await != before).await;
    }

    pub fn write_config(&self, setup: Setup) {
        fs::write(self.folder.path().join("gateway.yaml"), setup.yaml).unwrap();
    }

    /// Waits until `/metrics` has this line.
    pub async fn shows(&self, sample: &str) {
        eventually(sample, async || self.admin("/metrics").await.text().lines().any(|line| line == sample))
            .await;
    }

    /// A bare connection to the clients' port.
    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.listen.address).await.unwrap()
    }

    /// Waits until it has printed this, on either stream.
    pub async fn logs(&self, text: &str) {
        self.logs_times(text, 1).await;
    }

    pub async fn logs_times(&self, text: &str, times: usize) {
        eventually(&format!("{text:?} is logged"), async || self.log().matches(text).count() >= times).await;
    }

    /// Private, since lines are written in batches: a test that read it would race them.
    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    async fn is_ready(&mut self) -> bool {
        assert_eq!(self.process.try_wait().unwrap(), None, "the gateway ended as it started");
        self.admin("/readyz").succeeds().await
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // The ports must not go to another test while this process still holds them.
        if self.process.start_kill().is_ok() {
            while let Ok(None) = self.process.try_wait() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        if std::thread::panicking() {
            eprintln!("The gateway printed:\n{}", self.log());
        }
    }
}
