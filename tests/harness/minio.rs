//! A real S3 server with one bucket, `memory`.

use std::fs::{self, File};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::orchestrator::Project;
use super::{Port, Request, binary, eventually};

const USER: &str = "orkas";
const PASSWORD: &str = "only-for-tests";

pub struct Minio {
    process: Option<Child>,
    folder: TempDir,
    port: Port,
}

impl Minio {
    pub async fn start() -> Self {
        let mut server = Self { process: None, folder: TempDir::new().unwrap(), port: Port::reserve() };
        fs::create_dir_all(server.folder.path().join("data/memory")).unwrap();
        server.start_again().await;
        server
    }

    /// Where the bucket's objects lie, each as a folder.
    pub fn bucket(&self) -> std::path::PathBuf {
        self.folder.path().join("data/memory")
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub async fn start_again(&mut self) {
        let (folder, port) = (&self.folder, &self.port);
        let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        let mut server = Command::new(binary::workspace().join(".tools/minio/bin/minio"));
        server.args(["server", "data", "--address", &port.to_string()]).current_dir(folder).env_clear();
        server
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)])
            .env("HOME", folder.path());
        server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]).kill_on_drop(true);
        let process = server.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let process = process.expect("MinIO is installed; try `make test`");
        let health = format!("http://{port}/minio/health/cluster");
        eventually("MinIO is ready", async || Request::get(&health).succeeds().await).await;
        self.process = Some(process);
    }

    /// Sets the variables that point a project at this server.
    pub fn serving(&self, project: Project) -> Project {
        project
            .env("AWS_ENDPOINT", format!("http://{}", self.port))
            .env("AWS_ALLOW_HTTP", "true")
            .env("AWS_ACCESS_KEY_ID", USER)
            .env("AWS_SECRET_ACCESS_KEY", PASSWORD)
    }
}
