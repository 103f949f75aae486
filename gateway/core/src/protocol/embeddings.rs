//! OpenAI's embeddings.

use orkas_shared::tokens::Tokens;

use super::counts::Counts;
use super::history::HistoryFormat;
use super::meter::{Meter, Verdict};
use super::{Protocol, RequestParams, embedding_input, openai, read_model};
use crate::catalogue::{Counting, ServiceTier};
use crate::error::GatewayError;
use crate::json::{Document, Json, Patch};
use crate::provider::Provider;
use crate::usage::Usage;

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
            answers: 0,
            service_tier: ServiceTier::Standard,
        })
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        None
    }

    fn frame(&self, document: &Document, counting: Counting, _: &Counts) -> Tokens {
        embedding_input::count(document.get("input"), counting)
    }

    fn prepare(&self, _: &mut Patch<'_>, _: &Provider, _: Option<Tokens>) {}

    fn meter(&self, _: &Document, _: Counting) -> Box<dyn Meter> {
        Box::new(EmbeddingsMeter(None))
    }

    fn error(&self, refusal: &GatewayError) -> String {
        openai::error(refusal)
    }
}

struct EmbeddingsMeter(Option<Usage>);

impl Meter for EmbeddingsMeter {
    fn read(&mut self, data: &[u8]) -> Verdict {
        let Ok([error, usage]) = Json::parse(data).map(|reply| reply.pick(["error", "usage"])) else {
            return Verdict::Unreadable;
        };
        self.0 = openai::usage(usage);
        if error.is_null() { Verdict::Last } else { Verdict::Error }
    }

    fn is_complete(&self) -> bool {
        false
    }

    fn usage(&self, counted_input: Tokens) -> Usage {
        self.0.unwrap_or(Usage::of_input(counted_input))
    }
}
