//! Turns one agent's records into the histories that it sent.
//!
//! Following parents alone would lose parts: each block of an answer is a record, and the results of parallel
//! calls hang off different blocks. So an answer and its results are first gathered into one step. Records
//! may be out of order, written twice or missing.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::replay::logs::{LoggedCall, LoggedHistory};

pub enum Parent {
    None,
    Named(String),
    Unknown,
}

pub enum RecordBody {
    /// A record that only links others, such as a hook's progress.
    Nothing,
    User {
        results: Vec<String>,
        others: Vec<String>,
    },
    /// Some of the blocks of the message `id`.
    Assistant {
        id: Option<String>,
        blocks: Vec<String>,
        call: Option<Box<LoggedCall>>,
    },
    /// The client compacted here, and kept the records from the first uuid to the second.
    Boundary {
        kept: Option<(String, String)>,
    },
    Summary(Vec<String>),
}

pub struct LogRecord {
    pub parent: Parent,
    pub content: RecordBody,
}

#[derive(Default)]
pub struct Tree {
    records: Vec<LogRecord>,
    by_uuid: HashMap<String, usize>,
}

/// An answer with its results, or any other record alone. It stands at the index of its first record.
#[derive(Default)]
struct LogStep {
    parent: Option<usize>,
    answer: Vec<String>,
    call: Option<LoggedCall>,
    results: Vec<String>,
    others: Vec<String>,
    /// For a summary, the earlier steps that the client put back after it.
    kept: Vec<usize>,
}

impl Tree {
    pub fn add(&mut self, uuid: Option<String>, record: LogRecord) {
        let next = self.records.len();
        match uuid.map_or(next, |uuid| *self.by_uuid.entry(uuid).or_insert(next)) {
            at if at == next => self.records.push(record),
            at => self.records[at].content = record.content,
        }
    }

    pub fn histories(self) -> Vec<LoggedHistory> {
        let steps = self.steps();
        let mut path = Branch::default();
        for (at, step) in steps.iter().enumerate() {
            if let Some(call) = &step.call {
                path.extend_to(at, call, &steps);
            }
        }
        path.end_history();
        path.ended
    }

    /// A record whose parent is lost, or lies before the last compaction, follows the record before it.
    fn parents(&self) -> Vec<Option<usize>> {
        let (mut start, mut awaits_summary) = (0, false);
        let parent = |(at, record): (usize, &LogRecord)| {
            let starts_history = match record.content {
                RecordBody::Boundary { .. } => {
                    awaits_summary = true;
                    true
                }
                // Older logs have no boundary before a summary.
                RecordBody::Summary(_) => !std::mem::take(&mut awaits_summary),
                _ => false,
            };
            if starts_history {
                start = at;
                return None;
            }
            let must_follow = record.is_result() || matches!(record.content, RecordBody::Assistant { .. });
            match &record.parent {
                Parent::Named(uuid) => {
                    self.by_uuid.get(uuid).copied().filter(|parent| *parent >= start).or(at.checked_sub(1))
                }
                Parent::None if !must_follow => None,
                _ => at.checked_sub(1),
            }
        };
        self.records.iter().enumerate().map(parent).collect()
    }

    /// For each record, the index of its step.
    fn owners(&self, parents: &[Option<usize>]) -> Vec<usize> {
        let mut first_blocks = HashMap::new();
        let answer = |(at, record): (usize, &LogRecord)| match &record.content {
            RecordBody::Assistant { id: Some(id), .. } => Some(*first_blocks.entry(id.clone()).or_insert(at)),
            RecordBody::Assistant { id: None, .. } => Some(at),
            _ => None,
        };
        let mut owners: Vec<_> = self.records.iter().enumerate().map(answer).collect();
        for result in (0..owners.len()).filter(|&at| self.records[at].is_result()) {
            let (mut passed, mut next) = (Vec::new(), Some(result));
            while let Some(at) = next.filter(|&at| owners[at].is_none()) {
                owners[at] = Some(at);
                passed.push(at);
                next = parents[at];
            }
            let is_answer = |at: &usize| matches!(self.records[*at].content, RecordBody::Assistant { .. });
            if let Some(answer) = next.and_then(|at| owners[at]).filter(is_answer) {
                passed.into_iter().for_each(|at| owners[at] = Some(answer));
            }
        }
        owners.into_iter().enumerate().map(|(at, owner)| owner.unwrap_or(at)).collect()
    }

