//! Distinguishes requests of local programs from those of web pages in a local browser.

use std::net::IpAddr;

use http::header;
use http::request::Parts;
use http::uri::Authority;

pub fn is_loopback_name(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// A page can send requests here from its own origin, or point its own host name at this machine.
pub fn is_from_local_program(request: &Parts) -> bool {
    let named = || Authority::try_from(request.headers.get(header::HOST)?.as_bytes()).ok();
    let Some(host) = request.uri.authority().cloned().or_else(named) else { return false };
    is_loopback_name(host.host())
        && request.headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
        && request.headers.get("sec-fetch-site").is_none_or(|site| site == "none" || site == "same-origin")
}
