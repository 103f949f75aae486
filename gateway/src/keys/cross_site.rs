//! Detects cross-site requests, with which a web page on any site can reach a loopback address.

use http::{HeaderMap, Uri, header};
use orkas_shared::loopback::is_loopback_name;

/// Browsers name the origin of every POST. Installed apps and extensions have schemes of their own.
pub fn is_from_another_site(request: &HeaderMap) -> bool {
    let Some(origin) = request.get(header::ORIGIN).map(|origin| origin.as_bytes()) else { return false };
    if origin.starts_with(b"http://") || origin.starts_with(b"https://") {
        return !Uri::try_from(origin).is_ok_and(|page| page.host().is_some_and(is_loopback_name));
    }
    origin == b"null"
}
