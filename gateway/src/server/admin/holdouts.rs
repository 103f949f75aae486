//! `/holdouts`: how compressed conversations compare with those that were left uncompressed.

use bytes::Bytes;
use http::Response;

use super::AdminError;
use super::rollouts::{parse_format, report_reply};
use crate::gateway::Gateway;
use crate::holdout::overview;

pub(super) async fn handle(gateway: &Gateway, query: &str) -> Result<Response<Bytes>, AdminError> {
    let format = parse_format(query)?;
    // Saving first makes the report include this replica's latest calls.
    gateway.holdouts.save().await;
    let text = overview::render(&gateway.holdouts.samples, &gateway.config.load_full(), format).await;
    Ok(report_reply(text.map_err(AdminError::unavailable)?, format))
}
