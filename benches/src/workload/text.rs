//! Seeded text of the kinds that agents read. Names and numbers are new each time, as in real work.

use serde_json::{Value, json};

const NOUNS: [&str; 32] = [
    "account",
    "batch",
    "buffer",
    "cache",
    "client",
    "column",
    "config",
    "cursor",
    "customer",
    "deadline",
    "digest",
    "event",
    "handler",
    "index",
    "invoice",
    "ledger",
    "manifest",
    "migration",
    "order",
    "parser",
    "payload",
    "queue",
    "refund",
    "region",
    "replica",
    "schema",
    "session",
    "shipment",
    "snapshot",
    "tenant",
    "token",
    "worker",
];
const VERBS: [&str; 16] = [
    "build", "check", "close", "decode", "fetch", "flush", "load", "merge", "parse", "refresh", "render",
    "resolve", "retry", "split", "update", "validate",
];
const OPENINGS: [&str; 6] =
    ["I should", "Next we", "The tests", "It may help to", "Callers always", "Do not"];
const STATES: [&str; 5] = ["active", "pending", "failed", "archived", "in review – naïve match"];
const LEVELS: [&str; 6] = ["INFO", "INFO", "INFO", "DEBUG", "WARN", "ERROR"];

pub struct Writer(fastrand::Rng);

impl Writer {
    pub fn seeded(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.0.usize(..options.len())]
    }

    pub fn id(&mut self) -> String {
        format!("{:012x}", self.0.u64(..1 << 48))
    }

    pub fn path(&mut self) -> String {
        format!("src/{}/{}.py", self.pick(&NOUNS), self.name())
    }

    pub fn prose(&mut self, sentences: usize) -> String {
        (0..sentences).map(|_| self.sentence()).collect::<Vec<_>>().join(" ")
    }

    pub fn records(&mut self, bulk: usize) -> String {
        let items: Vec<_> = (0..self.size(4) * bulk).map(|_| self.record()).collect();
        json!({"total": items.len(), "next_cursor": self.id(), "items": items}).to_string()
    }

    pub fn code(&mut self, bulk: usize) -> String {
        let source: String = (0..self.size(3) * bulk).map(|_| self.function()).collect();
        source.lines().zip(1..).map(|(line, number)| format!("{number:6}\t{line}\n")).collect()
    }

    pub fn log(&mut self, bulk: usize) -> String {
        (0..self.size(8) * bulk).map(|_| self.log_line()).collect()
    }

    /// Most results are short and a few are up to 16 times as long.
    fn size(&mut self, min: usize) -> usize {
        (min as f64 * 16f64.powf(self.0.f64().powi(2))) as usize
    }

    fn name(&mut self) -> String {
        format!("{}_{}", self.pick(&VERBS), self.pick(&NOUNS))
    }

    fn time(&mut self) -> String {
        let [day, hour, minute, second] = [1..29, 0..24, 0..60, 0..60].map(|range| self.0.u8(range));
        format!("2025-03-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }

    fn sentence(&mut self) -> String {
        let (opening, verb, noun) = (self.pick(&OPENINGS), self.pick(&VERBS), self.pick(&NOUNS));
        format!("{opening} {verb} the {noun} before `{}` reaches line {}.", self.name(), self.0.u16(1..3000))
    }

    fn record(&mut self) -> Value {
        json!({
            "id": self.id(),
            "status": self.pick(&STATES),
            "amount": f64::from(self.0.u32(..500_000)) / 100.0,
            "updated_at": self.time(),
            "owner": {"team": self.pick(&NOUNS), "verified": self.0.bool()},
            "note": self.sentence(),
        })
    }

    fn function(&mut self) -> String {
        let (name, callee, noun, doc) = (self.name(), self.name(), self.pick(&NOUNS), self.sentence());
        let limit = self.0.u16(..);
        format!(
            r#"def {name}(self, {noun}, limit={limit}):
    """{doc}"""
    if not {noun} or len({noun}) > limit:
        raise ValueError(f"cannot {name}: {{{noun}!r}}")
    return [self.{callee}(item) for item in {noun}]

"#
        )
    }

    fn log_line(&mut self) -> String {
        let (time, level, path) = (self.time(), self.pick(&LEVELS), self.path());
        format!("{time} {level:5} {path}: {} trace={} took {}ms\n", self.name(), self.id(), self.0.u16(..900))
    }
}
