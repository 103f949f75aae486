//! The process: pingora owns the listeners, threads and signals, and hyper speaks HTTP.

mod activity;
mod admin;
mod capacity;
mod connection;
mod frugal;
mod lifecycle;
mod listener;
mod reload;
mod tls;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{RunArgs, Server};

pub use reload::ConfigFile;

use crate::gateway::Gateway;
use crate::keys::Keyring;
use crate::overload;
use crate::state::State;
use capacity::Capacity;
use connection::{Admin, Clients};
use lifecycle::{Lifecycle, Signals};
use listener::Listener;
use orkas_gateway_core::config::{Config, ServerSettings};
use reload::CertificateFiles;

/// Pingora panics once the system has no more threads to give.
const MOST_THREADS: usize = 1024;

/// Finds what would stop a start with these settings, short of opening ports and state.
pub fn check(settings: &ServerSettings) -> Result<(), String> {
    settings.tls.as_ref().map(CertificateFiles::open).transpose()?;
    admin::Guard::new(settings)?;
    let (listen, admin) = (settings.listen, settings.admin);
    let is_everywhere = listen.ip().is_unspecified() || admin.ip().is_unspecified();
    if listen.port() != 0 && listen.port() == admin.port() && (is_everywhere || listen == admin) {
        return Err(format!(
            "server.listen and server.admin are both on {}; give each a port",
            listen.port()
        ));
    }
    if settings.threads.is_some_and(|threads| threads.get() > MOST_THREADS) {
        return Err(format!("server.threads: must be at most {MOST_THREADS}; one for each core is enough"));
    }
    Ok(())
}

/// Serves until a signal stops it.
pub fn serve(file: ConfigFile, config: Config) -> Result<(), String> {
    let settings = &config.server.clone();
    check(settings)?;
    let certificate = settings.tls.as_ref().map(CertificateFiles::open).transpose()?;
    let tls = certificate.as_ref().map(|files| files.certificate.clone().acceptor());
    let client_port = Listener::bind(settings.listen, "--listen")?;
    let admin_port = Listener::bind(settings.admin, "--admin")?;
    let (listen, admin) = (client_port.address, admin_port.address);
    let guard = admin::Guard::new(settings)?;
    let state = State::open(&config.state, &settings.data)?;
    let keyring = Keyring::start(&state, &config, settings)?;
    let gateway = Gateway::new(config, state.clone(), keyring)?;
    gateway.rollouts.clone().start(gateway.config.clone(), &state.background);
    gateway.holdouts.clone().start(&state.background);
    gateway.metrics.include(overload::METRICS.collectors());
    reload::start(&gateway, file, certificate)?;
    let capacity = Capacity::claim(settings)?;
    let lifecycle = Arc::new(Lifecycle::default());
    let signals = Signals::listen(lifecycle.clone(), gateway.clone())?;

    let conf = ServerConf {
        // Each connection stays on one thread, which keeps its provider connections too.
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
    let clients = Clients { gateway: gateway.clone(), lifecycle: lifecycle.clone(), capacity, tls };
    server.add_service(client_port.serving("gateway", clients, threads));
    // On a thread of its own, health checks answer whatever the load.
    server.add_service(admin_port.serving("admin", Admin { gateway: gateway.clone(), lifecycle, guard }, 1));

    println!(
        "Orkas is listening on {listen}, with metrics and usage on http://{admin}. Point a client at it:"
    );
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    println!("\n    export OPENAI_BASE_URL={scheme}://{}/v1\n", reachable(listen));
    server.run(RunArgs { shutdown_signal: Box::new(signals) });
    gateway.rollouts.stop();
    state.background.stop();
    Ok(())
}

fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() { ([127, 0, 0, 1], listen.port()).into() } else { listen }
}
