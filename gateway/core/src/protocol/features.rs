//! Reads what a request asks for that is billed apart from its text. The APIs spell these alike.

use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::conversation::Conversation;
use super::counts::CountCache;
use super::unforeseen::UnforeseenInput;
use super::{is_model_name, service_tier};
use crate::catalogue::ServiceTier;
use crate::json::{Document, Json};
use crate::pricing::{Features, InnerRole};

/// Each is looked up in the catalogue for every target.
const MAX_TOOLS_AND_MODELS: usize = 64;
/// The dearest model that Anthropic's default routing falls back to.
const DEFAULT_FALLBACK: &str = "claude-opus-5";
const DEFAULT_IMAGE_MODEL: &str = "gpt-image-1";

/// The tools that the client runs, or that cost only their tokens. Any other needs a price.
#[rustfmt::skip]
const FREE_TOOLS: &[&str] = &[
    "function", "custom", "namespace", "apply_patch", "local_shell", "bash", "text_editor", "memory", "computer",
    "computer_use_preview", "computer_toolset", "browser_toolset", "mcp", "mcp_toolset", "web_fetch", "tool_search",
    "tool_search_tool_regex", "tool_search_tool_bm25", "programmatic_tool_calling", "clock", "wait",
];

/// What one message holds that bears on the price. It is read once, when the message is first counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageFeatures {
    images: u16,
    has_audio: bool,
    declares_tools: bool,
    /// Whether the provider adds input for it, such as a file that it names.
    pub(super) has_unforeseen: bool,
}

impl MessageFeatures {
    pub fn of(message: Json<'_>) -> Self {
        let [content, output, audio, tools] = message.pick(["content", "output", "audio", "tools"]);
        let has_unforeseen = !UnforeseenInput::in_message(message).is_empty();
        let mut found = Self {
            images: 0,
            has_audio: audio.is_object(),
            declares_tools: tools.is_array(),
            has_unforeseen,
        };
        for part in content.items().chain(output.items()) {
            let [kind, inner] = part.pick(["type", "content"]);
            for kind in inner.items().map(|part| part.get("type")).chain([kind]) {
                let kind = kind.text().unwrap_or_default();
                found.has_audio |= kind.contains("audio");
                found.images = found.images.saturating_add(kind.contains("image").into());
            }
        }
        found
    }
}

/// Returns `None` for a request that has only text.
pub fn read(
    document: &Document,
    conversation: &Conversation<'_>,
    counts: &CountCache,
) -> Result<Option<Features>, String> {
    let mut features =
        counts.tool_features(document, read_tools).map(Arc::unwrap_or_clone).unwrap_or_default();
    for (index, outline) in conversation.outlines().iter().enumerate() {
        features.images += u64::from(outline.features.images);
        features.surcharges.audio_input |= outline.features.has_audio;
        if outline.features.declares_tools {
            add_tools(&mut features, conversation.message(index).get("tools"));
        }
    }
    add_options(&mut features, document);
    if features.tools.len() + features.models.len() > MAX_TOOLS_AND_MODELS {
        return Err(format!("the request names more than {MAX_TOOLS_AND_MODELS} hosted tools and models"));
    }
    let mut names = features.models.iter().map(|it| &it.name).chain(features.tools.iter().map(|it| &it.name));
    if names.any(|name| !name.is_empty() && !is_model_name(name)) {
        return Err(
            "a tool's type, or a model that a tool or a fallback names, is not a valid name".to_owned()
        );
    }
    Ok((features != *Features::NONE).then_some(features))
}

fn read_tools(tools: Json<'_>) -> Option<Arc<Features>> {
    let mut features = Features::default();
    add_tools(&mut features, tools);
    (features != *Features::NONE).then(|| features.into())
}

fn add_tools(features: &mut Features, tools: Json<'_>) {
    for tool in tools.items() {
        if features.tools.len() + features.models.len() <= MAX_TOOLS_AND_MODELS {
            add_tool(features, tool);
        }
    }
}

fn add_tool(features: &mut Features, tool: Json<'_>) {
    #[rustfmt::skip]
    let [kind, name, function, model, max_uses, max_tokens, container, environment, svg, parameters] = tool.pick([
        "type", "name", "function", "model", "max_uses", "max_tokens", "container", "environment", "svg", "parameters",
    ]);
    // Gemini names a hosted tool by its only field.
    let untyped = || tool.fields().next().filter(|_| name.is_null() && function.is_null())?.0.text();
    let Some(kind) = kind.text().or_else(untyped) else { return };
    let kind = kind.split("_20").next().unwrap_or_default();
    let (max_uses, max_output) = (max_uses.as_u64(), max_tokens.as_u64().map(Tokens));
    let gigabytes = |holder: Json<'_>| holder.get("memory_limit").text()?.strip_suffix('g')?.parse().ok();
    match kind {
        _ if FREE_TOOLS.contains(&kind) => return,
        "advisor" => {
            let role = InnerRole::Advisor { max_uses };
            return features.add_model(
                &model.text().unwrap_or_default(),
                role,
                max_output,
                ServiceTier::Standard,
            );
        }
        "shell" if environment.is_null() || environment.get("type").is("local") => {}
        // All of a call's code runs in one container.
        "code_interpreter" | "code_execution" | "shell" => {
            let units = gigabytes(container).or_else(|| gigabytes(environment));
            features.add_tool(kind, Some(1), units.unwrap_or(1).max(1));
        }
        _ => features.add_tool(kind, max_uses, 1),
    }
    let model = model.text().or((kind == "image_generation").then_some(DEFAULT_IMAGE_MODEL.into()));
    for name in [model, svg.get("model").text(), parameters.get("model").text()].into_iter().flatten() {
        features.add_model(&name, InnerRole::Tool, None, ServiceTier::Standard);
    }
}

fn add_options(features: &mut Features, document: &Document) {
    features.surcharges.audio_output = document.get("modalities").items().any(|it| it.is("audio"));
    features.surcharges.long_cache = document.get("prompt_cache_options").get("ttl").is("12h");
    features.has_stored_prompt = document.get("prompt").is_object();
    if !features.tools.is_empty() {
        let max_calls = document.get("max_tool_calls").as_u64();
        features.tools.iter_mut().for_each(|tool| tool.max_uses = tool.max_uses.or(max_calls));
    }
    // These are the chat API's ways to search: OpenAI's, Alibaba's and OpenRouter's.
    let has_web_plugin = || document.get("plugins").items().any(|plugin| plugin.get("id").is("web"));
    if document.get("web_search_options").is_object()
        || document.get("enable_search").is_true()
        || has_web_plugin()
    {
        features.add_tool("web_search", Some(1), 1);
    }

    let fallbacks = document.get("fallbacks");
    let tier =
        |own: Json<'_>| service_tier(own.present().unwrap_or(document.get("speed"))).unwrap_or_default();
    if fallbacks.is_string() {
        features.add_model(DEFAULT_FALLBACK, InnerRole::AnyFallback, None, tier(Json::NULL));
    }
    // OpenRouter lists its fallbacks in `models`.
    for fallback in fallbacks.items().chain(document.get("models").items()).take(MAX_TOOLS_AND_MODELS + 1) {
        let [model, max_tokens, speed] = fallback.pick(["model", "max_tokens", "speed"]);
        let name = fallback.text().or(model.text()).unwrap_or_default();
        features.add_model(&name, InnerRole::Fallback, max_tokens.as_u64().map(Tokens), tier(speed));
    }
}
