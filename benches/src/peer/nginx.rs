//! The floor: nginx set up to do as little as a proxy can. It logs nothing and keeps bodies in memory.

use std::io;
use std::process::Command;

use super::{Peer, PeerEnv};

pub struct Nginx {
    pub workers: usize,
}

impl Peer for Nginx {
    fn name(&self) -> &'static str {
        "nginx"
    }

    fn command(&self, env: &PeerEnv) -> io::Result<Option<Command>> {
        let (Self { workers }, PeerEnv { listen, provider, connections, .. }) = (self, env);
        // The built-in temporary paths need root.
        let config = format!(
            r#"daemon off; pid nginx.pid; worker_processes {workers};
events {{ worker_connections {connections}; }}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  client_max_body_size 64m; client_body_buffer_size 64m; keepalive_requests 1000000;
  upstream provider {{ server {provider}; keepalive 256; keepalive_requests 1000000; }}
  server {{
    listen {listen};
    location / {{
      proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}"#
        );
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-p"]).arg(env.folder).arg("-c").arg(env.write("nginx.conf", &config)?);
        Ok(Some(command))
    }
}