    fn steps(self) -> Vec<LogStep> {
        let parents = self.parents();
        let owners = self.owners(&parents);
        let mut steps: Vec<_> = owners.iter().map(|_| LogStep::default()).collect();
        for (at, &owner) in owners.iter().enumerate() {
            let outside = parents[at].map(|parent| owners[parent]).filter(|parent| *parent != owner);
            steps[owner].parent = steps[owner].parent.or(outside);
        }
        let mut kept = Vec::new();
        for (record, &owner) in self.records.into_iter().zip(&owners) {
            match record.content {
                RecordBody::Nothing => {}
                RecordBody::User { results, others } => {
                    steps[owner].results.extend(results);
                    steps[owner].others.extend(others);
                }
                RecordBody::Assistant { blocks, call, .. } => steps[owner].add_answer(blocks, call),
                RecordBody::Boundary { kept: ends } => {
                    let step_of = |uuid: &str| Some(owners[*self.by_uuid.get(uuid)?]);
                    let ends = ends.and_then(|(head, tail)| step_of(&head).zip(step_of(&tail)));
                    kept = ends.and_then(|(head, tail)| between(head, tail, &steps)).unwrap_or_default();
                }
                RecordBody::Summary(blocks) => {
                    steps[owner].others.extend(blocks);
                    steps[owner].kept = std::mem::take(&mut kept);
                }
            }
        }
        steps
    }
}

/// The steps from `head` down to `tail`, if one leads to the other.
fn between(head: usize, tail: usize, steps: &[LogStep]) -> Option<Vec<usize>> {
    let ancestors = || std::iter::successors(Some(tail), |&at| steps[at].parent).take(steps.len());
    let mut found: Vec<_> = ancestors().take(1 + ancestors().position(|at| at == head)?).collect();
    found.reverse();
    Some(found)
}

impl LogRecord {
    fn is_result(&self) -> bool {
        matches!(&self.content, RecordBody::User { results, .. } if !results.is_empty())
    }
}

impl LogStep {
    /// Each record of an answer repeats its usage, as far as it was known by then.
    fn add_answer(&mut self, blocks: Vec<String>, call: Option<Box<LoggedCall>>) {
        self.answer.extend(blocks);
        let Some(call) = call else { return };
        let progress = |call: &LoggedCall| call.usage.map(|usage| (usage.output, !call.is_partial));
        match &mut self.call {
            Some(first) if progress(&call) >= progress(first) => {
                (first.usage, first.is_partial) = (call.usage, call.is_partial)
            }
            Some(_) => {}
            None => self.call = Some(*call),
        }
    }
}

/// The history that led to the latest call.
#[derive(Default)]
struct Branch {
    messages: Vec<Rc<str>>,
    /// The steps whose answers are in `messages`, each with the number of messages up to its answer.
    answers: Vec<(usize, usize)>,
    /// Where each of those steps is in `answers`.
    positions: HashMap<usize, usize>,
    calls: Vec<LoggedCall>,
    ended: Vec<LoggedHistory>,
}

impl Branch {
    fn extend_to(&mut self, target: usize, call: &LoggedCall, steps: &[LogStep]) {
        let (mut ahead, mut seen) = (Vec::new(), HashSet::from([target]));
        let mut next = steps[target].parent;
        while let Some(at) = next.filter(|at| !self.positions.contains_key(at) && seen.insert(*at)) {
            ahead.push(at);
            next = steps[at].parent;
        }
        let shared = next.and_then(|at| self.positions.get(&at)).map_or(0, |position| position + 1);
        if shared < self.answers.len() {
            self.end_history();
            for (step, _) in self.answers.drain(shared..) {
                self.positions.remove(&step);
            }
        }
        self.messages.truncate(self.answers.last().map_or(0, |(_, length)| *length));

        let mut unanswered = Vec::from_iter(self.answers.last().map(|(step, _)| &steps[*step]));
        for at in ahead.into_iter().rev() {
            // A kept step is not marked as on the path: its own parents lie before the compaction.
            let kept = steps[at].kept.iter().map(|kept| (*kept, false));
            for (at, is_on_path) in std::iter::once((at, true)).chain(kept) {
                if !steps[at].answer.is_empty() {
                    self.push_user(&std::mem::take(&mut unanswered));
                    self.push_answer(&steps[at], is_on_path.then_some(at));
                }
                unanswered.push(&steps[at]);
            }
        }
        self.push_user(&unanswered);
        self.calls.push(LoggedCall { length: self.messages.len(), ..call.clone() });
        self.push_answer(&steps[target], Some(target));
    }

    /// Claude Code sends all that came between two answers as one message, with the results first.
    fn push_user(&mut self, steps: &[&LogStep]) {
        let results = steps.iter().flat_map(|step| &step.results);
        self.push("user", results.chain(steps.iter().flat_map(|step| &step.others)));
    }

    fn push_answer(&mut self, step: &LogStep, index: Option<usize>) {
        self.push("assistant", step.answer.iter());
        if let Some(index) = index {
            self.positions.insert(index, self.answers.len());
            self.answers.push((index, self.messages.len()));
        }
    }

    fn push<'b>(&mut self, role: &str, blocks: impl Iterator<Item = &'b String>) {
        let blocks: Vec<_> = blocks.map(String::as_str).collect();
        if !blocks.is_empty() {
            self.messages.push(format!(r#"{{"role":"{role}","content":[{}]}}"#, blocks.join(",")).into());
        }
    }

    fn end_history(&mut self) {
        if !self.calls.is_empty() {
            let (messages, calls) = (self.messages.clone(), std::mem::take(&mut self.calls));
            self.ended.push(LoggedHistory { fields: String::new(), messages, calls });
        }
    }
}
