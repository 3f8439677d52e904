//! Reads a request's body as JSON, or fails with a message that names the bad field.

mod field;
#[cfg(test)]
mod properties;
pub mod schema;

use std::{iter::successors, str::FromStr, time::Duration};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::{HeaderMap, HeaderName, header},
};
use futures_util::TryStreamExt;
use http_body_util::LengthLimitError;
use mime::Mime;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::field::{Field, object, required};
use crate::{domain::ErrorCode, service::Error};

/// Applies to a body as it is sent, and again after inflating.
pub const MAX_BODY_BYTES: usize = 64 * 1024;
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub async fn read<T: DeserializeOwned>(request: Request, deadline: Instant) -> Result<T, Error> {
    parse(&read_bytes(request, deadline).await?)
}

pub async fn read_bytes(request: Request, deadline: Instant) -> Result<Bytes, Error> {
    let (parts, body) = request.into_parts();
    // The body gets half of the time at most, because the work needs the rest.
    let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;

    // Even a body that will be refused is read, or the client may see a reset connection instead
    // of the reply.
    if is_declared_too_large(&parts.headers) {
        if !parts.headers.contains_key(header::EXPECT) {
            discard_in_background(body);
        }
        return Err(too_large());
    }
    let bytes = match timeout_at(deadline, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(read) => read.map_err(unreadable)?,
        Err(_) => return Err(too_slow()),
    };

    if has_unknown_encoding(&parts.headers) {
        return Err(Error::invalid(
            "Content-Encoding must be gzip or deflate, or absent",
        ));
    }
    if !is_json(&parts.headers) {
        return Err(Error::invalid("Content-Type must be application/json"));
    }
    Ok(bytes)
}

fn discard_in_background(body: Body) {
    let discard = body.into_data_stream().try_for_each(async |_| Ok(()));
    tokio::spawn(timeout(DISCARD_TIME, discard));
}

/// The layer that inflates a body removes this header, so any encoding that is left is unknown.
fn has_unknown_encoding(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|encoding| !encoding.is_empty() && encoding != "identity")
}

fn is_json(headers: &HeaderMap) -> bool {
    parse_header::<Mime>(headers, header::CONTENT_TYPE)
        .is_some_and(|mime| mime.essence_str() == mime::APPLICATION_JSON.essence_str())
}

pub fn is_declared_too_large(headers: &HeaderMap) -> bool {
    parse_header::<u64>(headers, header::CONTENT_LENGTH)
        .is_some_and(|length| length > MAX_BODY_BYTES as u64)
}

fn parse_header<T: FromStr>(headers: &HeaderMap, name: HeaderName) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

fn too_large() -> Error {
    Error::other(
        ErrorCode::BodyTooLarge,
        "The request body is larger than 64 KiB",
    )
}

fn too_slow() -> Error {
    Error::other(
        ErrorCode::RequestTimeout,
        "The request body did not arrive in time",
    )
}

fn unreadable(error: axum::Error) -> Error {
    let mut causes = successors(Some(&error as &dyn std::error::Error), |cause| {
        (*cause).source()
    });
    if causes.any(|cause| cause.is::<LengthLimitError>()) {
        return too_large();
    }

    Error::invalid("The request body was cut short, or is not compressed as Content-Encoding says")
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    // This honours the byte order mark that Windows tools put in front.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::invalid("The request body is not valid UTF-8"));
    }

    object("The request body", &text)
}
