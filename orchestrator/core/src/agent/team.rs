//! An agent that is a team of others. It is started, nested and served like any agent.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Agent;

const MOST_MEMBERS: usize = 32;
const MOST_ROUNDS: u32 = 100;
const MOST_MESSAGES: u32 = 100_000;

/// What a team shares with other agents. The rest is its members' to say.
const OWN_KEYS: [&str; 5] = ["description", "budget", "timeout", "peers", "debate"];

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

/// A member's place in its team.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    /// Those that it may write to.
    pub peers: Vec<String>,
}

impl Agent {
    pub fn is_team(&self) -> bool {
        self.peers.is_some() || self.debate.is_some()
    }

    /// A team's members, and the key that lists them.
    pub fn members(&self) -> (&'static str, Vec<&String>) {
        match (&self.peers, &self.debate) {
            (Some(peers), _) => (".peers.members", peers.members.iter().collect()),
            (_, Some(debate)) => (".debate", debate.speakers.iter().chain([&debate.judge]).collect()),
            _ => ("", Vec::new()),
        }
    }

    pub(super) fn team_flaw(&self) -> Option<(&'static str, String)> {
        let (written, plain, (key, members)) = (json!(self), json!(Self::default()), self.members());
        let is_members = |name: &&String| !OWN_KEYS.contains(&name.as_str()) && written[name] != plain[name];
        if let Some(name) = written.as_object()?.keys().find(is_members) {
            return Some(("", format!("a team has no `{name}`; its members do")));
        }
        if members.len() > MOST_MEMBERS {
            return Some((key, format!("a team has at most {MOST_MEMBERS} members")));
        }
        if let Some(at) = (0..members.len()).find(|at| members[..*at].contains(&members[*at])) {
            return Some((key, format!("{:?} is in the team twice", members[at])));
        }
        Some(match (&self.peers, &self.debate) {
            (Some(_), Some(_)) => ("", "a team has either `peers` or `debate`".into()),
            _ if self.timeout.is_zero() => (".timeout", "must be longer than zero".into()),
            (Some(peers), _) if peers.members.len() < 2 => (key, "a team needs two members or more".into()),
            (Some(peers), _) if peers.max_messages.get() > MOST_MESSAGES => {
                (".peers.max_messages", format!("the most is {MOST_MESSAGES}"))
            }
            (_, Some(debate)) if debate.speakers.len() < 2 => {
                (".debate.speakers", "a debate needs two speakers or more".into())
            }
            (_, Some(debate)) if debate.rounds.get() > MOST_ROUNDS => {
                (".debate.rounds", format!("the most is {MOST_ROUNDS}"))
            }
            (_, Some(debate)) if debate.slice.is_zero() => {
                (".debate.slice", "must be longer than zero".into())
            }
            _ => return None,
        })
    }
}
