//! Log lines are gathered and written by one thread, so a request never waits for a slow reader.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_millis(50);
const MAX_BACKLOG_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
}

#[derive(Default)]
pub struct BatchedStderr {
    backlog: Mutex<Backlog>,
    /// This is locked while writing, which keeps batches in order.
    writing: Mutex<Vec<u8>>,
}

impl BatchedStderr {
    pub fn start() -> &'static Self {
        let stderr: &Self = Box::leak(Box::default());
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(INTERVAL);
                stderr.drain();
            }
        });
        stderr
    }

    pub fn drain(&self) {
        let mut batch = self.writing.lock();
        let dropped = {
            let mut backlog = self.backlog.lock();
            std::mem::swap(&mut backlog.lines, &mut batch);
            std::mem::take(&mut backlog.dropped)
        };
        // If standard error is closed, there is nowhere to report that.
        let _ = io::stderr().write_all(&batch);
        batch.clear();
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped because standard error is read too slowly");
        }
    }

    pub fn push(&self, line: &[u8]) {
        let mut backlog = self.backlog.lock();
        if backlog.lines.len() < MAX_BACKLOG_BYTES {
            backlog.lines.extend_from_slice(line);
        } else {
            backlog.dropped += 1;
        }
    }
}
