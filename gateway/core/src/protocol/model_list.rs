//! The list of models, in each API's shape.

use crate::json::{self, Json};
use crate::provider::Api;

/// A model's name, and the JSON that describes it.
pub type ListedModel = (String, String);

/// The entries of a provider's list, for a client of `api`.
pub fn read(api: Api, list: &[u8]) -> impl Iterator<Item = ListedModel> {
    Json::parse(list).unwrap_or(Json::NULL).get("data").items().filter_map(move |entry| {
        let name = entry.get("id").text()?.into_owned();
        let is_in_clients_shape = entry.get("type").is("model") == (api == Api::Anthropic);
        let json = if is_in_clients_shape { entry.source().to_owned() } else { describe(api, &name) };
        Some((name, json))
    })
}

pub fn describe(api: Api, name: &str) -> String {
    let id = json::quote(name);
    match api {
        Api::OpenAi => format!(r#"{{"id":{id},"object":"model","created":0,"owned_by":"orkas"}}"#),
        Api::Anthropic => {
            format!(
                r#"{{"id":{id},"type":"model","display_name":{id},"created_at":"1970-01-01T00:00:00Z","lifecycle":"active"}}"#
            )
        }
    }
}

pub fn write(api: Api, entries: &[ListedModel]) -> String {
    let data = entries.iter().map(|(_, entry)| entry.as_str()).collect::<Vec<_>>().join(",");
    let [first, last] = [entries.first(), entries.last()]
        .map(|entry| entry.map_or("null".to_owned(), |(name, _)| json::quote(name)));
    match api {
        Api::OpenAi => format!(r#"{{"object":"list","data":[{data}]}}"#),
        Api::Anthropic => {
            format!(r#"{{"data":[{data}],"has_more":false,"first_id":{first},"last_id":{last}}}"#)
        }
    }
}
