//! TensorZero's Rust gateway, started from its Python package, with no database. It checks no key and
//! logs no request.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use super::{Peer, PeerEnv};
use crate::load::Endpoint;

/// The gateway chooses its own port. This entry point is private, which is why the version is pinned.
const START: &str = r#"import pathlib, signal, sys, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False)
pathlib.Path(sys.argv[2]).write_text(gateway.base_url)
signal.pause()"#;

pub struct TensorZero {
    /// Its Python environment.
    pub home: PathBuf,
    pub threads: usize,
}

impl Peer for TensorZero {
    fn name(&self) -> &'static str {
        "TensorZero"
    }

    fn command(&self, env: &PeerEnv) -> io::Result<Option<Command>> {
        let provider = env.provider;
        let config = format!(
            r#"gateway = {{ disable_pseudonymous_usage_analytics = true, observability.enabled = false }}
[models.bench]
routing = ["mock"]
[models.bench.providers.mock]
type = "openai"
model_name = "gpt-4o"
api_base = "http://{provider}/v1/"
api_key_location = "none"
"#
        );
        let mut command = Command::new(self.home.join("bin/python"));
        command.env_clear().env("TOKIO_WORKER_THREADS", self.threads.to_string());
        command.args(["-c", START]).arg(env.write("tensorzero.toml", &config)?).arg(env.folder.join("url"));
        Ok(Some(command))
    }

    fn endpoint(&self, env: &PeerEnv) -> Option<Endpoint> {
        let url: http::Uri = std::fs::read_to_string(env.folder.join("url")).ok()?.parse().ok()?;
        let address = ([127, 0, 0, 1], url.port_u16()?).into();
        Some(Endpoint {
            address,
            path: "/openai/v1/chat/completions",
            model: "tensorzero::model_name::bench",
        })
    }

    fn share(&self) -> f64 {
        0.1
    }
}
