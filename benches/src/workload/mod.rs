//! The traffic. It is made before any clock starts, and no peer is ever sent the same text twice,
//! except as an agent resends its own history.

mod agent;
mod session;
mod text;
mod transcripts;

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use session::Conversation;
pub use session::{Body, Session};
use text::Writer;

/// Makes the conversation with this number.
type Make = dyn Fn(&mut Writer, usize) -> Conversation;

pub struct Workload {
    pub name: &'static str,
    connections: usize,
    /// How many sessions are sent under load, and how many one call at a time.
    loaded: usize,
    alone: usize,
    make: Box<Make>,
}

pub struct Traffic {
    pub connections: usize,
    pub warm_up: Vec<Session>,
    pub alone: Vec<Session>,
    pub loaded: Vec<Session>,
}

impl Traffic {
    /// Keeps this share of the sessions of each kind.
    pub fn share(&self, share: f64) -> Self {
        let first = |all: &[Session]| all[..(all.len() as f64 * share).ceil() as usize].to_vec();
        Self {
            warm_up: first(&self.warm_up),
            alone: first(&self.alone),
            loaded: first(&self.loaded),
            ..*self
        }
    }
}

impl Workload {
    pub fn small() -> Self {
        let make = Box::new(|writer: &mut Writer, _| question(writer, false));
        Self { name: "small", connections: 16, loaded: 50_000, alone: 3000, make }
    }

    pub fn streams() -> Self {
        let make = Box::new(|writer: &mut Writer, _| question(writer, true));
        Self { name: "streams", connections: 64, loaded: 2000, alone: 30, make }
    }

    pub fn conversations() -> Self {
        let make = Box::new(|writer: &mut Writer, _| agent::conversation(writer, 1));
        Self { name: "conversations", connections: 16, loaded: 200, alone: 20, make }
    }

    /// The same agents, with ten times the text in each message.
    pub fn large() -> Self {
        let make = Box::new(|writer: &mut Writer, _| agent::conversation(writer, 10));
        Self { name: "large", connections: 16, loaded: 32, alone: 3, make }
    }

    pub fn transcripts(file: &Path) -> Result<Self> {
        let recorded = transcripts::read(file)?;
        let loaded = 400usize.next_multiple_of(recorded.len());
        let make = Box::new(move |writer: &mut Writer, number: usize| {
            transcripts::with_unique_text(&recorded[number % recorded.len()], &writer.id())
        });
        Ok(Self { name: "transcripts", connections: 16, loaded, alone: 40, make })
    }

    pub fn sessions(&self, seed: u64, count: usize) -> Vec<Session> {
        self.write(&mut Writer::seeded(seed), count)
    }

    fn write(&self, writer: &mut Writer, count: usize) -> Vec<Session> {
        (0..count.max(1)).map(|number| Session::from((self.make)(writer, number))).collect()
    }

    pub fn traffic(&self, seed: u64, scale: f64) -> Traffic {
        let mut writer = Writer::seeded(seed);
        let mut sessions = |count: usize| self.write(&mut writer, (count as f64 * scale) as usize);
        Traffic {
            connections: self.connections,
            warm_up: sessions(self.loaded / 10),
            alone: sessions(self.alone),
            loaded: sessions(self.loaded),
        }
    }
}

fn question(writer: &mut Writer, stream: bool) -> Conversation {
    let messages = vec![
        json!({"role": "system", "content": "You are a concise assistant."}),
        json!({"role": "user", "content": writer.prose(3)}),
    ];
    Conversation { messages, tools: None, stream }
}
