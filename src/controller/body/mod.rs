//! Reads a request's body as JSON, or fails with a message that names the bad field.

mod field;
#[cfg(test)]
mod properties;
pub mod schema;

use std::{iter::successors, time::Duration};

use axum::{
    body::{Bytes, to_bytes},
    extract::Request,
    http::{HeaderMap, header},
};
use futures_util::TryStreamExt;
use http_body_util::LengthLimitError;
use mime::Mime;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::field::{Field, object, required};
use crate::{domain::ErrorCode, service::Error};

/// It holds both for a body as it is sent, and after inflating.
pub const MAX_BODY_BYTES: usize = 64 * 1024;
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub async fn read<T: DeserializeOwned>(request: Request, deadline: Instant) -> Result<T, Error> {
    parse(&read_bytes(request, deadline).await?)
}

pub async fn read_bytes(request: Request, deadline: Instant) -> Result<Bytes, Error> {
    let (parts, body) = request.into_parts();
    // The body gets half of the time at most, because the work needs the rest.
    let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
    if is_declared_too_large(&parts.headers) {
        // What is on its way is taken in for a moment, for the same reason as below.
        if !parts.headers.contains_key(header::EXPECT) {
            tokio::spawn(timeout(
                DISCARD_TIME,
                body.into_data_stream().try_for_each(async |_| Ok(())),
            ));
        }
        return Err(too_large());
    }
    // It is read even when it will be refused, or the client may see a reset connection instead of the reply.
    let bytes = timeout_at(deadline, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| too_slow())?;
    let bytes = bytes.map_err(unreadable)?;
    // The layer that inflates a body removes this header, so any encoding that is left is unknown.
    if parts
        .headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|it| !it.is_empty() && it != "identity")
    {
        return Err(Error::invalid(
            "Content-Encoding must be gzip or deflate, or absent",
        ));
    }
    match parts
        .headers
        .get(header::CONTENT_TYPE)
        .and_then(|it| it.to_str().ok()?.parse::<Mime>().ok())
    {
        Some(mime) if mime.essence_str() == mime::APPLICATION_JSON.essence_str() => Ok(bytes),
        _ => Err(Error::invalid("Content-Type must be application/json")),
    }
}

pub fn is_declared_too_large(headers: &HeaderMap) -> bool {
    let length = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    length > Some(MAX_BODY_BYTES as u64)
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
