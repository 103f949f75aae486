//! The connection to Temporal.

use std::path::PathBuf;
use std::time::Duration;

use temporalio_client::tonic::IntoRequest;
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, ConnectionOptions, NamespacedClient, TlsOptions,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

use super::error::TemporalError;
use crate::config::{TemporalConfig, TlsConfig};
use crate::engine::EngineError;
use crate::error::{BoxError, FileError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn connect(config: &TemporalConfig) -> Result<Client, TemporalError> {
    let url = &config.url.0;
    let tls = (url.scheme() == "https").then(|| tls(config.tls.as_ref().unwrap_or(&TlsConfig::default())));
    let api_key = config.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty());
    let connection = ConnectionOptions::new(url.clone())
        .maybe_tls_options(tls.transpose()?)
        .maybe_api_key(api_key.map(str::to_owned))
        .connect_timeout(CONNECT_TIMEOUT);
    let options = ClientOptions::new(config.namespace.as_deref().unwrap_or("default")).build();
    let failed = |error| TemporalError::Connect(url.origin().ascii_serialization(), error);
    let client = Client::connect(connection.build(), options).await.map_err(|error| failed(error.into()))?;
    probe(&client).await.map_err(|error| failed(error.into()))?;
    Ok(client)
}

/// Checks that Temporal responds, and has the namespace.
pub async fn probe(client: &Client) -> Result<(), TemporalError> {
    let request = DescribeNamespaceRequest { namespace: client.namespace(), ..Default::default() };
    let mut service = client.connection().workflow_service();
    let answer =
        tokio::time::timeout(CONNECT_TIMEOUT, service.describe_namespace(request.into_request())).await;
    let answer = answer.map_err(|_| TemporalError::TimedOut)?;
    answer.map(drop).map_err(|status| TemporalError::Status(status.into()))
}

pub fn request_failed(error: impl Into<BoxError>) -> EngineError {
    TemporalError::Request(error.into()).into()
}

fn tls(tls: &TlsConfig) -> Result<TlsOptions, TemporalError> {
    let read = |key, path: &Option<PathBuf>| {
        let content = path.as_deref().map(|path| std::fs::read(path).map_err(FileError::at(path)));
        content.transpose().map_err(|error| TemporalError::TlsFile(key, error))
    };
    let identity = read("cert", &tls.cert)?.zip(read("key", &tls.key)?);
    let identity = identity
        .map(|(cert, key)| ClientTlsOptions::builder().client_cert(cert).client_private_key(key).build());
    Ok(TlsOptions::builder()
        .maybe_server_root_ca_cert(read("ca", &tls.ca)?)
        .maybe_domain(tls.server_name.clone())
        .maybe_client_tls_options(identity)
        .build())
}
