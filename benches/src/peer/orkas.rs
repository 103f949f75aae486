//! The gateway with governance on. Its limits and budget are checked on every call, and too high to be hit.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use super::{KEY, Peer, PeerEnv};

pub struct Orkas {
    pub binary: PathBuf,
    pub threads: usize,
    pub with_redis: bool,
}

impl Peer for Orkas {
    fn name(&self) -> &'static str {
        if self.with_redis { "orkas + Redis" } else { "orkas-gateway" }
    }

    fn needs_redis(&self) -> bool {
        self.with_redis
    }

    fn command(&self, env: &PeerEnv) -> io::Result<Option<Command>> {
        let provider = env.provider;
        let mut config = format!(
            r#"providers:
  mock: {{ base_url: "http://{provider}/v1", api_key: sk-provider }}
routes:
  - model: "*"
    targets: [mock]
    context: {{ budget: 12000 }}
keys:
  - name: bench
    key: {KEY}
    limits: {{ requests_per_minute: 100000000, tokens_per_minute: 4000000000, concurrent: 1000000 }}
    budget: {{ tokens: 1000000000000, per: day }}
"#
        );
        if self.with_redis {
            config += &format!("state: {{ redis: 'redis://{}' }}\n", env.redis);
        }
        let mut command = Command::new(&self.binary);
        command.arg("serve").arg("--config").arg(env.write("gateway.yaml", &config)?);
        command.arg("--data").arg(env.folder).args(["--threads", &self.threads.to_string()]);
        command.args(["--listen", &env.listen.to_string(), "--admin", &env.admin.to_string()]);
        // Streams that the benchmark has left open would hold up the exit.
        command.args(["--shutdown-timeout", "0s"]);
        Ok(Some(command))
    }
}
