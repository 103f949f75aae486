//! A real PostgreSQL with pgvector. The tests of the memory store include this file too.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::port::Port;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "only-for-tests";

pub struct Postgres {
    folder: TempDir,
    user: u32,
    port: Port,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let user = Some(folder.path().metadata().unwrap().uid()).filter(|user| *user != 0).unwrap_or(NOBODY);
        chown(&folder, Some(user), None).unwrap();
        let server = Self { folder, user, port: Port::reserve() };
        server.give("password", PASSWORD);
        // An unoptimised client is slow at the usual 4,096 rounds.
        let login = ["-A", "scram-sha-256", "--pwfile", "password", "-c", "scram_iterations=1"];
        server.run("initdb --no-sync -D data -U postgres -E UTF8", &login);
        server.start_again("");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres:{PASSWORD}@{}/postgres", self.port)
    }

    /// Stops the server as a crash would.
    pub fn kill(&self) {
        self.run("pg_ctl -D data -m immediate stop", &[]);
    }

    pub fn start_again(&self, flags: &str) {
        let flags = format!("-h 127.0.0.1 -p {} -k '' -F {flags}", self.port.address.port());
        self.run("pg_ctl -D data -l log start -o", &[&flags]);
    }

    /// `files` has `certificate.pem` and `key.pem`.
    pub fn restart_with_tls(&self, files: &Path) {
        self.kill();
        for (from, to) in [("certificate.pem", "data/server.crt"), ("key.pem", "data/server.key")] {
            self.give(to, &fs::read_to_string(files.join(from)).unwrap());
        }
        self.give("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256");
        self.start_again("-c ssl=on");
    }

    pub fn ask(&self, sql: &str) -> String {
        self.run("psql -At", &["-d", &self.url(), "-c", sql])
    }

    fn give(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&path, Some(self.user), None).unwrap();
    }

    fn run(&self, words: &str, more: &[&str]) -> String {
        let ran = self.command(words).args(more).output();
        let ran = ran.expect("PostgreSQL is installed where its user can reach it; try `make conformance`");
        assert!(ran.status.success(), "{words}: {}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8_lossy(&ran.stdout).trim().to_owned()
    }

    fn command(&self, words: &str) -> Command {
        let (program, words) = words.split_once(' ').unwrap();
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.tools/backends/bin");
        let mut command = Command::new(programs.join(program));
        command.args(words.split(' ')).env_clear().current_dir(&self.folder).uid(self.user);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.command("pg_ctl -D data -m immediate stop").output().ok();
    }
}
