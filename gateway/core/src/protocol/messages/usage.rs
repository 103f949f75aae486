//! Reads the usage that Anthropic reports.

use orkas_shared::tokens::Tokens;

use crate::json::Json;
use crate::usage::Usage;

/// A `usage` object as Anthropic writes it, where `input_tokens` leaves out what the cache read or wrote.
pub fn usage(report: Json<'_>) -> Usage {
    let mut figures = MessagesUsage::default();
    figures.update(report);
    figures.billed()
}

/// A stream's reports are running totals, and each may leave figures out.
#[derive(Clone, Copy, Default)]
pub struct MessagesUsage {
    uncached: Tokens,
    output: Tokens,
    cached: Tokens,
    cache_write: Tokens,
    cache_write_hour: Tokens,
    /// The sum of `iterations`, which alone holds the provider's own compactions and advisors.
    steps: Usage,
}

impl MessagesUsage {
    pub fn update(&mut self, report: Json<'_>) {
        let steps = self.update_own(report);
        if steps.is_array() {
            self.steps = Usage::default();
            for step in steps.items() {
                let mut figures = Self::default();
                figures.update_own(step);
                self.steps += figures.billed();
            }
        }
    }

    /// Returns the report's `iterations`.
    fn update_own<'a>(&mut self, report: Json<'a>) -> Json<'a> {
        let [uncached, output, cached, cache_write, by_lifetime, steps] = report.pick([
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "cache_creation",
            "iterations",
        ]);
        for (figure, value) in [
            (&mut self.uncached, uncached),
            (&mut self.output, output),
            (&mut self.cached, cached),
            (&mut self.cache_write, cache_write),
            (&mut self.cache_write_hour, by_lifetime.get("ephemeral_1h_input_tokens")),
        ] {
            *figure = value.as_u64().filter(|tokens| *tokens > 0).map_or(*figure, Tokens);
        }
        steps
    }

    /// Whether the provider billed steps of its own, beyond the one that the request asked for.
    pub fn has_extra_input(self) -> bool {
        self.steps.input > self.uncached + self.cached + self.cache_write
    }

    pub fn billed(self) -> Usage {
        let Self { uncached, output, cached, cache_write, cache_write_hour, steps } = self;
        let (input, cache_write_hour) = (uncached + cached + cache_write, cache_write_hour.min(cache_write));
        let own = Usage { input, output, cached, cache_write, cache_write_hour };
        if steps.total() > own.total() { steps } else { own }
    }
}
