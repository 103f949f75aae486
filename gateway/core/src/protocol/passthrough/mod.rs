//! The formats of the endpoints that are passed on without metering: their paths, forms, lists and batches.

pub mod batch;
mod endpoint;
pub mod form;
pub mod list;
mod stored;

use std::ops::Range;

use bytes::Bytes;
pub use endpoint::{
    Endpoint, MESSAGE_BATCHES, STORED_CHATS, conversation_item, is_id, stored_image_edit,
    stored_response_subject,
};
pub use stored::{NewObjects, ReplyKind, StoredEndpoint, UploadKind};

use super::{is_model_name, read_model};
use crate::json::{self, Document, Patch, Spliced};
use crate::provider::Target;

pub enum RequestBody {
    Json(Document),
    Form { bytes: Bytes, model: Option<Range<usize>> },
}

impl RequestBody {
    pub fn model(&self) -> Result<Option<String>, String> {
        match self {
            Self::Json(document) => {
                let is_given =
                    document.is_repeated("model") || document.in_other_case(["model"].into_iter()).is_some();
                (is_given || !document.get("model").is_null()).then(|| read_model(document, &[])).transpose()
            }
            Self::Form { bytes, model } => {
                let name = |span| str::from_utf8(&bytes[span]).ok().filter(|name| is_model_name(name));
                let read = |span| Ok(name(span).ok_or("`model` is not a model's name")?.to_owned());
                model.clone().map(read).transpose()
            }
        }
    }

    pub fn for_target(&self, target: &Target) -> Spliced {
        match (self, &target.model) {
            (Self::Json(document), Some(name)) => {
                let mut patch = Patch::of(document);
                patch.set("model", json::quote(name));
                patch.apply()
            }
            (Self::Json(document), None) => document.bytes().clone().into(),
            (Self::Form { bytes, model: Some(span) }, Some(name)) => {
                let mut body = Spliced::default();
                body.share(bytes, 0..span.start);
                body.write(name.as_bytes());
                body.share(bytes, span.end..bytes.len());
                body
            }
            (Self::Form { bytes, .. }, _) => bytes.clone().into(),
        }
    }
}
