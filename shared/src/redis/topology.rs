//! How to reach the Redis server that takes writes: directly, through sentinels, or as a cluster.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult, ScriptInvocation, Value,
};

/// This is enough to follow a slot that has moved.
const MAX_CLUSTER_RETRIES: u32 = 3;

/// These override a URL's credentials, and need no percent-encoding.
#[derive(Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
}

/// What a list of URLs names.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    Standalone,
    Cluster,
    /// The credentials are the sentinels' own, which are seldom the master's.
    Sentinel {
        master: &'a str,
        credentials: Credentials<'a>,
    },
}

/// No message quotes a URL, because it may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum TopologyError {
    #[error("must be a URL such as redis://HOST:6379/0 or rediss://HOST:6379")]
    InvalidUrl,
    #[error("has several URLs, so set `cluster` or `sentinel`")]
    SeveralUrls,
}

pub enum Topology {
    Standalone(Box<ConnectionInfo>),
    Sentinel { sentinels: Vec<ConnectionInfo>, master: String, login: RedisConnectionInfo },
    Cluster(Vec<ConnectionInfo>),
}

#[derive(Clone)]
pub(super) enum Connection {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub async fn command<T: FromRedisValue>(self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Node(mut node) => command.query_async(&mut node).await,
            Self::Cluster(mut cluster) => command.query_async(&mut cluster).await,
        }
    }

    pub async fn script<T: FromRedisValue>(self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        match self {
            Self::Node(mut node) => script.invoke_async(&mut node).await,
            Self::Cluster(mut cluster) => script.invoke_async(&mut cluster).await,
        }
    }
}

impl Topology {
    pub fn new(urls: &[&str], mode: Mode, credentials: Credentials) -> Result<Self, TopologyError> {
        let parse = |url: &&str| {
            let node = url.trim().into_connection_info().map_err(|_| TopologyError::InvalidUrl)?;
            let login = credentials.apply_to(node.redis_settings().clone());
            Ok(node.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
        };
        let nodes = urls.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let first = nodes.first().ok_or(TopologyError::InvalidUrl)?;
        match mode {
            Mode::Standalone if nodes.len() > 1 => Err(TopologyError::SeveralUrls),
            Mode::Standalone => Ok(Self::Standalone(Box::new(first.clone()))),
            Mode::Cluster => Ok(Self::Cluster(nodes)),
            Mode::Sentinel { master, credentials } => {
                let own = credentials.apply_to(RedisConnectionInfo::default());
                Ok(Self::Sentinel {
                    login: first.redis_settings().clone(),
                    sentinels: nodes.into_iter().map(|node| node.set_redis_settings(own.clone())).collect(),
                    master: master.to_owned(),
                })
            }
        }
    }

    /// Also returns the master's address, if sentinels chose it.
    pub(super) async fn connect(
        &self,
        timeout: Duration,
    ) -> RedisResult<(Connection, Option<ConnectionAddr>)> {
        match self {
            Self::Standalone(node) => Ok((Connection::Node(connect_to(node, timeout).await?), None)),
            Self::Cluster(nodes) => {
                let client = ClusterClient::builder(nodes.clone())
                    .connection_timeout(timeout)
                    .response_timeout(timeout)
                    .retries(MAX_CLUSTER_RETRIES)
                    .min_retry_wait(10)
                    .max_retry_wait(100)
                    .tcp_settings(nodes[0].tcp_settings().clone());
                Ok((Connection::Cluster(client.build()?.get_async_connection().await?), None))
            }
            Self::Sentinel { .. } => {
                let master = self.find_master(timeout).await?;
                let mut connection = connect_to(&master, timeout).await?;
                let role: Vec<Value> = redis::cmd("ROLE").query_async(&mut connection).await?;
                if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                    return Err((ErrorKind::Client, "the sentinels name a replica as the master").into());
                }
                Ok((Connection::Node(connection), Some(master.addr().clone())))
            }
        }
    }

    /// Returns the master according to the first sentinel that knows it.
    pub(super) async fn find_master(&self, timeout: Duration) -> RedisResult<ConnectionInfo> {
        let mut last_error =
            RedisError::from((ErrorKind::Client, "no sentinel knows `state.sentinel.master`"));
        let Self::Sentinel { sentinels, master, login } = self else { return Err(last_error) };
        let mut query = redis::cmd("SENTINEL");
        query.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
        for sentinel in sentinels {
            match async { query.query_async(&mut connect_to(sentinel, timeout).await?).await }.await {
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
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

impl Credentials<'_> {
    fn apply_to(self, mut login: RedisConnectionInfo) -> RedisConnectionInfo {
        if let Some(username) = self.username {
            login = login.set_username(username);
        }
        match self.password {
            None | Some("") => login,
            Some(password) => login.set_password(password),
        }
    }
}

async fn connect_to(node: &ConnectionInfo, timeout: Duration) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(timeout))
        .set_response_timeout(Some(timeout));
    Client::open(node.clone())?.get_multiplexed_async_connection_with_config(&config).await
}
