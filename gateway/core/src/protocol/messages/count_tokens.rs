//! A Messages request that asks only to be counted, and so has no `max_tokens`.

use orkas_shared::tokens::Tokens;

use super::{Messages, read_prompt};
use crate::catalogue::Counting;
use crate::error::GatewayError;
use crate::json::{Document, Patch};
use crate::protocol::counts::CountCache;
use crate::protocol::history::HistoryFormat;
use crate::protocol::output_limit::OutputCap;
use crate::protocol::references::places::{IdLayout, MODEL_REQUEST};
use crate::protocol::reply::ReplyDecoder;
use crate::protocol::{Protocol, RequestParams};
use crate::provider::{Api, Provider};

pub struct CountTokens;

impl CountTokens {
    pub fn reply(tokens: Tokens) -> String {
        format!(r#"{{"input_tokens":{tokens}}}"#)
    }
}

impl Protocol for CountTokens {
    fn name(&self) -> &'static str {
        "count_tokens"
    }

    fn api(&self) -> Api {
        Api::Anthropic
    }

    fn path(&self) -> &'static str {
        "/messages/count_tokens"
    }

    fn lists(&self) -> &'static [&'static str] {
        Messages.lists()
    }

    fn id_places(&self) -> &'static IdLayout {
        &MODEL_REQUEST
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        read_prompt(document)
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        Messages.history()
    }

    fn frame(&self, document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
        Messages.frame(document, counting, counts)
    }

    fn prepare(&self, _: &mut Patch<'_>, _: &Provider, _: OutputCap) {}

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Messages.reply_decoder()
    }

    fn error(&self, error: &GatewayError) -> String {
        Messages.error(error)
    }
}
