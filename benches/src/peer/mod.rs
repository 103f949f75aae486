//! What is measured. To add a proxy or a configuration, implement [`Peer`] and list it in [`fast`].

mod litellm;
mod nginx;
mod orkas;
mod tensorzero;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::load::Endpoint;

/// The bearer key on every request.
pub const KEY: &str = "sk-bench";

pub trait Peer {
    fn name(&self) -> &'static str;

    /// Writes the peer's files, and returns the command that starts it, if it has a process.
    fn command(&self, env: &PeerEnv) -> io::Result<Option<Command>>;

    /// Whether it needs a Redis at [`PeerEnv::redis`].
    fn needs_redis(&self) -> bool {
        false
    }

    /// Returns the address for chat calls, once that is known.
    fn endpoint(&self, env: &PeerEnv) -> Option<Endpoint> {
        Some(env.listen.into())
    }

    /// The share of the traffic that it gets, so that a slow peer takes seconds too.
    fn share(&self) -> f64 {
        1.0
    }
}

/// The other gateways that are installed under `tools`.
pub fn installed(tools: &Path, threads: usize) -> Vec<Box<dyn Peer>> {
    let home = |name| Some(tools.join(name)).filter(|home| home.join("installed").exists());
    let tensorzero = home("tensorzero").map(|home| Box::new(tensorzero::TensorZero { home, threads }) as _);
    let litellm = home("litellm").map(|home| Box::new(litellm::LiteLlm { home, workers: threads }) as _);
    tensorzero.into_iter().chain(litellm).collect()
}

/// The peers that take all of the traffic.
pub fn fast(gateway: &Path, threads: usize) -> Vec<Box<dyn Peer>> {
    vec![
        Box::new(Direct),
        Box::new(nginx::Nginx { workers: threads }),
        Box::new(orkas::Orkas { binary: gateway.into(), threads, with_redis: false }),
        Box::new(orkas::Orkas { binary: gateway.into(), threads, with_redis: true }),
    ]
}

/// Where a peer runs.
pub struct PeerEnv<'a> {
    pub folder: &'a Path,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub redis: SocketAddr,
    pub provider: SocketAddr,
    /// The peak number of connections, to clients and the provider together.
    pub connections: usize,
}

impl<'a> PeerEnv<'a> {
    pub fn new(folder: &'a Path, provider: SocketAddr) -> io::Result<Self> {
        let bind = || TcpListener::bind("127.0.0.1:0");
        let [listen, admin, redis] = [bind()?, bind()?, bind()?].each_ref().map(TcpListener::local_addr);
        Ok(Self { folder, listen: listen?, admin: admin?, redis: redis?, provider, connections: 1024 })
    }

    /// Redis runs with the append-only file, which budgets need to survive its restart.
    pub fn redis_server(&self) -> Command {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.redis.port().to_string()]);
        command.args(["--save", "", "--appendonly", "yes", "--dir"]).arg(self.folder);
        command
    }

    fn write(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.join(name);
        std::fs::write(&path, text)?;
        Ok(path)
    }
}

/// No proxy: the latency that the client and the provider have by themselves.
struct Direct;

impl Peer for Direct {
    fn name(&self) -> &'static str {
        "no proxy"
    }

    fn command(&self, _: &PeerEnv) -> io::Result<Option<Command>> {
        Ok(None)
    }

    fn endpoint(&self, env: &PeerEnv) -> Option<Endpoint> {
        Some(env.provider.into())
    }
}
