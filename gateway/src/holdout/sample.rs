//! A bounded, uniform sample of conversations, each with all that it spent.
//!
//! It keeps the conversations with the lowest hashes. One that is left out can never get in later, so a sample
//! holds no part of a conversation, and samples can be merged in any order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const MAX_CONVERSATIONS: usize = 625;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 4]", into = "[u64; 4]")]
pub struct SampleTotals {
    pub requests: u64,
    pub input_tokens: u64,
    pub nano_usd: u64,
    pub unpriced_calls: u64,
}

impl From<[u64; 4]> for SampleTotals {
    fn from([requests, input_tokens, nano_usd, unpriced_calls]: [u64; 4]) -> Self {
        Self { requests, input_tokens, nano_usd, unpriced_calls }
    }
}

impl From<SampleTotals> for [u64; 4] {
    fn from(totals: SampleTotals) -> Self {
        [totals.requests, totals.input_tokens, totals.nano_usd, totals.unpriced_calls]
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample(BTreeMap<u64, SampleTotals>);

impl Sample {
    pub fn add(&mut self, conversation: u64, totals: SampleTotals) {
        let sum = self.0.entry(conversation).or_default();
        let (old, new) = (<[u64; 4]>::from(*sum), <[u64; 4]>::from(totals));
        *sum = std::array::from_fn(|at| old[at].saturating_add(new[at])).into();
        if self.0.len() > MAX_CONVERSATIONS {
            self.0.pop_last();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(conversation, totals)| self.add(*conversation, *totals));
    }

    pub fn into_conversations(self) -> impl Iterator<Item = SampleTotals> {
        self.0.into_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sample_holds_whole_conversations_however_their_calls_were_batched() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut calls = (0..2000).map(|_| random.u64(..)).collect::<Vec<_>>().repeat(3);
        random.shuffle(&mut calls);
        let sample_of = |calls: &[u64]| {
            let mut sample = Sample::default();
            calls
                .iter()
                .for_each(|call| sample.add(*call, SampleTotals { requests: 1, ..SampleTotals::default() }));
            sample
        };

        let mut merged = Sample::default();
        calls.chunks(1000).rev().for_each(|batch| merged.merge(&sample_of(batch)));

        assert_eq!(merged, sample_of(&calls));
        let requests: Vec<_> = merged.into_conversations().map(|totals| totals.requests).collect();
        assert_eq!(requests, [3; MAX_CONVERSATIONS]);
    }
}
