//! The JSON-RPC calls, bounded in time and size.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use reqwest::{Client, Response, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty, info_span};
use url::Url;

use super::error::{ChainError, Outage};
use crate::{
    config::ChainConfig,
    domain::Timestamp,
    runtime::{
        outgoing,
        telemetry::{TraceContext, within_trace},
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// A node allows itself 10 s for `getEvents`.
const BACKGROUND_CALL_TIMEOUT: Duration = Duration::from_secs(15);
pub const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Rpc {
    client: Client,
    call_timeout: Duration,
    url: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub ledger: u32,
    pub created_at: Option<UnixTime>,
    pub envelope_xdr: Option<String>,
    pub result_xdr: String,
    pub result_meta_xdr: String,
}

/// Seconds, which some versions send as a string.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct UnixTime(Value);

impl UnixTime {
    pub fn timestamp(&self) -> Option<Timestamp> {
        let seconds = self.0.as_i64().or_else(|| self.0.as_str()?.parse().ok())?;
        let millis = seconds.checked_mul(1000)?;
        Some(Timestamp(bson::DateTime::from_millis(millis)))
    }
}

#[derive(Deserialize)]
#[serde(
    tag = "status",
    rename_all = "SCREAMING_SNAKE_CASE",
    rename_all_fields = "camelCase"
)]
enum Lookup {
    Success(Transaction),
    Failed,
    NotFound,
}

#[derive(Deserialize)]
#[serde(
    tag = "status",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
enum Health {
    Healthy {
        oldest_ledger: Option<u32>,
        latest_ledger: Option<u32>,
    },
}

pub enum Start<'a> {
    /// From the first ledger up to, and without, the second.
    Ledgers(u32, Option<u32>),
    After(&'a str),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventsReply {
    pub events: Vec<ListedEvent>,
    pub cursor: String,
    pub latest_ledger: u32,
    pub oldest_ledger: Option<u32>,
    pub latest_ledger_close_time: Option<UnixTime>,
    pub oldest_ledger_close_time: Option<UnixTime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedEvent {
    pub tx_hash: String,
    pub ledger_closed_at: Option<String>,
    pub in_successful_contract_call: Option<bool>,
}

#[derive(Deserialize)]
struct LedgerEntry {
    key: String,
    xdr: String,
}

#[derive(Deserialize)]
struct Reply<T> {
    result: Option<T>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct RpcError {
    code: i64,
}

impl Rpc {
    pub fn new(config: &ChainConfig) -> reqwest::Result<Self> {
        Ok(Self {
            client: outgoing::client()
                .default_headers(config.headers.clone())
                .build()?,
            call_timeout: CALL_TIMEOUT,
            url: config.rpc_url.clone(),
        })
    }

    pub fn for_background(&self) -> Self {
        Self {
            call_timeout: BACKGROUND_CALL_TIMEOUT,
            ..self.clone()
        }
    }

    /// `hash` is 64 hex digits; the node rejects a `0x`.
    pub async fn successful_transaction(
        &self,
        hash: &str,
        deadline: Instant,
    ) -> Result<Transaction, ChainError> {
        let params = json!({ "hash": hash });
        match self.call("getTransaction", Some(params), deadline).await? {
            Lookup::Success(transaction) => Ok(transaction),
            Lookup::Failed => Err(ChainError::Failed),
            Lookup::NotFound => Err(ChainError::NotFound),
        }
    }

    /// The node's oldest and latest ledger. A node that has fallen behind the network answers with
    /// an error.
    pub async fn health(&self, deadline: Instant) -> Result<Option<(u32, u32)>, ChainError> {
        let Health::Healthy {
            oldest_ledger,
            latest_ledger,
        } = self.call("getHealth", None, deadline).await?;
        Ok(oldest_ledger.zip(latest_ledger))
    }

    pub async fn passphrase(&self, deadline: Instant) -> Result<String, ChainError> {
        #[derive(Deserialize)]
        struct Network {
            passphrase: String,
        }

        let network: Network = self.call("getNetwork", None, deadline).await?;
        Ok(network.passphrase)
    }

    pub async fn events(
        &self,
        contract: &str,
        start: Start<'_>,
        limit: usize,
        deadline: Instant,
    ) -> Result<EventsReply, ChainError> {
        let filters = json!([{ "type": "contract", "contractIds": [contract] }]);
        let mut params = json!({ "filters": filters, "pagination": { "limit": limit } });
        match start {
            Start::Ledgers(first, end) => {
                params["startLedger"] = first.into();
                if let Some(end) = end {
                    params["endLedger"] = end.into();
                }
            }
            Start::After(cursor) => params["pagination"]["cursor"] = cursor.into(),
        }
        self.call("getEvents", Some(params), deadline).await
    }

    /// By key, with the ledger at which they were read. Keys that do not exist are left out.
    pub async fn ledger_entries(
        &self,
        keys: BTreeSet<&String>,
        deadline: Instant,
    ) -> Result<(HashMap<String, String>, u32), ChainError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entries {
            entries: Option<Vec<LedgerEntry>>,
            latest_ledger: u32,
        }

        if keys.is_empty() {
            return Ok((HashMap::new(), 0));
        }

        let params = json!({ "keys": keys });
        let reply: Entries = self
            .call("getLedgerEntries", Some(params), deadline)
            .await?;

        let entries = reply.entries.into_iter().flatten();
        let by_key = entries.map(|entry| (entry.key, entry.xdr)).collect();
        Ok((by_key, reply.latest_ledger))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Option<Value>,
        deadline: Instant,
    ) -> Result<T, ChainError> {
        let span = within_trace(|| {
            info_span!(
                "chain call",
                otel.kind = "client",
                otel.status_code = Empty,
                rpc.method = method
            )
        });
        let result = self
            .send(method, params, deadline)
            .instrument(span.clone())
            .await;

        if result.is_err() {
            span.record("otel.status_code", "error");
        }
        result
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Option<Value>,
        deadline: Instant,
    ) -> Result<T, ChainError> {
        let mut request = json!({ "jsonrpc": "2.0", "id": 1, "method": method });
        if let Some(params) = params {
            request["params"] = params;
        }

        // Half of what is left at most: the lock and the write need the rest.
        let time_left = deadline.saturating_duration_since(Instant::now());
        let timeout = self.call_timeout.min(time_left / 2);

        let mut post = self
            .client
            .post(self.url.clone())
            .json(&request)
            .timeout(timeout);
        let trace = TraceContext::of(&Span::current());
        for (name, value) in trace.headers() {
            post = post.header(name, value);
        }

        let response = post.send().await?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            let retry_after = retry_after(&response);
            return Err(Outage::RateLimited { retry_after }.into());
        }

        let body = read_body(response.error_for_status()?).await?;
        match serde_json::from_slice(&body) {
            Ok(Reply {
                result: Some(result),
                error: None,
            }) => Ok(result),
            Ok(Reply {
                error: Some(RpcError { code }),
                ..
            }) => Err(Outage::Rpc(code).into()),
            _ => Err(Outage::Other("the reply is not what Stellar RPC sends".to_owned()).into()),
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(header::RETRY_AFTER)?;
    let seconds = value.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, ChainError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Outage::Undecodable("the reply is larger than 4 MiB".to_owned()).into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
