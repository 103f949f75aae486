//! How to reach the Redis that takes writes: directly, by asking sentinels, or as a cluster.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, RedisResult, Value,
};

use orkas_gateway_core::config::StateSettings;
use orkas_gateway_core::settings::Secret;

/// Enough to follow a slot that has moved.
const CLUSTER_RETRIES: u32 = 3;

pub enum Topology {
    Single(Box<ConnectionInfo>),
    Sentinel { sentinels: Vec<ConnectionInfo>, master: String, login: RedisConnectionInfo },
    Cluster(Vec<ConnectionInfo>),
}

#[derive(Clone)]
pub enum Connection {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        let reply = match self {
            Self::Node(node) => node.req_packed_command(command).await,
            Self::Cluster(cluster) => cluster.req_packed_command(command).await,
        };
        reply?.extract_error()
    }
}

impl Topology {
    /// No message quotes a URL, which may hold a password.
    pub fn of(settings: &StateSettings) -> Result<Option<Self>, String> {
        let Some(urls) = &settings.redis else {
            let is_meant = settings.cluster || settings.sentinel.is_some() || settings.password.is_some();
            return if is_meant { Err("is missing".to_owned()) } else { Ok(None) };
        };
        let node = |url: &str| {
            let node = url.trim().into_connection_info().map_err(|_| {
                "must be a URL such as redis://HOST:6379/0 or rediss://HOST:6379; \
                 put a password that has punctuation in `state.password`"
            })?;
            let login = signed(node.redis_settings().clone(), &settings.username, &settings.password);
            Ok(node.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
        };
        let mut nodes = urls.expose().split(',').map(node).collect::<Result<Vec<_>, &str>>()?;
        Ok(Some(match (&settings.sentinel, settings.cluster) {
            (Some(_), true) => return Err("cannot have both `cluster` and `sentinel`".to_owned()),
            (None, true) => Self::Cluster(nodes),
            (None, false) if nodes.len() == 1 => Self::Single(Box::new(nodes.remove(0))),
            (None, false) => return Err("has several URLs, so set `cluster` or `sentinel`".to_owned()),
            (Some(sentinel), false) => {
                let own = signed(RedisConnectionInfo::default(), &sentinel.username, &sentinel.password);
                Self::Sentinel {
                    login: nodes[0].redis_settings().clone(),
                    sentinels: nodes.into_iter().map(|node| node.set_redis_settings(own.clone())).collect(),
                    master: sentinel.master.clone(),
                }
            }
        }))
    }

    /// Also gives the master's address, if sentinels chose it.
    pub async fn connect(&self, patience: Duration) -> RedisResult<(Connection, Option<ConnectionAddr>)> {
        match self {
            Self::Single(node) => Ok((Connection::Node(dial(node, patience).await?), None)),
            Self::Cluster(nodes) => {
                let client = ClusterClient::builder(nodes.clone())
                    .connection_timeout(patience)
                    .response_timeout(patience)
                    .retries(CLUSTER_RETRIES)
                    .min_retry_wait(10)
                    .max_retry_wait(100)
                    .tcp_settings(nodes[0].tcp_settings().clone());
                Ok((Connection::Cluster(client.build()?.get_async_connection().await?), None))
            }
            Self::Sentinel { .. } => {
                let master = self.master(patience).await?;
                let mut connection = dial(&master, patience).await?;
                let role: Vec<Value> = redis::cmd("ROLE").query_async(&mut connection).await?;
                if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                    return Err((ErrorKind::Client, "the sentinels name a replica as the master").into());
                }
                Ok((Connection::Node(connection), Some(master.addr().clone())))
            }
        }
    }

    /// The master, according to the first sentinel that knows it.
    pub async fn master(&self, patience: Duration) -> RedisResult<ConnectionInfo> {
        let mut failure = RedisError::from((ErrorKind::Client, "no sentinel knows `state.sentinel.master`"));
        let Self::Sentinel { sentinels, master, login } = self else { return Err(failure) };
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
        for sentinel in sentinels {
            match async { question.query_async(&mut dial(sentinel, patience).await?).await }.await {
                Ok(Some((host, port))) => {
                    let address = match sentinel.addr() {
                        ConnectionAddr::TcpTls { .. } => {
                            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
                        }
                        _ => ConnectionAddr::Tcp(host, port),
                    };
                    return Ok(sentinel.clone().set_addr(address).set_redis_settings(login.clone()));
                }
                Ok(None) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

fn signed(
    mut login: RedisConnectionInfo,
    username: &Option<String>,
    password: &Option<Secret>,
) -> RedisConnectionInfo {
    if let Some(username) = username {
        login = login.set_username(username);
    }
    match password.as_ref().map(Secret::expose) {
        None | Some("") => login,
        Some(password) => login.set_password(password),
    }
}

async fn dial(node: &ConnectionInfo, patience: Duration) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(patience))
        .set_response_timeout(Some(patience));
    Client::open(node.clone())?.get_multiplexed_async_connection_with_config(&config).await
}
