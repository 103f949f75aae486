//! `/usage`, whose parameters are the flags of `orkas-gateway usage`.

use bytes::Bytes;
use clap::ValueEnum;
use http::Response;

use super::{AdminError, text_reply};
use crate::gateway::Gateway;
use crate::offload::offload_if;
use crate::print::Format;
use crate::statement::{UsageStatement, parse_day};
use crate::usage::{Dimension, Filter};

pub(super) async fn handle(gateway: &Gateway, query: &str) -> Result<Response<Bytes>, AdminError> {
    let (mut filter, mut by, mut format) = (Filter::default(), Vec::new(), Format::Json);
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let invalid = |cause| AdminError::invalid(format!("{name}: {cause}"));
        match &*name {
            "key" => filter.key = Some(value.into()),
            "task" => filter.task = Some(value.into()),
            "model" => filter.model = Some(value.into()),
            "since" => filter.since = Some(parse_day(&value).map_err(invalid)?),
            "until" => filter.until = Some(parse_day(&value).map_err(invalid)?),
            "by" => by.extend(
                value
                    .split(',')
                    .map(parse_choice::<Dimension>)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(invalid)?,
            ),
            "format" => format = parse_choice(&value).map_err(invalid)?,
            _ => {
                return Err(invalid("is not one of key, task, model, since, until, by or format".to_owned()));
            }
        }
    }
    let rows = gateway.quota.report(filter, &by).await.map_err(AdminError::unavailable)?;
    // Health checks share this thread.
    let text = offload_if(!by.is_empty(), move || UsageStatement { by, rows }.render(format)).await;
    Ok(text_reply(format.content_type(), text.map_err(|error| AdminError::unavailable(error.message))?))
}

pub(super) fn parse_choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        format!("{text:?} is not one of {}", known.join(", "))
    })
}
