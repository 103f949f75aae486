//! The connection to Temporal.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use temporalio_client::tonic::IntoRequest;
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, ConnectionOptions, NamespacedClient, TlsOptions,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

use crate::config::{TemporalConfig, Tls};
use crate::engine::{EngineError, storage};
use crate::error::root_cause;

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn connect(config: &TemporalConfig) -> Result<Client, String> {
    let url = &config.url.0;
    let tls = (url.scheme() == "https").then(|| tls(config.tls.as_ref().unwrap_or(&Tls::default())));
    let api_key = config.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty());
    let connection = ConnectionOptions::new(url.clone())
        .maybe_tls_options(tls.transpose()?)
        .maybe_api_key(api_key.map(str::to_owned))
        .connect_timeout(PATIENCE);
    let options = ClientOptions::new(config.namespace.as_deref().unwrap_or("default")).build();
    let failed = |cause| format!("cannot use Temporal at {}: {cause}", url.origin().ascii_serialization());
    let client =
        Client::connect(connection.build(), options).await.map_err(|error| failed(root_cause(&error)))?;
    probe(&client).await.map_err(failed)?;
    Ok(client)
}

/// Whether Temporal answers, and has the namespace.
pub async fn probe(client: &Client) -> Result<(), String> {
    let request = DescribeNamespaceRequest { namespace: client.namespace(), ..Default::default() };
    let mut service = client.connection().workflow_service();
    let answer = tokio::time::timeout(PATIENCE, service.describe_namespace(request.into_request())).await;
    answer.map_err(|_| "no answer in time")?.map(drop).map_err(|status| status.message().to_owned())
}

pub fn unreachable(error: impl Error + 'static) -> EngineError {
    storage(format!("Temporal: {}", root_cause(&error)))
}

fn tls(tls: &Tls) -> Result<TlsOptions, String> {
    let read = |key: &str, path: &Option<PathBuf>| {
        let Some(path) = path else { return Ok(None) };
        std::fs::read(path)
            .map(Some)
            .map_err(|error| format!("runs.temporal.tls.{key}: {}: {error}", path.display()))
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
