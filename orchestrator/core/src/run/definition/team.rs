//! An agent that is a team of others. It is started, nested and served like any agent.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Agent;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Peers {
    /// The first gets the task, and gives the answer.
    pub members: Vec<String>,
    /// How many messages may wait for one member.
    pub mailbox: NonZeroU32,
    /// How long a chain of messages may be, each sent while the one before was being handled.
    pub max_hops: NonZeroU32,
    pub max_messages: NonZeroU32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Debate {
    pub speakers: Vec<String>,
    pub judge: String,
    #[serde(default = "two_rounds")]
    pub rounds: NonZeroU32,
    /// The time for one speech.
    #[serde(default = "one_minute", with = "humantime_serde")]
    pub slice: Duration,
}

fn two_rounds() -> NonZeroU32 {
    const { NonZeroU32::new(2).unwrap() }
}

fn one_minute() -> Duration {
    Duration::from_secs(60)
}

impl Default for Peers {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            mailbox: const { NonZeroU32::new(16).unwrap() },
            max_hops: const { NonZeroU32::new(8).unwrap() },
            max_messages: const { NonZeroU32::new(200).unwrap() },
        }
    }
}

/// What a member's run is told about its team, in its input `seat`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    /// The members that it may send messages to.
    pub peers: Vec<String>,
}

impl Agent {
    pub fn is_team(&self) -> bool {
        self.peers.is_some() || self.debate.is_some()
    }

    /// Returns the names of a team's members, and nothing for any other agent.
    pub fn members(&self) -> impl Iterator<Item = &String> {
        let debaters = self.debate.iter().flat_map(|debate| debate.speakers.iter().chain([&debate.judge]));
        self.peers.iter().flat_map(|peers| &peers.members).chain(debaters)
    }
}
