//! Each vendor's defaults, so that a provider takes one line.

use schemars::JsonSchema;
use serde::Deserialize;

use orkas_gateway_core::provider::OutputLimitField;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    OpenAi,
    Anthropic,
    Azure,
    Ollama,
    Vllm,
    #[serde(rename = "llama.cpp")]
    LlamaCpp,
    DeepSeek,
    Qwen,
    Groq,
    Mistral,
    OpenRouter,
    Gemini,
}

impl Preset {
    pub fn base_url(self) -> Option<&'static str> {
        Some(match self {
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com/v1",
            Self::Azure => return None,
            Self::Ollama => "http://127.0.0.1:11434/v1",
            Self::Vllm => "http://127.0.0.1:8000/v1",
            Self::LlamaCpp => "http://127.0.0.1:8080/v1",
            Self::DeepSeek => "https://api.deepseek.com/v1",
            Self::Qwen => "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            Self::Groq => "https://api.groq.com/openai/v1",
            Self::Mistral => "https://api.mistral.ai/v1",
            Self::OpenRouter => "https://openrouter.ai/api/v1",
            Self::Gemini => "https://generativelanguage.googleapis.com/v1beta/openai",
        })
    }

    pub fn output_limit_field(self) -> OutputLimitField {
        match self {
            Self::OpenAi | Self::Azure | Self::Vllm | Self::Groq | Self::Gemini => {
                OutputLimitField::MaxCompletionTokens
            }
            _ => OutputLimitField::MaxTokens,
        }
    }

    /// Mistral refuses fields that it does not know, and reports a stream's usage unasked.
    pub fn stream_usage(self) -> bool {
        self != Self::Mistral
    }

    /// Where the catalogue lists the models that it hosts for other makers, at its own prices.
    pub fn catalogue_prefix(self) -> Option<&'static str> {
        match self {
            Self::Qwen => Some("dashscope"),
            Self::Groq => Some("groq"),
            Self::Mistral => Some("mistral"),
            _ => None,
        }
    }
}
