//! Request bodies: from bytes to a domain request, or to a message that names the field at fault.

mod field;
mod fund;
#[cfg(test)]
mod properties;
mod schema;
mod settle;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request as HttpRequest},
    http::{StatusCode, header},
};
use mime::Mime;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

pub use self::{fund::FundBody, settle::SettleBody};
use crate::service::Error;

pub const MAX_BODY_BYTES: usize = 64 * 1024;

pub async fn read<T: DeserializeOwned>(request: HttpRequest, deadline: Instant) -> Result<T, Error> {
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    // Half of the time at most: the work needs the rest.
    let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
    // Read even when it will be refused, or the client may see a reset connection instead of the reply.
    let bytes = match timeout_at(deadline, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            return Err(Error::BodyTooLarge);
        }
        Ok(Err(_)) => return Err(Error::invalid("The request body was cut short")),
        Err(_) => return Err(Error::BodyTooSlow),
    };
    match content_type {
        Some(mime) if mime.essence_str() == mime::APPLICATION_JSON.essence_str() => parse(&bytes),
        _ => Err(Error::invalid("Content-Type must be application/json")),
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    // Honours the byte order mark that Windows tools put in front.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::invalid("The request body is not valid UTF-8"));
    }
    field::object("The request body", &text)
}
