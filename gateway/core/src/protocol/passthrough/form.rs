//! Finds the `model` field of a multipart form, in place. A form that servers could read in two ways is refused.

use std::ops::Range;

use http::{HeaderMap, header};
use memchr::memmem;

const MALFORMED: &str = "the body is not a valid multipart form";

/// The parameters of a form's content type; `None` for any other body.
pub fn parameters(request: &HeaderMap) -> Option<&str> {
    let (kind, parameters) = request.get(header::CONTENT_TYPE)?.to_str().ok()?.split_once(';')?;
    kind.trim().eq_ignore_ascii_case("multipart/form-data").then_some(parameters)
}

pub fn model(parameters: &str, body: &[u8]) -> Result<Option<Range<usize>>, &'static str> {
    let delimiter = format!("--{}", only(parameters, "boundary").ok_or(MALFORMED)?);
    let mut delimiters = memmem::find_iter(body, &delimiter);
    let (mut start, mut model) = (delimiters.next().ok_or(MALFORMED)? + delimiter.len(), None);
    for end in delimiters {
        let part = &body[start..end];
        let head = memmem::find(part, b"\r\n\r\n").filter(|_| part.ends_with(b"\r\n")).ok_or(MALFORMED)?;
        if name(&String::from_utf8_lossy(&part[..head])).ok_or(MALFORMED)?.eq_ignore_ascii_case("model") {
            let value = (start + head + 4).min(end - 2)..end - 2;
            if model.replace(value).is_some() {
                return Err("`model` is given twice");
            }
        }
        start = end + delimiter.len();
    }
    if body[start..].trim_ascii_end() == b"--" { Ok(model) } else { Err(MALFORMED) }
}

fn name(head: &str) -> Option<&str> {
    let lines = head.strip_prefix("\r\n")?.split("\r\n");
    let mut name = None;
    for line in lines {
        let is_one_line = !line.starts_with([' ', '\t']) && !line.contains(['\r', '\n']);
        let (header, value) = line.split_once(':').filter(|_| is_one_line)?;
        if header.trim().eq_ignore_ascii_case("content-disposition")
            && name.replace(only(value, "name")?).is_some()
        {
            return None;
        }
    }
    name
}

/// The value of a parameter that is given once, with no escapes.
fn only<'a>(parameters: &'a str, wanted: &str) -> Option<&'a str> {
    let pairs = parameters.split(';').filter_map(|pair| pair.trim().split_once('='));
    let mut given = pairs.filter(|(name, _)| {
        name.split('*').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(wanted))
    });
    let (name, value) = given.next()?;
    let value = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value);
    let is_plain = name.len() == wanted.len() && value == value.trim() && !value.contains(['\\', '%', '"']);
    (is_plain && !value.is_empty() && given.next().is_none()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(parts: &[(&str, &str)]) -> Result<Option<String>, &'static str> {
        let part = |(name, value): &(&str, &str)| {
            format!("--b\r\nContent-Disposition: form-data; {name}\r\n\r\n{value}\r\n")
        };
        let body = parts.iter().map(part).collect::<String>() + "--b--\r\n";
        Ok(model(" boundary=\"b\"", body.as_bytes())?.map(|span| body[span].to_owned()))
    }

    #[test]
    fn the_model_is_found_wherever_it_stands_and_only_if_unambiguous() {
        let file = (r#"name="file"; filename="a;b é.wav""#, "name=\"model\"\r\n\r\nx");
        assert_eq!(read(&[file, ("name=model", "whisper-1")]), Ok(Some("whisper-1".to_owned())));
        assert_eq!(read(&[file]), Ok(None));
        for second in
            [r#"name="Model""#, "name*=utf-8''model", r#"name="x"; name="model""#, r#"name="mo\del""#]
        {
            assert!(read(&[("name=model", "cheap"), (second, "dear")]).is_err(), "{second}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_body_gives_a_span_within_it_or_an_error(
            body in "(--b|--|\r\n|\r\n\r\n|content-disposition:;name=model|x){0,14}",
        ) {
            if let Ok(Some(span)) = model("boundary=b", body.as_bytes()) {
                assert!(body.get(span).is_some());
            }
        }
    }
}
