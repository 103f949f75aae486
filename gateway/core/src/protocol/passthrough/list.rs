//! One page of a provider's list of objects.

use bytes::Bytes;

use crate::json::{self, Json};
use crate::provider::Api;

pub struct Page<'a> {
    json: Json<'a>,
    /// Each object with its id.
    pub objects: Vec<(String, Json<'a>)>,
}

impl<'a> Page<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (json, [data]) = Json::parse_object(body, ["data"])?;
        Some(Self { json, objects: data.items().map(|object| (id_of(object), object)).collect() })
    }

    /// Returns the query parameter that asks for the next page, if there is one.
    pub fn next_cursor(&self, api: Api) -> Option<(&'static str, String)> {
        if let Some(token) = self.json.get("next_page").text() {
            return Some(("page", token.into_owned()));
        }
        let (last, _) = self.objects.last().filter(|_| self.json.get("has_more").is_true())?;
        Some((if api == Api::Anthropic { "after_id" } else { "after" }, last.clone()))
    }

    /// Writes the page with only the objects in `kept`, and no cursor that names another.
    pub fn with_only(&self, kept: &[Json<'_>]) -> Bytes {
        let id = |object: Option<&Json<'_>>| object.map_or("null".to_owned(), |it| json::quote(&id_of(*it)));
        let field = |(name, value): (Json<'_>, Json<'_>)| {
            let value = match name.text().as_deref() {
                Some("data") => {
                    format!("[{}]", kept.iter().map(|it| it.source()).collect::<Vec<_>>().join(","))
                }
                Some("first_id") => id(kept.first()),
                Some("last_id") => id(kept.last()),
                _ => value.source().to_owned(),
            };
            format!("{}:{value}", name.source())
        };
        format!("{{{}}}", self.json.fields().map(field).collect::<Vec<_>>().join(",")).into()
    }
}

pub fn id_of(object: Json<'_>) -> String {
    object.get("id").text().unwrap_or_default().into_owned()
}
