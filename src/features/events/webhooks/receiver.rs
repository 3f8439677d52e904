//! One attempt to send an event, as the Standard Webhooks specification describes it.

use std::{error::Error, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, RequestBuilder, Response, StatusCode, header};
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

impl FailureKind {
    pub fn affects_every_event(self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::Overloaded | Self::Unreachable
        )
    }
}

impl SendFailure {
    fn without_reply(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() {
            FailureKind::Unreachable
        } else {
            FailureKind::Unavailable
        };

        Self {
            message: outgoing::root_cause(error),
            kind,
            retry_after: None,
        }
    }

    fn from_reply(response: &Response) -> Self {
        let kind = match response.status() {
            StatusCode::GONE => FailureKind::Gone,
            StatusCode::TOO_MANY_REQUESTS
            | StatusCode::BAD_GATEWAY
            | StatusCode::GATEWAY_TIMEOUT => FailureKind::Overloaded,
            StatusCode::SERVICE_UNAVAILABLE => FailureKind::Unavailable,
            _ => FailureKind::Rejected,
        };

        Self {
            message: format!("it answered {}", response.status()),
            kind,
            retry_after: retry_after(response),
        }
    }
}

/// The configured receivers. A URL that is listed twice counts once.
pub fn receivers(config: &EventsConfig) -> Result<Vec<Arc<Receiver>>, Box<dyn Error>> {
    let urls_and_keys = config
        .receivers
        .iter()
        .zip(config.signing_keys.iter().cycle());

    let mut receivers: Vec<Arc<Receiver>> = Vec::new();
    for (number, (url, keys)) in urls_and_keys.enumerate() {
        let id = receiver_id(url);
        let signers = keys
            .iter()
            .map(|key| Hmac::new_from_slice(key.expose_secret()))
            .collect::<Result<_, _>>()?;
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

/// A hash of the URL without its login.
fn receiver_id(url: &Url) -> String {
    let origin = url.origin().ascii_serialization();
    let rest = &url[url::Position::BeforePath..];

    let digest = Sha256::digest(format!("{origin}{rest}"));
    BASE64_URL_SAFE_NO_PAD.encode(&digest[..12])
}

impl Receiver {
    /// Without its login and its query, either of which may be a credential.
    pub fn shown_url(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        format!("{origin}{}", self.url.path())
    }

    /// Whether this is its URL, as configured or as shown.
    pub fn is_named_by(&self, url: &Url) -> bool {
        *url == self.url || url.as_str() == self.shown_url()
    }

    pub async fn send(
        &self,
        id: &str,
        body: String,
        trace: &TraceContext,
    ) -> Result<(), SendFailure> {
        let request = self.signed_request(id, body, trace);
        let mut response = request.send().await.map_err(SendFailure::without_reply)?;
        discard_body(&mut response).await;

        if !response.status().is_success() {
            return Err(SendFailure::from_reply(&response));
        }
        Ok(())
    }

    fn signed_request(&self, id: &str, body: String, trace: &TraceContext) -> RequestBuilder {
        let timestamp = chrono::Utc::now().timestamp();
        let signatures = self.sign(&format!("{id}.{timestamp}.{body}"));

        let mut request = self
            .client
            .post(self.url.clone())
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signatures);
        for (name, value) in trace.headers() {
            request = request.header(name, value);
        }
        request.body(body)
    }

    /// One signature for each key, separated by spaces.
    fn sign(&self, content: &str) -> String {
        let mut signatures = Vec::new();
        for signer in &self.signers {
            let signature = signer.clone().chain_update(content).finalize().into_bytes();
            signatures.push(format!("v1,{}", BASE64_STANDARD.encode(signature)));
        }
        signatures.join(" ")
    }
}

async fn discard_body(response: &mut Response) {
    let mut read = 0;
    while read < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
}

/// The header holds either seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(header::RETRY_AFTER)?;
    let text = value.to_str().ok()?.trim();

    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }

    let date = chrono::DateTime::parse_from_rfc2822(text).ok()?;
    (date.to_utc() - chrono::Utc::now()).to_std().ok()
}
