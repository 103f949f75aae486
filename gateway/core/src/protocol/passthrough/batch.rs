//! The lines of a batch's input file and of its results.

use bytes::Bytes;

use super::MESSAGE_BATCHES;
use crate::error::{ErrorKind, GatewayError};
use crate::json::{self, Json};
use crate::protocol::object::ObjectKind;
use crate::protocol::references::{ReferenceKind, References, places};

/// What an upload's scan holds is not counted as a body. Past this, the file is read back when a batch names it.
const MAX_REFERENCES_IN_UPLOAD: usize = 256;

/// Stands for the model of a request that names none.
pub const DEFAULT_MODEL: &str = "(the provider's default)";

/// Cuts a body that arrives in chunks after its last line break.
#[derive(Default)]
pub struct LineBuffer(Vec<u8>);

impl LineBuffer {
    /// Returns the lines that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let Some(end) = memchr::memrchr(b'\n', chunk) else {
            self.0.extend_from_slice(chunk);
            return Vec::new();
        };
        self.0.extend_from_slice(&chunk[..=end]);
        std::mem::replace(&mut self.0, chunk[end + 1..].to_vec())
    }

    pub fn buffered(&self) -> usize {
        self.0.len()
    }

    /// Returns the line that has no end yet.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// Collects what the requests in a batch's input file name, as the file goes by.
pub struct BatchScanner {
    buffer: LineBuffer,
    max_line_bytes: usize,
    /// Whether it reads the whole form of an upload, and not the file alone.
    is_form: bool,
    lines: usize,
    references: References,
    error: Option<GatewayError>,
}

impl BatchScanner {
    pub fn of_file(max_line_bytes: usize) -> Self {
        let (buffer, references) = (LineBuffer::default(), References::with_models());
        Self { buffer, max_line_bytes, is_form: false, lines: 0, references, error: None }
    }

    /// The form is not taken apart. Every line of it that could begin a request is read as one, so the
    /// result holds however the provider divides the form.
    pub fn of_form(max_line_bytes: usize) -> Self {
        Self { is_form: true, ..Self::of_file(max_line_bytes) }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if self.has_failed() {
            return;
        }
        let lines = self.buffer.push(chunk);
        lines.split_inclusive(|byte| *byte == b'\n').for_each(|line| self.read_line(line));
        if self.buffer.buffered() > self.max_line_bytes {
            self.lines += 1;
            self.fail(&format!("is over the gateway's limit of {} bytes", self.max_line_bytes));
        }
    }

