//! One attempt to send an event, as the Standard Webhooks specification describes it.

use std::{error::Error, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Response, StatusCode, header};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    config::EventsConfig,
    runtime::{outgoing, telemetry::TraceContext},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The body is read only so that the connection can be used again.
const MAX_REPLY_BYTES: usize = 16 * 1024;

pub struct Receiver {
    /// Stays the same when only the URL's login changes.
    pub id: String,
    /// Its position in `WEBHOOK_URL`, by which logs and metrics name it.
    pub number: usize,
    url: Url,
    client: Client,
    signers: Vec<Hmac<Sha256>>,
}

pub struct SendFailure {
    /// It holds no part of the URL or of the reply's body.
    pub message: String,
    pub kind: FailureKind,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// It may be this event that the receiver does not like.
    Rejected,
    /// Any other event would have failed too.
    Unavailable,
    /// It, or a proxy before it, asks for less.
    Overloaded,
    /// No connection could be made, which may be this instance's fault.
    Unreachable,
    /// 410: the receiver wants no more.
    Gone,
}

pub fn receivers(config: &EventsConfig) -> Result<Vec<Arc<Receiver>>, Box<dyn Error>> {
    let mut receivers: Vec<Arc<Receiver>> = Vec::new();
    for (number, (url, keys)) in config
        .receivers
        .iter()
        .zip(config.signing_keys.iter().cycle())
        .enumerate()
    {
        let signers = keys
            .iter()
            .map(|key| Hmac::new_from_slice(key.expose_secret()))
            .collect::<Result<_, _>>()?;
        let identity = format!(
            "{}{}",
            url.origin().ascii_serialization(),
            &url[url::Position::BeforePath..]
        );
        let id = BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(identity)[..12]);
        let client = outgoing::client()
            .timeout(TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        if receivers.iter().all(|known| known.id != id) {
            receivers.push(Arc::new(Receiver {
                id,
                number,
                url: url.clone(),
                client,
                signers,
            }));
        }
    }
    Ok(receivers)
}

impl Receiver {
    /// Without its login and its query, either of which may be a credential.
    pub fn shown_url(&self) -> String {
        format!(
            "{}{}",
            self.url.origin().ascii_serialization(),
            self.url.path()
        )
    }

    pub fn goes_by(&self, url: &Url) -> bool {
        *url == self.url || url.as_str() == self.shown_url()
    }

    pub async fn send(
        &self,
        id: &str,
        body: String,
        trace: &TraceContext,
    ) -> Result<(), SendFailure> {
        let timestamp = chrono::Utc::now().timestamp();
        let signed = format!("{id}.{timestamp}.{body}");
        let sign = |signer: &Hmac<Sha256>| {
            let signature = signer.clone().chain_update(&signed).finalize().into_bytes();
            format!("v1,{}", BASE64_STANDARD.encode(signature))
        };
        let request = (self.client.post(self.url.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header(
                "webhook-signature",
                self.signers.iter().map(sign).collect::<Vec<_>>().join(" "),
            );
        let request = trace.headers().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        let mut response = request.body(body).send().await.map_err(|error| {
            let kind = if error.is_connect() {
                FailureKind::Unreachable
            } else {
                FailureKind::Unavailable
            };
            SendFailure {
                message: outgoing::root_cause(error),
                kind,
                retry_after: None,
            }
        })?;
        let mut read = 0;
        while read < MAX_REPLY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            read += chunk.len();
        }
        let kind = match response.status() {
            status if status.is_success() => return Ok(()),
            StatusCode::GONE => FailureKind::Gone,
            StatusCode::TOO_MANY_REQUESTS
            | StatusCode::BAD_GATEWAY
            | StatusCode::GATEWAY_TIMEOUT => FailureKind::Overloaded,
            StatusCode::SERVICE_UNAVAILABLE => FailureKind::Unavailable,
            _ => FailureKind::Rejected,
        };
        let message = format!("it answered {}", response.status());
        Err(SendFailure {
            message,
            kind,
            retry_after: retry_after(&response),
        })
    }
}

/// In seconds, or as a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response
        .headers()
        .get(header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .trim();
    let until = || {
        (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now())
            .to_std()
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
