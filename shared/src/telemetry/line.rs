//! Writes each event as a line of JSON. The gateway logs every request, and the formatter in
//! `tracing-subscriber` costs several times as much.

use std::fmt::Debug;
use std::io::Write;
use std::time::SystemTime;

use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const LINE_CAPACITY_BYTES: usize = 512;

/// Hands each line, with its line break, to the function that it holds.
pub struct JsonLines<F>(pub F);

impl<S: Subscriber, F: Fn(&[u8]) + 'static> Layer<S> for JsonLines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line(Vec::with_capacity(LINE_CAPACITY_BYTES));
        let _ = write!(line.0, r#"{{"timestamp":"{}""#, humantime::format_rfc3339_micros(SystemTime::now()));
        line.field("level", event.metadata().level().as_str());
        event.record(&mut line);
        line.0.extend_from_slice(b"}\n");
        self.0(&line.0);
    }
}

struct Line(Vec<u8>);

impl Line {
    /// Names come from the source code, and need no escaping.
    #[inline]
    fn field(&mut self, name: &str, value: impl Serialize) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        // Writing a string or a number to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.field(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.field(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.field(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.field(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.field(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.field(field.name(), format_args!("{value:?}"));
    }
}

#[test]
fn an_event_is_one_line_of_json_whatever_its_text_holds() {
    use tracing_subscriber::prelude::*;

    let (sender, lines) = std::sync::mpsc::channel();
    let layer = JsonLines(move |line: &[u8]| sender.send(String::from_utf8(line.to_vec()).unwrap()).unwrap());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        tracing::warn!(text = "a\"\n", shown = %"\u{1b}", n = 1_u64, i = -1, x = 0.5, ok = true, no = None::<u64>, "hi");
    });

    let line = lines.recv().unwrap();
    let (time, rest) = line.strip_prefix(r#"{"timestamp":""#).unwrap().split_once('"').unwrap();
    assert!(humantime::parse_rfc3339(time).is_ok());
    let fields =
        r#","level":"WARN","message":"hi","text":"a\"\n","shown":"\u001b","n":1,"i":-1,"x":0.5,"ok":true}"#;
    assert_eq!(rest, format!("{fields}\n"));
}
