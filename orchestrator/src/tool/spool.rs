//! Buffers a reply until it is parsed. A large one goes to a file so that it can be read at full speed, because
//! backpressure could make a write that has happened time out.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use super::error::ToolError;

const MAX_BYTES_IN_MEMORY: usize = 256 << 10;
/// A parsed value or key takes about this much memory besides its text.
const BYTES_PER_VALUE: usize = 100;

#[derive(Default)]
pub struct Spool {
    /// The file has no name, so nothing is left of it after a crash.
    file: Option<File>,
    bytes_in_file: usize,
    /// The bytes that follow those in the file.
    rest: Vec<u8>,
    has_file_failed: bool,
    separators: usize,
}

impl Spool {
    pub fn push(&mut self, bytes: &[u8]) {
        self.separators += bytes.iter().filter(|byte| matches!(byte, b',' | b':' | b'[')).count();
        self.rest.extend_from_slice(bytes);
        if self.bytes() > MAX_BYTES_IN_MEMORY
            && !self.has_file_failed
            && let Err(error) = self.move_to_file()
        {
            tracing::warn!(%error, "a tool's large reply stays in memory, since TMPDIR cannot be written");
            self.has_file_failed = true;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes_in_file + self.rest.len()
    }

    /// Estimates the memory that the reply would take if it were parsed as JSON.
    pub fn parsed_bytes(&self) -> usize {
        self.bytes() + self.separators * BYTES_PER_VALUE
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, ToolError> {
        let Some(file) = &self.file else { return Ok(self.rest) };
        let mut bytes = vec![0; self.bytes()];
        let (start, rest) = bytes.split_at_mut(self.bytes_in_file);
        file.read_exact_at(start, 0)?;
        rest.copy_from_slice(&self.rest);
        Ok(bytes)
    }

    fn move_to_file(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.file.insert(file).write_all(&self.rest)?;
        self.bytes_in_file += std::mem::take(&mut self.rest).len();
        Ok(())
    }
}

impl From<String> for Spool {
    fn from(text: String) -> Self {
        let mut spool = Self::default();
        spool.push(text.as_bytes());
        spool
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_leaves_memory_and_comes_back_whole_even_if_its_file_fills_up() {
        let whole: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
        let (start, end) = whole.split_at(600_000);
        let mut spool = Spool::default();
        start.chunks(7000).for_each(|chunk| spool.push(chunk));
        assert_eq!((spool.bytes(), spool.rest.capacity()), (600_000, 0));

        let writable = spool.file.replace(File::open("/dev/null").unwrap());
        end.chunks(7000).for_each(|chunk| spool.push(chunk));
        assert_eq!(spool.rest.len(), 400_000);
        spool.file = writable;
        assert!(spool.into_bytes().is_ok_and(|bytes| bytes == whole));
    }

    #[test]
    fn many_small_values_weigh_more_than_their_text() {
        assert_eq!(Spool::from("[0,0,0]".to_owned()).parsed_bytes(), 7 + 3 * BYTES_PER_VALUE);
    }
}
