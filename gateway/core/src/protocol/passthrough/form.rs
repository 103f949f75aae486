//! Finds the fields of a multipart form, in place. A form that servers could read in two ways is refused.

use std::ops::Range;

use http::{HeaderMap, header};
use memchr::memmem;

use crate::error::{ErrorKind, GatewayError};

/// The parameters of a form's content type; `None` for any other body.
pub fn parameters(request: &HeaderMap) -> Option<&str> {
    let (kind, parameters) = request.get(header::CONTENT_TYPE)?.to_str().ok()?.split_once(';')?;
    kind.trim().eq_ignore_ascii_case("multipart/form-data").then_some(parameters)
}

pub struct Field {
    pub name: String,
    pub value: Range<usize>,
    pub is_file: bool,
}

pub fn model(parameters: &str, body: &[u8]) -> Result<Option<Range<usize>>, GatewayError> {
    let mut models = Vec::new();
    each_field(parameters, body, |field| {
        if field.name.eq_ignore_ascii_case("model") && models.len() < 2 {
            models.push(field.value);
        }
    })?;
    if models.len() > 1 {
        Err(ErrorKind::InvalidRequest.error("`model` is given twice"))
    } else {
        Ok(models.pop())
    }
}

pub fn each_field(parameters: &str, body: &[u8], mut visit: impl FnMut(Field)) -> Result<(), GatewayError> {
    let malformed = || ErrorKind::InvalidRequest.error("the body is not a valid multipart form");
    let delimiter = format!("--{}", only(parameters, "boundary").ok_or_else(malformed)?);
    let mut delimiters = memmem::find_iter(body, &delimiter);
    // A server that ignores the content type could read JSON that stood before the first part.
    let first = delimiters.next().filter(|at| !body[..*at].contains(&b'{')).ok_or_else(malformed)?;
    let mut start = first + delimiter.len();
    for end in delimiters {
        let part = &body[start..end];
        let length =
            memmem::find(part, b"\r\n\r\n").filter(|_| part.ends_with(b"\r\n")).ok_or_else(malformed)?;
        let head = String::from_utf8_lossy(&part[..length]);
        let name = name(&head).ok_or_else(malformed)?.to_owned();
        visit(Field {
            name,
            value: (start + length + 4).min(end - 2)..end - 2,
            is_file: head.contains("filename="),
        });
        start = end + delimiter.len();
    }
    if body[start..].trim_ascii_end() == b"--" { Ok(()) } else { Err(malformed()) }
}

fn name(head: &str) -> Option<&str> {
    let lines = head.strip_prefix("\r\n")?.split("\r\n");
    let mut name = None;
    for line in lines {
        let is_one_line = !line.starts_with([' ', '\t']) && !line.contains(['\r', '\n']);
        let (header, value) = line.split_once(':').filter(|_| is_one_line)?;
        let is_named = |wanted: &str| header.trim().eq_ignore_ascii_case(wanted);
        let is_encoded =
            !["binary", "8bit", "7bit"].iter().any(|plain| value.trim().eq_ignore_ascii_case(plain));
        if (is_named("content-transfer-encoding") && is_encoded)
            || (is_named("content-disposition") && name.replace(only(value, "name")?).is_some())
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

    fn read(parts: &[(&str, &str)]) -> Result<Option<String>, GatewayError> {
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
