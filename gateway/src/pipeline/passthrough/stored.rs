//! Files, batches and whatever else a provider keeps. Keys that share its account do not see each other's.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Response, header};

use super::endpoint::{MESSAGE_BATCHES, STORED_CHATS, Stored};
use super::{Passed, PassthroughCall, Payload, form, whole};
use crate::origins::Origin;
use crate::overload::Upload;
use crate::pipeline::ActiveCall;
use crate::pipeline::ownership::keeper;
use crate::upstream::Outgoing;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::json::{self, Json, Spliced};
use orkas_gateway_core::protocol::object::{Kind, Name};
use orkas_gateway_core::provider::{Api, Credential, Target};

/// How far a list is followed past pages that hold nothing of the caller's.
const MAX_PAGES: usize = 50;
const MAX_REFERENCES: usize = 2000;

impl PassthroughCall<'_> {
    pub(super) async fn reach_stored(
        &mut self,
        stored: Stored<'_>,
        path: &str,
        body: Upload,
        active: &mut ActiveCall,
    ) -> Result<Passed, GatewayError> {
        if stored.starts_job {
            self.refuse_if_models_are_limited("the gateway cannot see which models this job would run")?;
        }
        let id = stored.below.first().map(|id| (*id).to_owned());
        let completion =
            id.as_deref().filter(|_| stored.collection == STORED_CHATS && self.caller.guest == 0);
        if let Some(id) = completion
            && let Some(origin) = self.completion(id).await?
        {
            let (target, timeouts) = keeper(self.config, Some(&origin))?;
            return self.send(&target, path, Outgoing::Arriving(body), timeouts, active).await;
        }
        let target = self.default_target()?;
        if self.caller.guest != 0 || matches!(target.provider.credential, Credential::Clients) {
            return self.send(&target, path, Outgoing::Arriving(body), Timeouts::default(), active).await;
        }

        // Their records expire, so one that is on nobody's may still be another key's.
        if let Some(id) = completion {
            return Err(no_object(id));
        }
        self.refuse_anothers(id.as_slice()).await?;
        let is_post = self.head.method == Method::POST;
        if id.is_none() && self.head.method == Method::GET {
            return self.list_own(&target, stored.collection, path, active).await;
        }
        let body = if is_post
            && stored.collection != MESSAGE_BATCHES
            && form::parameters(&self.head.headers).is_none()
        {
            let body = body.whole().await?;
            self.refuse_reach_into_others(&body).await?;
            Spliced::from(body).into()
        } else {
            Outgoing::Arriving(body)
        };

        let passed = self.send(&target, path, body, Timeouts::default(), active).await?;
        let is_json = passed
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        let describes_object = matches!(stored.below[..], [] | [_] | [_, "complete" | "cancel" | "remix"]);
        if !(passed.status().is_success() && is_json && describes_object) {
            return Ok(passed);
        }
        let reply = whole(passed).await?;
        let object = Json::parse(reply.body()).unwrap_or(Json::NULL);
        let is_new = is_post && matches!(stored.below[..], [] | [_, "remix"]);
        if is_new {
            self.claim([object.get("id")]).await;
        }
        // Or the first to look at an object from before the gateway would take its files.
        if is_new || self.is_own(id.as_deref().unwrap_or_default()).await == Ok(true) {
            self.claim(files_made(object)).await;
        }
        Ok(reply.map(Payload::Whole))
    }

    async fn completion(&self, id: &str) -> Result<Option<Arc<Origin>>, GatewayError> {
        let name = Name { kind: Kind::Completion, id: id.to_owned() };
        Ok(self.gateway.origins.find(&self.caller.key, &name).await?)
    }

    async fn is_own(&self, id: &str) -> Result<bool, GatewayError> {
        Ok(self.gateway.objects.owner(id).await?.is_some_and(|owner| owner == self.caller.key.name))
    }

    async fn refuse_anothers(&self, ids: &[String]) -> Result<(), GatewayError> {
        for id in ids {
            if self.gateway.objects.owner(id).await?.is_some_and(|owner| owner != self.caller.key.name) {
                return Err(no_object(id));
            }
        }
        Ok(())
    }

    async fn refuse_reach_into_others(&self, body: &[u8]) -> Result<(), GatewayError> {
        if body.is_empty() {
            return Ok(());
        }
        let request = Json::parse(body).map_err(|malformed| {
            ErrorKind::InvalidRequest.error(format!("the body is not a valid request: {malformed}"))
        })?;
        if reads_the_accounts_calls(request) {
            let message =
                "an eval may not read stored completions or responses, which hold other keys' calls too";
            return Err(ErrorKind::InvalidRequest.error(message));
        }
        self.refuse_anothers(&files_named(request)?).await
    }

    async fn claim<const N: usize>(&self, ids: [Json<'_>; N]) {
        for id in ids {
            if let Some(id) = id.text() {
                self.gateway.objects.claim(&id, &self.caller.key.name).await;
            }
        }
    }

    /// The SDKs stop at an empty page, so the next one that is not empty stands in for it.
    async fn list_own(
        &mut self,
        target: &Target,
        collection: &str,
        path: &str,
        active: &mut ActiveCall,
    ) -> Result<Passed, GatewayError> {
        for _ in 0..MAX_PAGES {
            let passed =
                self.send(target, path, Spliced::default().into(), Timeouts::default(), active).await?;
            if !passed.status().is_success() {
                return Ok(passed);
            }
            let (head, body) = whole(passed).await?.into_parts();
            let page = Json::parse(&body).ok().filter(|page| page.is_object());
            let page = page
                .ok_or_else(|| ErrorKind::UpstreamFailed.error("the provider's list is not a JSON object"))?;
            let (all, mut own): (Vec<_>, _) = (page.get("data").items().collect(), Vec::new());
            for object in &all {
                let id = object.get("id").text().unwrap_or_default();
                let is_own = if collection == STORED_CHATS {
                    // Some servers let a client choose the id, so it counts only where it was made.
                    self.completion(&id).await?.is_some_and(|origin| origin.deployment == target.provider.id)
                } else {
                    self.is_own(&id).await?
                };
                if is_own {
                    self.claim(files_made(*object)).await;
                    own.push(*object);
                }
            }
            match all.last().and_then(|last| last.get("id").text()) {
                Some(last) if own.is_empty() && page.get("has_more").is_true() => self.turn_page(&last)?,
                _ => return Ok(Response::from_parts(head, Payload::Whole(narrowed(page, &own)))),
            }
        }
        Err(ErrorKind::InvalidRequest
            .error(format!("{MAX_PAGES} pages of this list hold nothing of this key's; raise `limit`")))
    }

    fn turn_page(&mut self, last: &str) -> Result<(), GatewayError> {
        let cursor = if self.api == Api::Anthropic { "after_id" } else { "after" };
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query =
            query.extend_pairs(pairs.filter(|(name, _)| name != cursor)).append_pair(cursor, last).finish();
        self.head.uri = format!("/?{query}")
            .parse()
            .map_err(|_| ErrorKind::InvalidRequest.error("the URL is too long"))?;
        Ok(())
    }
}

