//! Binds a port before the gateway starts, so that early connections queue and a busy port is a clear error.
//!
//! Left to itself, pingora binds only once it runs, retries a busy port and then panics inside a task.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use async_trait::async_trait;
use pingora_core::apps::ServerApp;
use pingora_core::listeners::ListenerConfig;
use pingora_core::protocols::l4::stream::L4BufferSettings;
use pingora_core::server::{Fds, ListenFds, ShutdownWatch};
use pingora_core::services::{Service, listening};

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr, flag: &str) -> Result<Self, String> {
        Self::open(address).map_err(|error| {
            format!("cannot listen on {address}: {error}; choose another address with {flag}")
        })
    }

    pub fn into_service<A>(self, name: &str, app: A, threads: usize) -> BoundService<A> {
        let address = self.address.to_string();
        let mut service = listening::Service::new(name.to_owned(), app);
        // Hyper has its own buffers.
        service.add_listener(ListenerConfig::tcp(&address).l4_buffer(L4BufferSettings::unbuffered()));
        service.threads = Some(threads);
        let mut sockets = Fds::new();
        sockets.add(address, self.socket.into_raw_fd());
        BoundService { service, sockets: Arc::new(sockets.into()) }
    }

    fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }
}

/// Gives pingora's service our socket in the way that it would inherit one from an older process.
pub struct BoundService<A> {
    service: listening::Service<A>,
    sockets: ListenFds,
}

#[async_trait]
impl<A: ServerApp + Send + Sync + 'static> Service for BoundService<A> {
    async fn start_service(&mut self, _: Option<ListenFds>, shutdown: ShutdownWatch, acceptors: usize) {
        self.service.start_service(Some(self.sockets.clone()), shutdown, acceptors).await;
    }

    fn name(&self) -> &str {
        self.service.name()
    }

    fn threads(&self) -> Option<usize> {
        self.service.threads
    }
}
