//! LiteLLM's proxy, with no database. It checks a master key and logs a line a request.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use super::{KEY, Peer, PeerEnv};

pub struct LiteLlm {
    /// Its Python environment.
    pub home: PathBuf,
    pub workers: usize,
}

impl Peer for LiteLlm {
    fn name(&self) -> &'static str {
        "LiteLLM"
    }

    fn command(&self, env: &PeerEnv) -> io::Result<Option<Command>> {
        let provider = env.provider;
        let config = format!(
            r#"model_list:
  - model_name: gpt-4o
    litellm_params: {{ model: openai/gpt-4o, api_base: "http://{provider}/v1", api_key: sk-provider }}
"#
        );
        let mut command = Command::new(self.home.join("bin/litellm"));
        // Without the local map, it fetches prices from the internet.
        command.env_clear().env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_MASTER_KEY", KEY);
        // In its other mode, it loads any `.env` file that it finds.
        command.env("LITELLM_MODE", "PRODUCTION");
        command.arg("--config").arg(env.write("litellm.yaml", &config)?);
        command.args(["--host", "127.0.0.1", "--port", &env.listen.port().to_string()]);
        command.args(["--num_workers", &self.workers.to_string(), "--telemetry", "False"]);
        Ok(Some(command))
    }

    fn share(&self) -> f64 {
        0.01
    }
}
