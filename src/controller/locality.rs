//! Whether a request was made on this machine, which is all that guards a service without a real
//! secret.

use std::net::IpAddr;

use axum::http::{header, request::Parts, uri::Authority};

const PROXY_HEADERS: [&str; 4] = [
    "Forwarded",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Real-IP",
];

/// Says what shows that the request came from another machine, if anything does.
pub fn sign_of_elsewhere(request: &Parts) -> Option<String> {
    for name in PROXY_HEADERS {
        if request.headers.contains_key(name) {
            return Some(format!(
                "its {name} header shows that it came through a proxy"
            ));
        }
    }

    if !names_only_this_machine(request) {
        return Some("its Host is not this machine".to_owned());
    }
    None
}

/// A request names its host in any number of `Host` headers, and perhaps in its URI.
fn names_only_this_machine(request: &Parts) -> bool {
    let is_local = |authority: &Authority| is_this_machine(authority.host());

    let headers_are_local = request
        .headers
        .get_all(header::HOST)
        .iter()
        .all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|host| is_local(&host)));
    headers_are_local && request.uri.authority().is_none_or(is_local)
}

/// The name is not resolved, because a stranger can make their own name resolve to a loopback
/// address.
fn is_this_machine(host: &str) -> bool {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return address.to_canonical().is_loopback() || address.is_unspecified();
    }

    let last_label = host.trim_end_matches('.').rsplit('.').next();
    last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
}
