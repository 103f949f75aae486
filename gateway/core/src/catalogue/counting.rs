//! How a model's requests are counted. This goes by family, so it also serves models yet to be listed.

use orkas_shared::tokens::{Encoding, Tokens};

/// The surplus of the tokenizer that came with Claude Opus 4.7.
const NEWER_CLAUDE: u8 = 50;

/// All that a count depends on besides the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counting {
    pub encoding: Encoding,
    /// Whether `encoding` is the model's own tokenizer, and not a stand-in.
    pub exact: bool,
    pub tools: ToolPrompt,
    /// How many more tokens the model's tokenizer makes than its stand-in, in percent.
    pub surplus: u8,
    /// Whether its thinking is refused once anything before it has changed.
    pub binds_thinking: bool,
}

impl Counting {
    pub fn count(self, text: &str) -> Tokens {
        self.scaled(self.encoding.count(text))
    }

    /// The size to which Claude shrinks a larger image. It grew in the models that brought the newer tokenizer.
    pub fn largest_image(self) -> Tokens {
        Tokens(if self.surplus == NEWER_CLAUDE { 4784 } else { 1600 })
    }

    /// A count that was made with `encoding`, in the model's own tokens.
    pub fn scaled(self, tokens: Tokens) -> Tokens {
        tokens + (tokens * self.surplus.into() + Tokens(50)) / 100
    }
}

/// How tool definitions are shown to the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ToolPrompt {
    #[default]
    Json,
    /// As JSON, after this many tokens of instructions.
    JsonAfter(u16),
    Types,
    TypesAndInstructions,
}

const fn openai(encoding: Encoding, tools: ToolPrompt) -> Counting {
    Counting { encoding, exact: true, tools, surplus: 0, binds_thinking: false }
}

const fn claude(surplus: u8, tool_instructions: u16, binds_thinking: bool) -> Counting {
    let tools = ToolPrompt::JsonAfter(tool_instructions);
    Counting { encoding: Encoding::O200k, exact: false, tools, surplus, binds_thinking }
}

/// The first family with a stem that the name has wins.
pub(super) const FAMILIES: [(&[&str], Counting); 8] = [
    (&["gpt-5", "gpt-6", "chat-latest"], openai(Encoding::O200k, ToolPrompt::TypesAndInstructions)),
    (
        &["gpt-4o", "gpt-4.1", "gpt-4.5", "chatgpt-4o", "gpt-audio", "gpt-oss", "o1", "o3", "o4"],
        openai(Encoding::O200k, ToolPrompt::Types),
    ),
    (
        &["gpt-4", "gpt-3.5", "gpt-35", "text-embedding-3", "text-embedding-ada"],
        openai(Encoding::Cl100k, ToolPrompt::Types),
    ),
    (&["claude-2", "claude-3"], claude(15, 290, false)),
    (&["claude-opus-4-7", "claude-opus-4-8"], claude(NEWER_CLAUDE, 290, false)),
    (&["claude-haiku-4", "claude-sonnet-4", "claude-opus-4"], claude(15, 495, false)),
    (
        &["claude-fable-5", "claude-mythos-5", "claude-opus-5", "claude-sonnet-5"],
        claude(NEWER_CLAUDE, 400, false),
    ),
    (&["claude"], claude(NEWER_CLAUDE, 400, true)),
];

/// An index into [`FAMILIES`].
pub(super) fn family(name: &str) -> Option<usize> {
    let has = |stem: &&str| {
        let Some(rest) = name.strip_prefix(stem) else { return false };
        // Claude binds thinking from the first point release of its fifth generation on.
        let is_point_release =
            || rest.len() > 1 && rest[1..].split(['-', '@', ':']).next().is_some_and(|it| it.len() == 1);
        (rest.is_empty() || rest.starts_with(['-', '.', ':', '@']))
            && !(stem.starts_with("claude") && stem.ends_with("-5") && is_point_release())
    };
    FAMILIES.iter().position(|(stems, _)| stems.iter().any(has))
}
