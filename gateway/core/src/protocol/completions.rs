//! OpenAI's legacy completions, which stream and report usage as chat does.

use orkas_shared::tokens::Tokens;

use super::chat::Chat;
use super::counts::CountCache;
use super::history::HistoryFormat;
use super::meter::Meter;
use super::output_limit::{MIN_ANSWER, OutputCap};
use super::reply::ReplyDecoder;
use super::{Protocol, RequestParams, embedding_input, openai, read_model};
use crate::catalogue::Counting;
use crate::error::GatewayError;
use crate::json::{Document, Json, Patch};
use crate::provider::Provider;

const OBEYED_FIELDS: [&str; 8] =
    ["prompt", "suffix", "stream", "stream_options", "n", "best_of", "max_tokens", "service_tier"];
/// What the API writes when it is given no limit. A budget must not raise that.
const DEFAULT_LIMIT: Tokens = Tokens(16);

pub struct Completions;

impl Protocol for Completions {
    fn name(&self) -> &'static str {
        "completions"
    }

    fn path(&self) -> &'static str {
        "/completions"
    }

    fn lists(&self) -> &'static [&'static str] {
        &[]
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        let model = read_model(document, &OBEYED_FIELDS)?;
        let count = |name: &str| {
            let count = document.get(name).present().map_or(Some(1), Json::as_u64).filter(|n| *n > 0);
            count.ok_or_else(|| format!("`{name}` must be a whole number above 0"))
        };
        // A list of token ids is one prompt.
        let prompts = document.get("prompt").items().filter(|it| it.is_string() || it.is_array()).count();
        Ok(RequestParams {
            model,
            stream: document.get("stream").is_true(),
            output_limit: output_limit(document),
            min_output: MIN_ANSWER,
            answers: count("n")?.max(count("best_of")?).saturating_mul(prompts.max(1) as u64),
            service_tier: super::service_tier(document.get("service_tier")).unwrap_or_default(),
        })
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        None
    }

    fn frame(&self, document: &Document, counting: Counting, _: &CountCache) -> Tokens {
        ["prompt", "suffix"]
            .into_iter()
            .map(|name| embedding_input::count(document.get(name), counting))
            .sum()
    }

    fn prepare(&self, patch: &mut Patch<'_>, provider: &Provider, cap: OutputCap) {
        Chat.prepare(patch, provider, OutputCap { tokens: None, ..cap });
        let (document, Some(cap)) = (patch.document(), cap.tokens) else { return };
        if document.get("max_tokens").is_null() {
            patch.set("max_tokens", cap.min(DEFAULT_LIMIT).to_string());
        } else if output_limit(document).is_none_or(|limit| limit > cap) {
            patch.set("max_tokens", cap.to_string());
        }
    }

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Chat.reply_decoder()
    }

    fn meter(&self, document: &Document, counting: Counting) -> Meter {
        Chat.meter(document, counting)
    }

    fn error(&self, error: &GatewayError) -> String {
        openai::error(error)
    }
}

fn output_limit(document: &Document) -> Option<Tokens> {
    document.get("max_tokens").as_u64().filter(|limit| *limit > 0).map(Tokens)
}
