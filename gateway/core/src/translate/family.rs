//! Which reasoning and sampling settings a model takes. Both vendors refuse the ones that it does not.

type Version = (u8, u8);

/// The first two short numbers in a name: `claude-opus-4-5-20251101`, `claude-3-7-sonnet`, `gpt-5.4`.
fn version(name: &str) -> Option<Version> {
    let mut parts =
        name.split(['-', '.', '@', ':']).map(|part| part.parse().ok()).skip_while(Option::is_none);
    Some((parts.next()??, parts.next().flatten().unwrap_or(0)))
}

/// A Claude model's generation. Other vendors' models behind the Messages API copy its older settings.
#[derive(Clone, Copy)]
pub struct Claude(Version);

impl Claude {
    pub fn of(model: &str) -> Self {
        Self(model.split_once("claude").map_or((4, 0), |(_, rest)| version(rest).unwrap_or((5, 0))))
    }

    pub fn can_think(self) -> bool {
        self.0 >= (3, 7)
    }

    /// Whether it takes an effort in place of a budget of tokens.
    pub fn is_adaptive(self) -> bool {
        self.0 >= (4, 6)
    }

    pub fn takes_xhigh(self) -> bool {
        self.0 >= (4, 7)
    }

    pub fn takes_sampling(self) -> bool {
        self.0 < (4, 7)
    }

    pub fn thinks_unasked(self) -> bool {
        self.0 >= (5, 0)
    }
}

/// A model behind the chat API.
pub struct ChatModel {
    pub takes_effort: bool,
    pub must_not_reason: bool,
    pub takes_sampling: bool,
    /// It refuses a history in which a step's first tool call has no thought signature.
    pub signs_calls: bool,
}

impl ChatModel {
    pub fn of(model: &str, has_tools: bool) -> Self {
        let name = model.rsplit('/').next().unwrap_or(model);
        let since = |family, first: Version| name.strip_prefix(family).and_then(version) >= Some(first);
        // An alias such as `gemini-flash-latest` has no version, and stands for a recent model.
        let is_gemini_since = |first| {
            name.strip_prefix("gemini-").is_some_and(|rest| version(rest).is_none_or(|it| it >= first))
        };
        let is_open = name.starts_with("gpt-oss");
        let is_gpt_5 =
            since("gpt-", (5, 0)) && !is_open && !name.starts_with("gpt-35") && !name.contains("chat");
        let reasons = is_gpt_5 || ["o1", "o3", "o4"].contains(&name.split('-').next().unwrap_or(name));
        // From GPT-5.4 on, OpenAI lets a model reason while it has tools only in its Responses API.
        let refuses_both = is_gpt_5 && has_tools && since("gpt-", (5, 4));
        Self {
            takes_effort: (reasons && !refuses_both) || is_open || is_gemini_since((2, 5)),
            must_not_reason: refuses_both,
            takes_sampling: !reasons,
            signs_calls: is_gemini_since((3, 0)),
        }
    }
}
