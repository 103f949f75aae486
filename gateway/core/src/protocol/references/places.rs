//! Where the APIs let the id of a provider's object stand, as their references and official SDKs give it.
//!
//! Only the fields that are listed here are entered. So text, schemas, metadata, and the arguments and results
//! of a client's own tools are never read, whatever their fields are called.

use super::ReferenceKind::{BatchInput, BatchOutput, History, ImageRequest, Mention, Object, Reply};
use super::{ReferenceKind, is_same_name};
use crate::json::Json;
use crate::protocol::object::ObjectKind::{Conversation, Item, Response, Thread};
use crate::protocol::responses::stored;
use Place::{EvalSource, Id, IdIf, IdOrWithin, Model, Skill, Within, WithinTyped};

/// What a field holds. A list in its place holds any number of the same.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Id(ReferenceKind),
    /// An id, if the object that has the field passes this test.
    IdIf(ReferenceKind, fn(Json<'_>) -> bool),
    IdOrWithin(ReferenceKind, &'static IdLayout),
    Within(&'static IdLayout),
    /// A content block. An object with no `type` is a tool's own data.
    WithinTyped(&'static IdLayout),
    Model,
    Skill,
    /// The kind of data that an eval reads.
    EvalSource,
}

/// The fields of a JSON object that hold ids or lead to some. The name `*` stands for any field.
pub struct IdLayout {
    fields: &'static [(&'static str, Place)],
    /// A shape whose fields this one has too.
    base: Option<&'static IdLayout>,
}

impl IdLayout {
    const fn new(fields: &'static [(&'static str, Place)]) -> Self {
        Self { fields, base: None }
    }

    pub(super) fn place(&self, name: &[u8]) -> Option<Place> {
        let initial = name.iter().find(|byte| **byte != b'_').map(u8::to_ascii_lowercase);
        let is_named = |known: &str| known.bytes().next() == initial && is_same_name(name, known);
        let own = self.fields.iter().find(|(known, _)| *known == "*" || is_named(known));
        own.map(|(_, place)| *place).or_else(|| self.base?.place(name))
    }
}

/// A chat completion, or any other call that names no history.
pub static CHAT_REQUEST: IdLayout = IdLayout::new(&[
    ("model", Model),
    ("models", Model),
    ("messages", Within(&MESSAGE)),
    ("tools", Within(&TOOL)),
    ("container", IdOrWithin(Object, &CONTAINER)),
    ("audio", Within(&IdLayout::new(&[("voice", Within(&ID))]))),
    ("moderation", Within(&MODEL)),
]);

/// A call of any model, directly or in a batch.
pub static MODEL_REQUEST: IdLayout = IdLayout {
    base: Some(&CHAT_REQUEST),
    fields: &[
        // Responses
        ("input", Within(&ITEM)),
        ("instructions", Within(&ITEM)),
        ("previous_response_id", Id(History(Response))),
        ("conversation", IdOrWithin(History(Conversation), &CONVERSATION)),
        ("prompt", Within(&PROMPT)),
        ("prompt_cache_options", Within(&IdLayout::new(&[("comparison_response_id", Id(Reply))]))),
        // Messages
        ("system", Within(&BLOCK)),
        ("thread", Within(&THREAD)),
        ("diagnostics", Within(&IdLayout::new(&[("previous_message_id", Id(Reply))]))),
        ("fallbacks", IdOrWithin(ReferenceKind::Model, &MODEL)),
        // Audio, images and videos
        ("file_id", Id(Object)),
        ("voice", Within(&ID)),
        ("image", Within(&BLOCK)),
        ("images", Within(&BLOCK)),
        ("mask", Within(&BLOCK)),
        ("svg", Within(&MODEL)),
        ("previous_request_id", Id(ImageRequest)),
        ("input_reference", Within(&BLOCK)),
        ("video", IdOrWithin(Object, &ID)),
        ("characters", Within(&ID)),
    ],
};

