//! `orkas serve`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use orkas_shared::reload::ReloadMetrics;
use orkas_shared::telemetry::{Logging, Tracing};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::CliResult;
use super::check::named_flow_errors;
use super::config_flags::{ConfigFlags, GatewayFlag, stop_signal, with_tools};
use super::reload::{ConfigFile, Reloader};
use crate::api::{self, Api};
use crate::console::GatewayAdmin;
use crate::service::{Service, ServiceParts};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    config_flags: ConfigFlags,
    /// Where the API is served [default: 127.0.0.1:6742]
    #[arg(long, env = "ORKAS_ORCHESTRATOR_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How long a stop waits for open chats and calls in flight [default: 15s]
    #[arg(long, env = "ORKAS_ORCHESTRATOR_SHUTDOWN_TIMEOUT", value_name = "TIME", value_parser = humantime::parse_duration)]
    shutdown_timeout: Option<Duration>,
    #[command(flatten)]
    gateway: GatewayFlag,
}

impl Serve {
    pub async fn run(self) -> CliResult {
        let (file, config) = ConfigFile::open(&self.config_flags)?;
        let address = self.listen.unwrap_or(config.server.listen);
        config.tokens.check_exposure(address)?;
        let gateway = self.gateway.client(&config.gateway)?;
        let gateway_admin = GatewayAdmin::new(&config.gateway)?;
        let _logging = Logging::start()?;
        let _tracing = Tracing::start("orkas")?;
        let stop = stop_signal()?;
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
        with_tools(&config.tools, &config.mcp, async |tools| {
            // These are only warnings, because a missing tool may be on a server that is temporarily down.
            for error in named_flow_errors(&config.flows, &tools.describe()) {
                tracing::warn!(mistake = %error, "a flow or an agent cannot run as it stands");
            }
            let service = Service::open(
                ServiceParts {
                    config: config.activate(tools),
                    gateway: gateway.clone(),
                    memory: config.memory.clone(),
                },
                &config.runs,
                &config.server.data,
            )
            .await?;
            let (service, stopping) = (Arc::new(service), CancellationToken::new());
            let reloader = Reloader {
                service: &service,
                gateway_flag: &self.gateway,
                gateway,
                listen: address,
                started_with: &config.startup,
                metrics: ReloadMetrics::new()?,
            };
            service.include_metrics(reloader.metrics.collectors())?;
            let close_chats = CancellationToken::new();
            let max_body_bytes = config.server.max_body_bytes.get();
            let routes = api::router(Api {
                service: service.clone(),
                gateway: gateway_admin,
                max_body_bytes,
                stopping: stopping.clone(),
                chats: api::Chats::closed_by(close_chats.clone()),
            });
            tracing::info!(listen = %listener.local_addr()?, data = %config.server.data.display(), "serving");
            let serving = tokio::spawn(api::listen(listener, routes, stopping.clone()));

            tokio::select! {
                () = stop => {}
                () = reloader.watch(file, &self.config_flags) => {}
            }
            tracing::info!("stopping");
            stopping.cancel();
            let limit = self.shutdown_timeout.unwrap_or(config.server.shutdown_timeout);
            super::shutdown::drain(&service, serving, close_chats, limit).await;
            service.stop().await;
            Ok(())
        })
        .await
    }
}