    pub fn buffered(&self) -> usize {
        self.buffer.buffered()
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn finish(&mut self) -> Result<References, GatewayError> {
        let last = self.buffer.take();
        self.read_line(&last);
        if !self.is_form && self.references.is_empty() {
            self.fail("is not a request");
        }
        self.error.take().map_or_else(|| Ok(std::mem::take(&mut self.references)), Err)
    }

    fn read_line(&mut self, line: &[u8]) {
        self.lines += 1;
        let line = json::without_byte_order_mark(line).trim_ascii();
        if line.is_empty() || self.has_failed() {
            return;
        }
        // Some readers end a line at a carriage return.
        let request = Json::parse_object(line, ["body"]).filter(|_| !line.contains(&b'\r'));
        match request {
            Some((request, [body])) if self.is_form || body.is_object() => {
                self.references.read(request, &places::BATCH_LINE);
                if !body.get("model").has_text() {
                    self.references.add(ReferenceKind::Model, DEFAULT_MODEL);
                }
            }
            None if self.is_form && is_plain_text(line) => {}
            _ => self.fail("is not a request"),
        }
        if self.is_form && self.references.distinct() > MAX_REFERENCES_IN_UPLOAD {
            self.fail("names too many objects to check while it is uploaded");
        }
    }

    fn fail(&mut self, cause: &str) {
        let message = format!("line {} of the batch's file {cause}", self.lines);
        self.error.get_or_insert(ErrorKind::InvalidRequest.error(message));
        self.buffer.take();
        self.references = References::default();
    }
}

/// Whether a line of a form neither holds a part of a request nor declares an encoding that could hide one.
fn is_plain_text(line: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(line) else { return false };
    let text = text.to_ascii_lowercase();
    !text.contains(['{', '\0'])
        && !text.contains("-encoding")
        && !text.replace("charset=utf-8", "").contains("charset")
}

/// Returns the model's reply in a line of a batch's results, and what the provider may keep it as.
pub fn result_reply(line: &[u8]) -> Option<(&[u8], Option<ObjectKind>)> {
    let (_, [response, result]) = Json::parse_object(line, ["response", "result"])?;
    let reply = response.get("body").present().or(result.get("message").present())?;
    let kind = match reply.get("object").spelling() {
        "response" => Some(ObjectKind::Response),
        "chat.completion" => Some(ObjectKind::Completion),
        _ => None,
    };
    Some((reply.raw(), kind))
}

/// Replaces the `results_url` of a message batch, or of each in a page, by a path. Anthropic's SDKs would take
/// the gateway's key to the provider's own address, and they resolve a path against their base URL.
pub fn with_relative_results_urls(body: Bytes) -> Bytes {
    let Ok(reply) = Json::parse(&body) else { return body };
    let (mut rewritten, mut at) = (Vec::new(), 0);
    for batch in reply.get("data").items().chain([reply]) {
        let [id, url] = batch.pick(["id", "results_url"]);
        let Some(id) = id.text().filter(|_| url.is_string()) else { continue };
        let Some(span) = url.span_in(&body).filter(|span| span.start >= at) else { continue };
        rewritten.extend_from_slice(&body[at..span.start]);
        rewritten.extend(json::quote(&format!("/v1{MESSAGE_BATCHES}/{id}/results")).bytes());
        at = span.end;
    }
    rewritten.extend_from_slice(&body[at..]);
    rewritten.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"{"custom_id":"é","body":{"model":"m","previous_response_id":"resp_1"}}"#;

    fn scan(mut scanner: BatchScanner, text: &str, chunk_bytes: usize) -> Result<Vec<String>, String> {
        text.as_bytes().chunks(chunk_bytes).for_each(|chunk| scanner.push(chunk));
        let references = scanner.finish().map_err(|error| error.message)?;
        Ok(references.iter().map(|(reference, _)| reference.id.clone()).collect())
    }

    #[test]
    fn a_file_names_the_same_however_it_is_saved_or_cut() {
        for file in [LINE.to_owned(), format!("\u{feff}{LINE}\r\n\r\n  {LINE}\r\n")] {
            let form = format!("--b\r\nContent-Disposition: form-data; name=file\r\n\r\n{file}\r\n--b--\r\n");
            for chunk_bytes in 1..form.len() {
                assert_eq!(scan(BatchScanner::of_file(200), &file, chunk_bytes).unwrap(), ["resp_1", "m"]);
                assert_eq!(scan(BatchScanner::of_form(200), &form, chunk_bytes).unwrap(), ["resp_1", "m"]);
            }
        }
    }

    #[test]
    fn a_file_that_could_be_read_in_another_way_is_not_passed() {
        let wide: String = LINE.chars().flat_map(|letter| [letter, '\0']).collect();
        let encoded = "Content-Transfer-Encoding: base64\r\n\r\ne30=".to_owned();
        let long = LINE.replace('é', &"x".repeat(300));
        for file in [LINE.replace(',', ",\n"), LINE.replace(',', ",\r"), LINE.repeat(2), wide, encoded, long]
        {
            assert!(scan(BatchScanner::of_form(200), &file, 16).is_err(), "{file}");
            assert!(
                scan(BatchScanner::of_file(200), &file, 16).unwrap_err().starts_with("line 1 "),
                "{file}"
            );
        }
        assert!(scan(BatchScanner::of_file(200), "", 16).is_err());
    }
}
