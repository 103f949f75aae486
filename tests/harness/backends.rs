//! The two sets of back ends, and an installation of `orkas` on either.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use super::minio::Minio;
use super::orchestrator::{Daemon, Project};
use super::postgres::Postgres;
use super::temporal::{NAMESPACE, Temporal};

pub enum Backends {
    Embedded,
    Scaled { temporal: Box<Temporal>, s3: Box<Minio>, postgres: Box<Postgres> },
}

impl Backends {
    pub async fn scaled() -> Self {
        let postgres = tokio::task::spawn_blocking(Postgres::start);
        let (temporal, s3, postgres) = tokio::join!(Temporal::start(), Minio::start(), postgres);
        Self::Scaled { temporal: Box::new(temporal), s3: Box::new(s3), postgres: Box::new(postgres.unwrap()) }
    }

    /// Starts one daemon. Every replica gets a `project` of its own.
    pub async fn serve<'a>(self, project: impl Fn() -> Project + 'a) -> Installation<'a> {
        let first = self.configure(project()).serve().await;
        Installation { replicas: vec![first], backends: self, make_project: Box::new(project) }
    }

    /// Adds the settings that choose these back ends. The project's own `memory: {…}` must come first.
    pub fn configure(&self, project: Project) -> Project {
        let Self::Scaled { temporal, s3, postgres } = self else { return project };
        let own = fs::read_to_string(project.path("orkas.yaml")).unwrap();
        let temporal = format!("{{url: 'http://{}', namespace: {NAMESPACE}}}", temporal.port);
        let runs = format!("runs: {{store: 's3://memory/runs', temporal: {temporal},");
        let own =
            if own.contains("runs: {") { own.replace("runs: {", &runs) } else { format!("{own}\n{runs} }}") };
        let memory =
            format!("memory: {{ postgres: '{}', permanent: 's3://memory/permanent',", postgres.url());
        let own = match own.strip_prefix("memory: {") {
            Some(rest) => memory + rest,
            None => format!("{own}\n{memory} }}"),
        };
        s3.serving(project.file("orkas.yaml", own))
    }
}

/// A set of replicas, which derefs to the oldest one.
pub struct Installation<'a> {
    pub replicas: Vec<Daemon>,
    backends: Backends,
    make_project: Box<dyn Fn() -> Project + 'a>,
}

impl Installation<'_> {
    /// Adds a replica, where the back ends allow more than one.
    pub async fn add_replica(&mut self) {
        if let Backends::Scaled { .. } = self.backends {
            self.replicas.push(self.backends.configure((self.make_project)()).serve().await);
        }
    }

    pub fn newest(&self) -> &Daemon {
        self.replicas.last().unwrap()
    }

    /// Kills the oldest replica and deletes its folder, leaving another running. An embedded daemon restarts instead.
    pub async fn kill_a_replica(&mut self) {
        if let Backends::Embedded = self.backends {
            return self.replicas[0].crash().await;
        }
        if self.replicas.len() == 1 {
            self.add_replica().await;
        }
        self.replicas.remove(0);
    }

    /// Whether any file in the data folders or the bucket contains this text.
    pub fn contains_text(&self, text: &str) -> bool {
        let folders = self.replicas.iter().map(|replica| replica.project.path("orkas-state"));
        folders.chain([self.store()]).any(|folder| contains_text(&folder, text))
    }

    /// Lists the files of the run store. With the embedded engine, those are the large values.
    pub fn objects(&self) -> BTreeSet<PathBuf> {
        files_in(&self.store()).into_iter().collect()
    }

    fn store(&self) -> PathBuf {
        match &self.backends {
            Backends::Embedded => self.replicas[0].project.path("orkas-state/values"),
            Backends::Scaled { s3, .. } => s3.bucket(),
        }
    }

    pub fn postgres(&self) -> &Postgres {
        let Backends::Scaled { postgres, .. } = &self.backends else { panic!("it is not on PostgreSQL") };
        postgres
    }

    pub fn s3(&mut self) -> &mut Minio {
        let Backends::Scaled { s3, .. } = &mut self.backends else { panic!("it is not on S3") };
        s3
    }

    pub fn temporal(&mut self) -> &mut Temporal {
        let Backends::Scaled { temporal, .. } = &mut self.backends else { panic!("it is not on Temporal") };
        temporal
    }
}

impl Deref for Installation<'_> {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.replicas[0]
    }
}

/// Files that are created or deleted meanwhile are tolerated.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

pub fn contains_text(folder: &Path, text: &str) -> bool {
    files_in(folder)
        .iter()
        .any(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(text))
}
