//! Finds the input that a provider will add to a request, and whose size the request does not show.

use std::ops::AddAssign;

use twox_hash::XxHash3_64;

use crate::json::{Document, Json};

/// Parts nest no deeper than a message, a tool's result, a document and its source.
const MAX_DEPTH: usize = 6;
const LINK_FIELDS: [&str; 6] =
    ["image_url", "file_url", "video_url", "audio_url", "document_url", "file_data"];
/// How the `type` of each tool that the client runs itself starts. The provider runs any other.
#[rustfmt::skip]
const CLIENT_TOOLS: [&str; 9] = [
    "function", "custom", "namespace", "local_shell", "apply_patch", "computer", "bash_", "text_editor_", "memory_",
];
/// The fields with which vendors turn on a search or a remote tool.
#[rustfmt::skip]
const HOSTED_TOOL_FIELDS: [&str; 8] = [
    "web_search_options", "mcp_servers", "container", "plugins", "search_parameters", "search_settings",
    "enable_search", "data_sources",
];
/// A model with one of these in its name searches without being asked.
const SEARCHING_MODELS: [&str; 5] = ["-search", "-research", "sonar", ":online", "compound"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnforeseenInput {
    /// Images by id or URL.
    pub images: u32,
    /// Other files by id or URL.
    pub files: u32,
    /// Identifies the ids and URLs of those images and files.
    pub media: u64,
    /// Whether any of them is a URL, whose content can change.
    pub has_links: bool,
    /// Identifies the hosted tools, or the stored prompt that may bring some. It is 0 if there are none.
    pub tools: u64,
    /// Whether the provider adds messages that it holds.
    pub has_history: bool,
}

impl AddAssign for UnforeseenInput {
    fn add_assign(&mut self, other: Self) {
        self.images = self.images.saturating_add(other.images);
        self.files = self.files.saturating_add(other.files);
        self.media = self.media.wrapping_add(other.media);
        self.has_links |= other.has_links;
        self.tools = self.tools.wrapping_add(other.tools);
        self.has_history |= other.has_history;
    }
}

impl UnforeseenInput {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Reads a message or an item of any API. Their shapes do not overlap.
    pub fn in_message(message: Json<'_>) -> Self {
        let mut found = Self::default();
        let [kind, role, id, audio, tools] = message.pick(["type", "role", "id", "audio", "tools"]);
        found.has_history = kind.is("item_reference") || (kind.is_null() && role.is_null() && id.is_string());
        found.add_media(audio.get("id"), false, false);
        found.add_part(message, false, MAX_DEPTH);
        found += Self::in_tools(tools);
        found
    }

    /// Reads the top-level fields, except for the messages and `tools`.
    pub fn in_fields(request: &Document) -> Self {
        let mut found = Self::default();
        for name in HOSTED_TOOL_FIELDS {
            if !matches!(request.get(name).raw(), b"null" | b"false" | b"[]") {
                found.add_tool(name);
            }
        }
        let [prompt, variables] = request.get("prompt").pick(["id", "variables"]);
        if prompt.has_text() {
            found.add_tool(prompt.spelling());
        }
        variables.fields().for_each(|(_, value)| found.add_part(value, false, MAX_DEPTH));
        found.has_history = super::responses::stored::continues(request)
            || !request.get("thread").get("previous_message_id").is_null();
        found
    }

    pub fn in_tools(tools: Json<'_>) -> Self {
        let mut found = Self::default();
        for tool in tools.items() {
            let [kind, name, function, environment, execution] =
                tool.pick(["type", "name", "function", "environment", "execution"]);
            let is_clients = match kind.text().as_deref() {
                None => !name.is_null() || !function.is_null(),
                Some("shell") => environment.is_null() || environment.get("type").is("local"),
                Some(kind) => {
                    execution.is("client") || CLIENT_TOOLS.iter().any(|start| kind.starts_with(start))
                }
            };
            if !is_clients {
                // The whole definition counts: another server or a larger search is another kind of call.
                found.add_tool(tool.source());
            }
        }
        found
    }

    pub fn of_model(name: &str) -> Self {
        Self { tools: SEARCHING_MODELS.iter().any(|word| name.contains(word)).into(), ..Self::default() }
    }

    fn add_tool(&mut self, identity: &str) {
        self.tools = self.tools.wrapping_add(XxHash3_64::oneshot(identity.as_bytes()));
    }

    fn add_part(&mut self, part: Json<'_>, mut is_image: bool, depth: usize) {
        if depth == 0 {
            return;
        }
        if part.is_array() {
            return part.items().for_each(|item| self.add_part(item, false, depth));
        }
        let kind = part.get("type");
        is_image |= kind.spelling().contains("image") || kind.is("computer_screenshot");
        for (name, value) in part.fields() {
            let name = name.text().unwrap_or_default();
            match &*name {
                "file_id" => self.add_media(value, is_image, false),
                "content" | "output" | "source" | "file" if !value.is_string() => {
                    self.add_part(value, is_image, depth - 1);
                }
                // Search results and citations have a `url` too, which the provider does not fetch.
                name if LINK_FIELDS.contains(&name) || (name == "url" && kind.is("url")) => {
                    let url = if value.is_object() { value.get("url") } else { value };
                    // Base64 has no colon, and a `data:` URL holds its content.
                    let start = &url.raw()[..url.raw().len().min(32)];
                    if start.contains(&b':') && !start.starts_with(b"\"data:") {
                        self.add_media(url, is_image, true);
                    }
                }
                _ => {}
            }
        }
    }

    fn add_media(&mut self, id: Json<'_>, is_image: bool, has_links: bool) {
        if id.has_text() {
            let (images, files, media) = (is_image.into(), (!is_image).into(), XxHash3_64::oneshot(id.raw()));
            *self += Self { images, files, media, has_links, ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json::ItemHints;

    #[test]
    fn media_by_id_or_url_is_found_in_every_api_and_inline_media_is_not() {
        let (url, data) = ("https://example.com/a", "data:image/png;base64,AAAA");
        let source = |kind, source: Value| json!({"type": kind, "source": source});
        for (part, images, files) in [
            (json!({"type": "image_url", "image_url": {"url": url}}), 1, 0),
            (json!({"type": "input_image", "file_id": "f"}), 1, 0),
            (json!({"type": "file", "file": {"file_id": "f"}}), 0, 1),
            (json!({"type": "file", "file": {"file_data": url}}), 0, 1),
            (json!({"type": "input_file", "file_url": url}), 0, 1),
            (json!({"type": "container_upload", "file_id": "f"}), 0, 1),
            (source("document", json!({"type": "url", "url": url})), 0, 1),
            (json!({"type": "tool_result", "content": [source("image", json!({"file_id": "f"}))]}), 1, 0),
            (json!({"type": "input_image", "image_url": data}), 0, 0),
            (json!({"type": "file", "file": {"file_data": "JVBERi0x"}}), 0, 0),
            (
                json!({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": url}]}),
                0,
                0,
            ),
            (json!({"type": "tool_use", "input": {"file_id": "f", "image_url": url}}), 0, 0),
        ] {
            let message = json!({"role": "user", "content": [part]}).to_string();
            let found = UnforeseenInput::in_message(Json::parse(message.as_bytes()).unwrap());
            assert_eq!(
                (found.images, found.files, found.is_empty()),
                (images, files, images + files == 0),
                "{part}"
            );
        }
    }

    #[test]
    fn hosted_tools_and_held_history_are_found_and_a_clients_own_tools_are_not() {
        let tool = |kind| json!({"tools": [{"type": kind}]});
        for (request, has_tools, has_history) in [
            (tool("web_search"), true, false),
            (tool("code_execution_20260120"), true, false),
            (json!({"tools": [{"google_search": {}}]}), true, false),
            (json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}), true, false),
            (json!({"web_search_options": {}}), true, false),
            (json!({"prompt": {"id": "pmpt_1"}}), true, false),
            (json!({"previous_response_id": "resp_1"}), false, true),
            (json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}}), false, true),
            (
                json!({"thread": {"type": "create"}, "mcp_servers": [], "tools": [{"name": "look"}]}),
                false,
                false,
            ),
            (tool("bash_20250124"), false, false),
            (tool("shell"), false, false),
        ] {
            let document =
                Document::parse(request.to_string().into(), &[], Default::default(), &ItemHints::new(1));
            let document = document.unwrap();
            let mut found = UnforeseenInput::in_fields(&document);
            found += UnforeseenInput::in_tools(document.get("tools"));
            assert_eq!((found.tools != 0, found.has_history), (has_tools, has_history), "{request}");
        }
    }
}
