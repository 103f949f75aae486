//! The serving process. This module binds the ports and handles signals. Pingora runs the threads and the accept
//! loops, and hyper speaks HTTP.

mod admin;
mod capacity;
mod connection;
mod lifecycle;
mod listener;
mod reload;
mod small_reads;
mod tls;

use std::num::NonZeroUsize;
use std::sync::Arc;

use orkas_gateway_core::config::{Config, ServerSettings};
use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{RunArgs, Server};

pub use reload::ConfigFile;

use crate::gateway::Gateway;
use crate::keys::Keyring;
use crate::overload;
use crate::pipeline;
use crate::state::State;
use capacity::Capacity;
use connection::{AdminApp, ClientApp};
use lifecycle::{Lifecycle, Signals};
use listener::Listener;
use reload::CertificateFiles;

/// Pingora panics once the system has no more threads to give.
const MAX_THREADS: usize = 1024;

/// Checks everything that could stop the gateway from starting, without opening its ports or its state.
pub fn check(settings: &ServerSettings) -> Result<(), String> {
    settings.tls.as_ref().map(CertificateFiles::open).transpose()?;
    admin::AdminAuth::new(settings)?;
    let (listen, admin) = (settings.listen, settings.admin);
    let is_wildcard = listen.ip().is_unspecified() || admin.ip().is_unspecified();
    if listen.port() != 0 && listen.port() == admin.port() && (is_wildcard || listen == admin) {
        return Err(format!(
            "server.listen and server.admin are both on {}; give each a port",
            listen.port()
        ));
    }
    if settings.threads.is_some_and(|threads| threads.get() > MAX_THREADS) {
        return Err(format!("server.threads: must be at most {MAX_THREADS}; one for each core is enough"));
    }
    Ok(())
}

/// Serves until a signal stops it.
pub fn serve(file: ConfigFile, config: Config) -> Result<(), Box<dyn std::error::Error>> {
    let settings = &config.server.clone();
    check(settings)?;
    let certificate = settings.tls.as_ref().map(CertificateFiles::open).transpose()?;
    let tls = certificate.as_ref().map(|files| files.certificate.clone().acceptor());
    let client_port = Listener::bind(settings.listen, "--listen")?;
    let admin_port = Listener::bind(settings.admin, "--admin")?;
    let (listen, admin) = (client_port.address, admin_port.address);
    let auth = admin::AdminAuth::new(settings)?;
    let state = State::open(&config.state, &settings.data)?;
    let keyring = Keyring::start(&state, &config, settings)?;
    let gateway = Gateway::new(config, state.clone(), keyring)?;
    gateway.rollouts.clone().start(gateway.config.clone(), &state.background);
    gateway.holdouts.clone().start(&state.background);
    gateway.metrics.include(overload::METRICS.collectors());
    let capacity = Arc::new(Capacity::new(settings)?);
    pipeline::ownership::resume_background_responses(&gateway);
    reload::start(&gateway, capacity.clone(), file, certificate)?;
    let lifecycle = Arc::new(Lifecycle::default());
    let signals = Signals::listen(lifecycle.clone(), gateway.clone())?;

    let conf = ServerConf {
        // Each connection stays on one thread, and each thread has its own connections to providers.
        work_stealing: false,
        // `Signals` has drained the connections by then.
        grace_period_seconds: Some(0),
        graceful_shutdown_timeout_seconds: Some(0),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, conf);
    server.bootstrap();
    let threads =
        settings.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let clients = ClientApp { gateway: gateway.clone(), lifecycle: lifecycle.clone(), capacity, tls };
    server.add_service(client_port.into_service("gateway", clients, threads));
    // The admin port has its own thread, so that health checks are answered under any load.
    server.add_service(admin_port.into_service(
        "admin",
        AdminApp { gateway: gateway.clone(), lifecycle, auth },
        1,
    ));

    println!(
        "Orkas is listening on {listen}, with metrics and usage on http://{admin}. Point a client at it:"
    );
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let address = if listen.ip().is_unspecified() { ([127, 0, 0, 1], listen.port()).into() } else { listen };
    println!("\n    export OPENAI_BASE_URL={scheme}://{address}/v1\n");
    server.run(RunArgs { shutdown_signal: Box::new(signals) });
    gateway.rollouts.stop();
    state.background.stop();
    Ok(())
}
