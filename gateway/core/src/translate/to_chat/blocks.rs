//! Streams content blocks one after another, though the deltas of parallel calls arrive interleaved.
//!
//! The first block that is not closed goes out as it comes. Those behind it wait for their turn.

use crate::json::Json;
use crate::translate::reader::Expressed;
use crate::translate::write::{Object, quoted};

const MOST_BLOCKS: usize = 4096;
const MOST_HELD_BYTES: usize = 64 << 20;

#[derive(PartialEq, Eq)]
pub enum Kind {
    Text,
    Thinking { signature: String },
    Call { id: String, name: String },
}

struct Block {
    kind: Kind,
    /// As spelled in JSON. A call keeps all of its own, to tell when it is whole.
    content: String,
    /// How much of `content` has gone out; `None` until the block has begun.
    sent: Option<usize>,
}

#[derive(Default)]
pub struct Blocks {
    blocks: Vec<Block>,
    closed: usize,
    held_bytes: usize,
}

impl Blocks {
    /// Adds text or thinking, to the last block if that is of the same kind.
    pub fn say(&mut self, kind: Kind, spelling: &str, out: &mut String) -> Expressed<()> {
        if spelling.is_empty() {
            return Ok(());
        }
        let is_continued = self.blocks.last().is_some_and(|last| last.kind == kind);
        let index = if is_continued { self.blocks.len() - 1 } else { self.begin(kind, out)? };
        self.extend(index, spelling, out)
    }

    /// Returns the new block's index.
    pub fn begin(&mut self, kind: Kind, out: &mut String) -> Expressed<usize> {
        if self.blocks.len() == MOST_BLOCKS {
            return Err("over 4,096 blocks".into());
        }
        if let Kind::Call { id, name } = &kind {
            self.hold(id.len() + name.len())?;
        }
        if self.blocks.len() == self.closed + 1 && self.blocks[self.closed].may_close() {
            self.close_first(out);
        }
        self.blocks.push(Block { kind, content: String::new(), sent: None });
        Ok(self.blocks.len() - 1)
    }

    pub fn extend(&mut self, index: usize, spelling: &str, out: &mut String) -> Expressed<()> {
        if index < self.closed {
            let is_blank = spelling.replace(r"\n", "").trim().is_empty();
            return if is_blank { Ok(()) } else { Err("tool arguments that go on after their end".into()) };
        }
        self.hold(spelling.len())?;
        self.blocks[index].content.push_str(spelling);
        self.blocks[self.closed].send(self.closed, out);
        Ok(())
    }

    /// A call with no arguments at all is whole.
    pub fn has_broken_call(&self) -> bool {
        self.blocks[self.closed..].iter().any(|block| !block.content.trim().is_empty() && !block.may_close())
    }

    pub fn close_all(&mut self, out: &mut String) {
        while self.closed < self.blocks.len() {
            self.close_first(out);
        }
    }

    fn hold(&mut self, bytes: usize) -> Expressed<()> {
        self.held_bytes += bytes;
        if self.held_bytes > MOST_HELD_BYTES { Err("over 64 MiB of content".into()) } else { Ok(()) }
    }

    fn close_first(&mut self, out: &mut String) {
        let (index, block) = (self.closed, &mut self.blocks[self.closed]);
        block.send(index, out);
        if let Kind::Thinking { signature } = &block.kind {
            delta(index, Object::of_type("signature_delta").text("signature", signature), out);
        }
        event("content_block_stop", |it| it.number("index", index as u64), out);
        block.content = String::new();
        self.closed += 1;
    }
}

impl Block {
    fn may_close(&self) -> bool {
        let is_whole = || {
            let arguments = quoted(&self.content);
            let arguments = Json::parse(arguments.as_bytes()).ok().and_then(Json::text);
            arguments.is_some_and(|arguments| Json::parse(arguments.as_bytes()).is_ok())
        };
        !matches!(self.kind, Kind::Call { .. }) || is_whole()
    }

    fn send(&mut self, index: usize, out: &mut String) {
        if self.sent.is_none() {
            let empty = self.kind.block("");
            event(
                "content_block_start",
                |it| it.number("index", index as u64).raw("content_block", empty),
                out,
            );
        }
        let unsent = &self.content[self.sent.unwrap_or(0)..];
        let (kind, field) = match self.kind {
            Kind::Text => ("text_delta", "text"),
            Kind::Thinking { .. } => ("thinking_delta", "thinking"),
            Kind::Call { .. } => ("input_json_delta", "partial_json"),
        };
        if !unsent.is_empty() {
            delta(index, Object::of_type(kind).raw(field, quoted(unsent)), out);
        }
        if !matches!(self.kind, Kind::Call { .. }) {
            self.content.clear();
        }
        self.sent = Some(self.content.len());
    }
}

impl Kind {
    /// `content` is a text's spelling, or a call's input.
    pub fn block(&self, content: &str) -> String {
        match self {
            Self::Text => Object::of_type("text").raw("text", quoted(content)),
            Self::Thinking { signature } => {
                Object::of_type("thinking").raw("thinking", quoted(content)).text("signature", signature)
            }
            Self::Call { id, name } => {
                let input = if content.is_empty() { "{}" } else { content };
                Object::of_type("tool_use").text("id", id).text("name", name).raw("input", input)
            }
        }
        .end()
    }
}

fn delta(index: usize, delta: Object, out: &mut String) {
    event("content_block_delta", |it| it.number("index", index as u64).raw("delta", delta.end()), out);
}

pub fn event(name: &str, fields: impl FnOnce(Object) -> Object, out: &mut String) {
    out.extend(["event: ", name, "\ndata: ", &fields(Object::of_type(name)).end(), "\n\n"]);
}
