//! Ports for child processes, which cannot be handed an open socket.

use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use tokio::net::TcpSocket;

/// These are below the ephemeral range, so no outgoing connection can take one.
const CANDIDATES: Range<u16> = 21_000..25_000;

/// A loopback address on which nothing listens. A file lock keeps every other test off it, in any process.
pub struct Port {
    pub address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let user = std::env::var("USER").unwrap_or_default();
        let locks = std::env::temp_dir().join(format!("orkas-test-ports-{user}"));
        fs::create_dir_all(&locks).unwrap();
        let claim = |number: u16| {
            let lock = File::create(locks.join(number.to_string())).ok()?;
            lock.try_lock().ok()?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let socket = TcpSocket::new_v4().ok()?;
            socket.set_reuseaddr(true).ok()?;
            socket.bind(address).ok()?;
            Some(Self { address, _lock: lock })
        };
        CANDIDATES.into_iter().find_map(claim).expect("a free port")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
