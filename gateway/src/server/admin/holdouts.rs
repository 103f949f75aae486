//! `/holdouts`: how compressed conversations compare with those that were left alone.

use bytes::Bytes;
use http::Response;

use super::Problem;
use super::rollouts::{format_of, report_reply};
use crate::gateway::Gateway;
use crate::holdout::overview;

pub(super) async fn handle(gateway: &Gateway, query: &str) -> Result<Response<Bytes>, Problem> {
    let format = format_of(query)?;
    // So that the report holds this replica's latest calls.
    gateway.holdouts.save().await;
    report_reply(
        overview::render(&gateway.holdouts.samples, &gateway.config.load_full(), format).await,
        format,
    )
}
