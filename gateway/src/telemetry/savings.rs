//! The metrics of compression: what it removed, and what that is worth once the prompt cache is counted.

use orkas_gateway_core::catalogue::Price;
use orkas_gateway_core::context::savings::Saving;
use orkas_gateway_core::context::{Mode, Stage};
use prometheus::{CounterVec, GaugeVec, IntCounterVec, Opts, Registry};

use super::metrics::registered;

pub struct SavingMetrics {
    removed: IntCounterVec,
    net: GaugeVec,
    /// Two counters, since a sum that can fall would not survive a restart in a query.
    worth: CounterVec,
    summaries: IntCounterVec,
}

impl SavingMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        let labels = ["route", "mode", "stage"];
        let removed =
            Opts::new("orkas_compression_removed_tokens_total", "Input tokens that each stage removed.");
        let net = Opts::new(
            "orkas_compression_net_saved_tokens",
            "The estimated saving so far, in uncached input tokens. It falls when a compaction breaks the prompt cache.",
        );
        let worth = Opts::new(
            "orkas_compression_usd_total",
            "The estimated money that compression saved, and lost by breaking the prompt cache.",
        );
        let summaries = Opts::new(
            "orkas_summaries_total",
            "Summaries asked of a summarizer, by who wrote them in the end.",
        );
        Self {
            removed: registered(registry, IntCounterVec::new(removed, &labels)),
            net: registered(registry, GaugeVec::new(net, &labels)),
            worth: registered(registry, CounterVec::new(worth, &["route", "mode", "effect"])),
            summaries: registered(registry, IntCounterVec::new(summaries, &["route", "writer"])),
        }
    }

    /// The net saving is shared among the stages by what each removed.
    pub fn count(&self, route: &str, mode: Mode, Saving { removed, net }: Saving, price: Option<&Price>) {
        if let Some(price) = price {
            let usd = net * f64::from(price.input) / 1e6;
            for (effect, usd) in [("saved", usd), ("lost", -usd)] {
                self.worth.with_label_values(&[route, mode.name(), effect]).inc_by(usd.max(0.0));
            }
        }
        for (stage, tokens) in Stage::ALL.into_iter().filter_map(|stage| Some((stage, removed.by(stage)?))) {
            let labels = [route, mode.name(), stage.name()];
            self.removed.with_label_values(&labels).inc_by(tokens.0);
            self.net.with_label_values(&labels).add(net * tokens.0 as f64 / removed.total().0.max(1) as f64);
        }
    }

    pub fn count_summary(&self, route: &str, is_by_model: bool) {
        self.summaries.with_label_values(&[route, if is_by_model { "model" } else { "extractive" }]).inc();
    }
}