fn no_object(id: &str) -> GatewayError {
    ErrorKind::NoObject.error(format!("this key has no object {id:?}"))
}

/// `page` with only these objects, and no cursor that names another.
fn narrowed(page: Json<'_>, own: &[Json<'_>]) -> Bytes {
    let id = |object: Option<&Json<'_>>| {
        object.and_then(|it| it.get("id").text()).map_or("null".to_owned(), |id| json::quote(&id))
    };
    let field = |(name, value): (Json<'_>, Json<'_>)| {
        let value = match name.text().as_deref() {
            Some("data") => format!("[{}]", own.iter().map(|it| it.source()).collect::<Vec<_>>().join(",")),
            Some("first_id") => id(own.first()),
            Some("last_id") => id(own.last()),
            _ => value.source().to_owned(),
        };
        format!("{}:{value}", name.source())
    };
    format!("{{{}}}", page.fields().map(field).collect::<Vec<_>>().join(",")).into()
}

/// What top-level fields such as `input_file_id`, `file_ids` and `training_file` name.
fn files_named(request: Json<'_>) -> Result<Vec<String>, GatewayError> {
    let names_files = |name: &str| ["_file", "file_id", "file_ids"].iter().any(|end| name.ends_with(end));
    let fields = request
        .fields()
        .filter(|(name, _)| name.text().is_some_and(|name| names_files(&name.to_lowercase())));
    let ids = fields.flat_map(|(_, value)| value.items().chain([value])).filter_map(Json::text);
    let ids: Vec<_> = ids.map(String::from).take(MAX_REFERENCES + 1).collect();
    if ids.len() > MAX_REFERENCES {
        return Err(ErrorKind::InvalidRequest.error(format!("a request may name {MAX_REFERENCES} files")));
    }
    Ok(ids)
}

/// Looks at every copy of a repeated field, since the provider may obey any.
fn reads_the_accounts_calls(request: Json<'_>) -> bool {
    let path = ["data_source", "source", "type"];
    let kinds = path.into_iter().fold(vec![request], |parents, wanted| {
        let fields = parents.into_iter().flat_map(Json::fields);
        fields.filter(|(name, _)| name.is(wanted)).map(|(_, value)| value).collect()
    });
    kinds.iter().any(|kind| kind.is("stored_completions") || kind.is("responses"))
}

/// A batch's results, and the file that an upload became.
fn files_made(object: Json<'_>) -> [Json<'_>; 3] {
    let [output, errors, file] = object.pick(["output_file_id", "error_file_id", "file"]);
    [output, errors, file.get("id")]
}
