//! Request bodies: from bytes to a domain request, or to a message that names the bad field.

mod admin;
mod correct;
mod error;
mod field;
mod fund;
#[cfg(test)]
mod properties;
mod resolve;
mod schema;
mod settle;

use std::io::Read;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request as HttpRequest},
    http::{StatusCode, header},
};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use mime::Mime;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

pub use self::{
    admin::{AcknowledgeBody, ReplayBody},
    correct::CorrectBody,
    error::BodyError,
    fund::FundBody,
    resolve::ResolveBody,
    settle::SettleBody,
};

pub const MAX_BODY_BYTES: usize = 64 * 1024;

pub async fn read<T: DeserializeOwned>(request: HttpRequest, deadline: Instant) -> Result<T, BodyError> {
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    let encoding =
        request.headers().get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
    // Half of the time at most: the work needs the rest.
    let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
    // Read even when it will be refused, or the client may see a reset connection instead of the reply.
    let bytes = match timeout_at(deadline, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            return Err(BodyError::TooLarge);
        }
        Ok(Err(_)) => return Err(BodyError::invalid("The request body was cut short")),
        Err(_) => return Err(BodyError::TooSlow),
    };
    let bytes = match encoding.as_deref() {
        None | Some(b"" | b"identity") => bytes,
        Some(b"gzip" | b"x-gzip") => inflate(MultiGzDecoder::new(&*bytes))?,
        Some(b"deflate") => inflate(ZlibDecoder::new(&*bytes))?,
        Some(_) => return Err(BodyError::invalid("Content-Encoding must be gzip or deflate, or absent")),
    };
    match content_type {
        Some(mime) if mime.essence_str() == mime::APPLICATION_JSON.essence_str() => parse(&bytes),
        _ => Err(BodyError::invalid("Content-Type must be application/json")),
    }
}

/// Stops at the limit, so that a small body cannot inflate to a large one.
fn inflate(decoder: impl Read) -> Result<Bytes, BodyError> {
    let mut inflated = Vec::new();
    match decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut inflated) {
        Ok(size) if size > MAX_BODY_BYTES => Err(BodyError::TooLarge),
        Ok(_) => Ok(inflated.into()),
        Err(_) => Err(BodyError::invalid("The request body is not compressed as Content-Encoding says")),
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BodyError> {
    // Honours the byte order mark that Windows tools put in front.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(BodyError::invalid("The request body is not valid UTF-8"));
    }
    field::object("The request body", &text)
}
