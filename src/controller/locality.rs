//! Whether a request was made on this machine, which is all that guards a service without a real secret.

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
    if let Some(name) = PROXY_HEADERS
        .into_iter()
        .find(|name| request.headers.contains_key(*name))
    {
        return Some(format!(
            "its {name} header shows that it came through a proxy"
        ));
    }
    let hosts = request
        .headers
        .get_all(header::HOST)
        .iter()
        .map(|host| Authority::try_from(host.as_bytes()).ok());
    let mut named = hosts.chain(request.uri.authority().cloned().map(Some));
    named
        .any(|host| !host.is_some_and(|it| is_this_machine(it.host())))
        .then(|| "its Host is not this machine".to_owned())
}

/// The name is not resolved, because a stranger can make their own name resolve to a loopback address.
fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host
            .trim_end_matches('.')
            .rsplit('.')
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case("localhost")),
    }
}
