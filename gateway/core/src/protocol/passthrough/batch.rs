//! The ids and addresses in batches and other jobs.

use bytes::Bytes;

use super::MESSAGE_BATCHES;
use crate::json::{self, Json};

const MAX_FILES: usize = 2000;

/// Replaces the `results_url` of a message batch, or of each in a page, by a path. Anthropic's SDKs would take
/// the gateway's key to the provider's own address, and they resolve a path against their base URL.
pub fn with_relative_results_urls(body: Bytes) -> Bytes {
    let Ok(reply) = Json::parse(&body) else { return body };
    let (mut rewritten, mut at) = (Vec::new(), 0);
    for batch in reply.get("data").items().chain([reply]) {
        let [id, url] = batch.pick(["id", "results_url"]);
        let Some(id) = id.text().filter(|_| url.is_string()) else { continue };
        let start = url.raw().as_ptr().addr() - body.as_ptr().addr();
        let Some(before) = body.get(at..start) else { continue };
        rewritten.extend_from_slice(before);
        rewritten.extend(json::quote(&format!("/v1{MESSAGE_BATCHES}/{id}/results")).bytes());
        at = start + url.raw().len();
    }
    rewritten.extend_from_slice(&body[at..]);
    rewritten.into()
}

/// Returns the ids of a batch's result files, or of the file that an upload became.
pub fn output_files(object: Json<'_>) -> Vec<String> {
    let [output, errors, file] = object.pick(["output_file_id", "error_file_id", "file"]);
    [output, errors, file.get("id")].into_iter().filter_map(Json::text).map(String::from).collect()
}

/// Returns the files that top-level fields such as `input_file_id`, `file_ids` and `training_file` name.
pub fn input_files(body: &[u8]) -> Result<Vec<String>, String> {
    let request = Json::parse(body).map_err(|error| format!("the body is not a valid request: {error}"))?;
    if reads_stored_calls(request) {
        return Err(
            "an eval may not read stored completions or responses, which hold other keys' calls too".into()
        );
    }
    let names_files = |name: &str| ["_file", "file_id", "file_ids"].iter().any(|end| name.ends_with(end));
    let fields = request
        .fields()
        .filter(|(name, _)| name.text().is_some_and(|name| names_files(&name.to_lowercase())));
    let ids = fields.flat_map(|(_, value)| value.items().chain([value])).filter_map(Json::text);
    let ids: Vec<_> = ids.map(String::from).take(MAX_FILES + 1).collect();
    if ids.len() > MAX_FILES { Err(format!("a request may name {MAX_FILES} files")) } else { Ok(ids) }
}

/// Looks at every copy of a repeated field, since the provider may obey any.
fn reads_stored_calls(request: Json<'_>) -> bool {
    let path = ["data_source", "source", "type"];
    let kinds = path.into_iter().fold(vec![request], |parents, wanted| {
        let fields = parents.into_iter().flat_map(Json::fields);
        fields.filter(|(name, _)| name.is(wanted)).map(|(_, value)| value).collect()
    });
    kinds.iter().any(|kind| kind.is("stored_completions") || kind.is("responses"))
}
