//! A reply's events gathered into blocks, for an encoder.

use super::{DeltaKind, MAX_BLOCKS, ReplyEvent, StopReason};
use crate::protocol::codec::{Result, UnsupportedError};

const MAX_CONTENT_BYTES: usize = 64 << 20;

/// Its strings are spelled as in JSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CollectedReply {
    pub id: String,
    pub model: String,
    pub blocks: Vec<ReplyBlock>,
    pub stop: Option<StopReason>,
    /// The index of each tool call's block.
    pub calls: Vec<usize>,
    bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplyBlock {
    pub kind: BlockKind,
    /// The text, or a call's arguments.
    pub content: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BlockKind {
    Text,
    Reasoning { is_returned: bool },
    ToolCall { id: String, name: String },
}

impl CollectedReply {
    pub fn add(&mut self, event: ReplyEvent<'_>) -> Result<()> {
        match event {
            ReplyEvent::Start { id, model } => {
                [self.id, self.model] = [id, model].map(|it| it.spelling().into())
            }
            ReplyEvent::Delta(kind, piece) => {
                let index = self.block_for(kind)?;
                self.reserve(piece.raw().len())?;
                self.blocks[index].content += &piece.as_spelled_string();
            }
            ReplyEvent::ToolCall { id, name } => {
                self.reserve(id.raw().len() + name.raw().len())?;
                self.calls.push(self.blocks.len());
                self.begin(BlockKind::ToolCall { id: id.spelling().into(), name: name.spelling().into() })?;
            }
            ReplyEvent::Stop(reason) if !self.is_cut_short() => self.stop = Some(reason),
            ReplyEvent::Unsupported(what, name) => return Err(UnsupportedError::named(what, name)),
            _ => {}
        }
        Ok(())
    }

    /// Whether the model was stopped, and so may have left a call unfinished.
    pub fn is_cut_short(&self) -> bool {
        matches!(self.stop, Some(StopReason::OutputLimit | StopReason::Refusal))
    }

    /// Returns the index of the block that a delta belongs to, which it begins if need be.
    fn block_for(&mut self, delta: DeltaKind) -> Result<usize> {
        let kind = match delta {
            DeltaKind::Text => BlockKind::Text,
            DeltaKind::Refusal => {
                self.stop = Some(StopReason::Refusal);
                BlockKind::Text
            }
            DeltaKind::Reasoning { is_returned } => BlockKind::Reasoning { is_returned },
            DeltaKind::Arguments(call) => return Ok(self.calls[call]),
            DeltaKind::Other => return Err("a tool call with no name".into()),
        };
        if self.blocks.last().is_none_or(|last| last.kind != kind) {
            self.begin(kind)?;
        }
        Ok(self.blocks.len() - 1)
    }

    fn begin(&mut self, kind: BlockKind) -> Result<()> {
        self.blocks.push(ReplyBlock { kind, content: String::new() });
        if self.blocks.len() > MAX_BLOCKS { Err("over 4,096 blocks".into()) } else { Ok(()) }
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_CONTENT_BYTES { Err("over 64 MiB of content".into()) } else { Ok(()) }
    }
}