/// The body, form or query of a call that makes, changes or reads a stored object.
pub static OBJECT_REQUEST: IdLayout = IdLayout {
    base: Some(&MODEL_REQUEST),
    fields: &[
        ("file_ids", Id(Object)),
        ("files", Within(&BLOCK)),
        ("part_ids", Id(Object)),
        ("skills", Within(&SKILL)),
        ("items", Within(&ITEM)),
        // Batches
        ("input_file_id", Id(BatchInput)),
        ("requests", Within(&IdLayout::new(&[("params", Within(&MODEL_REQUEST))]))),
        // Assistants
        ("assistant_id", Id(Object)),
        ("thread_id", Id(Object)),
        ("tool_resources", Within(&TOOL_RESOURCES)),
        ("additional_messages", Within(&MESSAGE)),
        ("content", Within(&BLOCK)),
        ("attachments", Within(&BLOCK)),
        // Fine-tuning and evals
        ("training_file", Id(Object)),
        ("validation_file", Id(Object)),
        ("method", Within(&GRADER)),
        ("testing_criteria", Within(&GRADER)),
        ("data_source", Within(&DATA_SOURCE)),
        // The cursors and filters of lists
        ("after", Id(Mention)),
        ("after_id", Id(Mention)),
        ("before", Id(Mention)),
        ("before_id", Id(Mention)),
        ("ids", Id(Mention)),
        ("run_id", Id(Mention)),
        ("scope_id", Id(Mention)),
    ],
};

/// A line of a batch's input file.
pub static BATCH_LINE: IdLayout = IdLayout::new(&[("body", Within(&MODEL_REQUEST))]);

static ID: IdLayout = IdLayout::new(&[("id", Id(Object)), ("file_id", Id(Object))]);
static MODEL: IdLayout = IdLayout::new(&[("model", Model)]);
static CONVERSATION: IdLayout = IdLayout::new(&[("id", Id(History(Conversation)))]);
static SKILL: IdLayout = IdLayout::new(&[("skill_id", Skill)]);
static CITATION: IdLayout = IdLayout::new(&[("file_id", Id(Mention)), ("container_id", Id(Mention))]);

static PROMPT: IdLayout = IdLayout::new(&[
    ("id", Id(Object)),
    ("variables", Within(&IdLayout::new(&[("*", WithinTyped(&BLOCK))]))),
]);

/// Anthropic's `thread`, or the one that OpenAI's assistants create with a run.
static THREAD: IdLayout = IdLayout::new(&[
    ("previous_message_id", Id(History(Thread))),
    ("messages", Within(&MESSAGE)),
    ("tool_resources", Within(&TOOL_RESOURCES)),
]);

static MESSAGE: IdLayout = IdLayout::new(&[
    ("content", Within(&BLOCK)),
    ("audio", Within(&ID)),
    ("attachments", Within(&BLOCK)),
    ("file_ids", Id(Object)),
]);

static ITEM: IdLayout = IdLayout {
    base: Some(&MESSAGE),
    fields: &[
        ("id", IdIf(History(Item), stored::may_be_loaded_by_id)),
        ("output", WithinTyped(&BLOCK)),
        ("file_id", Id(Object)),
        ("container_id", Id(Object)),
        ("environment", Within(&CONTAINER)),
        ("tools", Within(&TOOL)),
        ("results", Within(&CITATION)),
    ],
};

static BLOCK: IdLayout = IdLayout::new(&[
    ("file_id", Id(Object)),
    ("file", Within(&BLOCK)),
    ("image_file", Within(&BLOCK)),
    ("source", Within(&BLOCK)),
    ("content", WithinTyped(&BLOCK)),
    ("annotations", Within(&CITATION)),
    ("citations", Within(&CITATION)),
    ("tool", Within(&TOOL)),
    ("tool_changes", Within(&BLOCK)),
]);

static TOOL: IdLayout = IdLayout::new(&[
    ("vector_store_ids", Id(Object)),
    ("container", IdOrWithin(Object, &CONTAINER)),
    ("environment", Within(&CONTAINER)),
    ("input_image_mask", Within(&BLOCK)),
    // The tool's name stands for the model that the provider would choose.
    ("type", IdIf(ReferenceKind::Model, is_image_tool_without_model)),
    ("tunnel_id", Id(Object)),
    ("model", Model),
    ("svg", Within(&MODEL)),
    ("file_search", Within(&TOOL)),
    ("tools", Within(&TOOL)),
    ("add", Within(&TOOL)),
    ("replace", Within(&TOOL)),
    ("definition", Within(&TOOL)),
]);

static CONTAINER: IdLayout = IdLayout::new(&[
    ("id", Id(Object)),
    ("container_id", Id(Object)),
    ("file_ids", Id(Object)),
    ("skills", Within(&SKILL)),
]);

