//! What differs between peers and a debate: the team's own requests to its members, and when it is done.

use std::fmt::Write;
use std::time::Duration;

use super::TeamMachine;
use super::bus::Bus;
use crate::run::{Debate, Peers};

pub enum TeamKind {
    Peers(Peers),
    Debate(Debate),
}

/// A request from the team to a member.
pub struct TeamRequest {
    pub to: String,
    pub text: String,
    pub slice: Option<Duration>,
}

impl TeamKind {
    /// Returns the member whose last answer is the team's output.
    pub fn leader(&self) -> &str {
        match self {
            Self::Peers(peers) => peers.members.first().map_or("", String::as_str),
            Self::Debate(debate) => &debate.judge,
        }
    }

    /// Returns whether the team sends this member the task, and so fails if the member does.
    pub fn relies_on(&self, member: &str) -> bool {
        matches!(self, Self::Debate(_)) || member == self.leader()
    }
}

impl TeamMachine {
    pub(super) fn next_request(&self, task: &str) -> Option<TeamRequest> {
        if self.bus.turns.last().is_some_and(|last| self.is_open(*last)) {
            return None;
        }
        match &self.kind {
            TeamKind::Peers(_) => {
                let request =
                    || TeamRequest { to: self.kind.leader().to_owned(), text: task.to_owned(), slice: None };
                self.bus.turns.is_empty().then(request)
            }
            TeamKind::Debate(debate) => next_in_debate(debate, &self.bus, task),
        }
    }

    /// Peers are done when no message is left, and a debate when the judge has spoken.
    pub(super) fn is_over(&self) -> bool {
        let mut members = self.bus.members.values();
        match &self.kind {
            TeamKind::Peers(_) => {
                members.all(|member| member.error.is_some() || member.backlog().next().is_none())
            }
            TeamKind::Debate(debate) => {
                self.bus.turns.get(speeches(debate)).is_some_and(|turn| !self.is_open(*turn))
            }
        }
    }

    pub(super) fn peers_of(&self, member: &str) -> Vec<String> {
        let TeamKind::Peers(peers) = &self.kind else { return Vec::new() };
        peers.members.iter().filter(|peer| *peer != member).cloned().collect()
    }

    /// Returns what a member reads before its first message.
    pub(super) fn briefing(&self, member: &str) -> String {
        let mut text = format!("You are {member}, ");
        if let TeamKind::Debate(Debate { speakers, judge, .. }) = &self.kind {
            return text + &format!("in a debate between {}, which {judge} decides.", speakers.join(", "));
        }
        text += "in a team with these peers:";
        text.extend(self.peers_of(member).iter().map(|peer| self.library.list_item(peer)));
        if member == self.kind.leader() {
            text += "\nYou speak for the team. Once no message is left, the last answer that you gave, other \
                than to a peer's question, is the team's result. So make each such answer complete.";
        }
        text
    }
}

fn speeches(debate: &Debate) -> usize {
    debate.speakers.len().saturating_mul(debate.rounds.get() as usize)
}

/// Each member is told what was said since its last turn.
fn next_in_debate(debate: &Debate, bus: &Bus, question: &str) -> Option<TeamRequest> {
    let (at, rounds) = (bus.turns.len(), debate.rounds);
    let (to, slice, call) = if at < speeches(debate) {
        let (round, time) = (at / debate.speakers.len() + 1, humantime::format_duration(debate.slice));
        let call = format!("Round {round} of {rounds}. It is your turn, and you have {time}.");
        (&debate.speakers[at % debate.speakers.len()], Some(debate.slice), call)
    } else if at == speeches(debate) {
        (&debate.judge, None, "The debate is over. Give your verdict, with your reasons.".to_owned())
    } else {
        return None;
    };
    let turns: Vec<_> = bus.turns.iter().filter_map(|number| bus.messages.get(number)).collect();
    let heard = turns.iter().rposition(|turn| turn.is_delivered && turn.envelope.to.as_ref() == Some(to));
    let mut text = if heard.is_none() { format!("The question: {question}\n\n") } else { String::new() };
    for turn in &turns[heard.unwrap_or(0)..] {
        let speaker = turn.envelope.to.as_ref()?;
        let _ = match turn.follow_up.and_then(|reply| bus.messages.get(&reply)?.text.as_str()) {
            Some(_) if speaker == to => Ok(()),
            Some(speech) => write!(text, "[{speaker} said]\n{speech}\n\n"),
            None => write!(text, "[{speaker} ran out of time, and was not heard]\n\n"),
        };
    }
    Some(TeamRequest { to: to.clone(), text: text + &call, slice })
}
