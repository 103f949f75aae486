//! OpenAI's embeddings.

use orkas_shared::tokens::Tokens;

use super::counts::CountCache;
use super::history::HistoryFormat;
use super::output_limit::OutputCap;
use super::reply::{EventSink, ReplyDecoder, ReplyEvent, Verdict};
use super::{Protocol, RequestParams, embedding_input, openai, read_model};
use crate::catalogue::{Counting, ServiceTier};
use crate::error::GatewayError;
use crate::json::{Document, Json, Patch};
use crate::provider::Provider;

pub struct Embeddings;

impl Protocol for Embeddings {
    fn name(&self) -> &'static str {
        "embeddings"
    }

    fn path(&self) -> &'static str {
        "/embeddings"
    }

    fn lists(&self) -> &'static [&'static str] {
        &[]
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        let model = read_model(document, &["input"])?;
        document.get("input").present().ok_or("`input` is missing")?;
        Ok(RequestParams {
            model,
            stream: false,
            output_limit: None,
            min_output: Tokens::ZERO,
            answers: 0,
            service_tier: ServiceTier::Standard,
        })
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        None
    }

    fn frame(&self, document: &Document, counting: Counting, _: &CountCache) -> Tokens {
        embedding_input::count(document.get("input"), counting)
    }

    fn prepare(&self, _: &mut Patch<'_>, _: &Provider, _: OutputCap) {}

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::new(Self)
    }

    fn error(&self, error: &GatewayError) -> String {
        openai::error(error)
    }
}

impl ReplyDecoder for Embeddings {
    fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict {
        let Ok(reply) = Json::parse(data) else { return Verdict::Unreadable };
        let [error, report] = reply.pick(["error", "usage"]);
        openai::usage(report).into_iter().for_each(|usage| out.emit(ReplyEvent::Usage(usage)));
        if error.is_null() { Verdict::Last } else { out.error(reply) }
    }
}