static TOOL_RESOURCES: IdLayout = IdLayout::new(&[
    ("code_interpreter", Within(&TOOL_RESOURCES)),
    ("file_search", Within(&TOOL_RESOURCES)),
    ("vector_stores", Within(&TOOL_RESOURCES)),
    ("file_ids", Id(Object)),
    ("vector_store_ids", Id(Object)),
]);

static GRADER: IdLayout = IdLayout::new(&[
    ("reinforcement", Within(&GRADER)),
    ("grader", Within(&GRADER)),
    // The SDKs send one grader here, and the guide shows a map of them.
    (
        "graders",
        Within(&IdLayout::new(&[("model", Model), ("input", Within(&ITEM)), ("*", Within(&GRADER))])),
    ),
    ("model", Model),
    ("input", Within(&ITEM)),
]);

static DATA_SOURCE: IdLayout = IdLayout::new(&[
    ("source", Within(&IdLayout::new(&[("type", EvalSource), ("id", Id(Object))]))),
    ("model", Model),
    ("input_messages", Within(&IdLayout::new(&[("template", Within(&ITEM))]))),
    ("sampling_params", Within(&TOOL)),
]);

/// What hosted tools made, in a model's reply or in one of its events. What a reply only cites is left out.
pub static MODEL_REPLY: IdLayout = IdLayout::new(&[
    ("container", Within(&ID)),
    ("audio", Within(&ID)),
    ("choices", Within(&MODEL_REPLY)),
    ("message", Within(&MODEL_REPLY)),
    ("delta", Within(&MODEL_REPLY)),
    ("response", Within(&MODEL_REPLY)),
    ("content", Within(&OUTPUT)),
    ("content_block", Within(&OUTPUT)),
    ("output", Within(&OUTPUT)),
    ("item", Within(&OUTPUT)),
    ("part", Within(&OUTPUT)),
    ("annotation", Within(&OUTPUT)),
]);

static OUTPUT: IdLayout = IdLayout::new(&[
    ("file_id", IdIf(Object, is_generated_file)),
    ("container_id", Id(Object)),
    ("environment", Within(&OUTPUT)),
    ("content", Within(&OUTPUT)),
    ("annotations", Within(&OUTPUT)),
    ("outputs", Within(&GENERATED)),
    ("results", Within(&IdLayout::new(&[("files", Within(&GENERATED))]))),
]);

/// What a batch, an upload, a fine-tuning job or an assistant's run made, in its description or in an event.
pub static JOB_REPLY: IdLayout = IdLayout::new(&[
    ("output_file_id", Id(BatchOutput)),
    ("error_file_id", Id(Object)),
    ("file", Within(&ID)),
    ("result_files", Id(Object)),
    ("fine_tuned_model", Id(Object)),
    ("fine_tuned_model_checkpoint", Id(Object)),
    ("thread_id", Id(Object)),
    ("content", Within(&RUN_OUTPUT)),
    ("step_details", Within(&RUN_OUTPUT)),
    ("delta", Within(&JOB_REPLY)),
    ("data", Within(&JOB_REPLY)),
]);

/// An assistant or a thread, which may have been given a new vector store.
pub static ASSISTANT_REPLY: IdLayout = IdLayout {
    base: Some(&JOB_REPLY),
    fields: &[("tool_resources", Within(&IdLayout::new(&[("file_search", Within(&TOOL_RESOURCES))])))],
};

static RUN_OUTPUT: IdLayout = IdLayout::new(&[
    ("image_file", Within(&GENERATED)),
    ("text", Within(&RUN_OUTPUT)),
    ("annotations", Within(&RUN_OUTPUT)),
    ("file_path", Within(&GENERATED)),
    ("tool_calls", Within(&RUN_OUTPUT)),
    ("code_interpreter", Within(&RUN_OUTPUT)),
    ("outputs", Within(&GENERATED)),
]);

static GENERATED: IdLayout =
    IdLayout::new(&[("file_id", Id(Object)), ("files", Within(&GENERATED)), ("image", Within(&GENERATED))]);

fn is_image_tool_without_model(tool: Json<'_>) -> bool {
    let [kind, model] = tool.pick(["type", "model"]);
    kind.is("image_generation") && !model.has_text()
}

fn is_generated_file(block: Json<'_>) -> bool {
    let kind = block.get("type").text().unwrap_or_default();
    kind.ends_with("code_execution_output") || matches!(&*kind, "file_path" | "container_file_citation")
}
