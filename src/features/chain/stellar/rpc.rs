//! The JSON-RPC calls, bounded in time and size.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use reqwest::{Client, Response, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty, info_span};
use url::Url;

use super::{
    budget::{Budget, Priority, Turn},
    error::{ChainError, Outage},
};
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
/// A call that the node refuses with 429 queues again, until it has been sent this often.
const MAX_ATTEMPTS: u32 = 4;
/// A request waits for its turn until this is left of its time, or half if that is less.
const TIME_AFTER_TURN: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub struct Rpc {
    node: Arc<Node>,
    priority: Priority,
    call_timeout: Duration,
}

/// What all callers of one node share.
struct Node {
    client: Client,
    url: Url,
    budget: Budget,
    /// As of the last page of events.
    latest_ledger: AtomicU32,
    /// Whether a call has failed since the last probe, for another reason than the node's ration.
    has_failed: AtomicBool,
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
pub enum Lookup {
    Success(Transaction),
    Failed,
    NotFound { latest_ledger: Option<u32> },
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
        let node = Node {
            client: outgoing::client()
                .default_headers(config.headers.clone())
                .build()?,
            url: config.rpc_url.clone(),
            budget: Budget::new(),
            latest_ledger: AtomicU32::new(0),
            has_failed: AtomicBool::new(false),
        };
        Ok(Self {
            node: Arc::new(node),
            priority: Priority::Staff,
            call_timeout: CALL_TIMEOUT,
        })
    }

    pub fn with_priority(&self, priority: Priority) -> Self {
        Self {
            priority,
            ..self.clone()
        }
    }

    pub fn for_background(&self) -> Self {
        Self {
            call_timeout: BACKGROUND_CALL_TIMEOUT,
            ..self.with_priority(Priority::Other)
        }
    }

    pub fn latest_ledger(&self) -> u32 {
        self.node.latest_ledger.load(Ordering::Relaxed)
    }

    /// Whether a call has failed since this was last asked.
    pub fn take_failure(&self) -> bool {
        self.node.has_failed.swap(false, Ordering::Relaxed)
    }

    pub fn is_rationed(&self) -> bool {
        self.node.budget.is_rationed()
    }

    pub async fn turn(&self, deadline: Instant) -> Result<Turn<'_>, ChainError> {
        let time_left = deadline.saturating_duration_since(Instant::now());
        let until = deadline - TIME_AFTER_TURN.min(time_left / 2);
        Ok(self.node.budget.turn(self.priority, until).await?)
    }

    /// `hash` is 64 hex digits; the node rejects a `0x`.
    pub async fn transaction(
        &self,
        turn: Turn<'_>,
        hash: &str,
        deadline: Instant,
    ) -> Result<Lookup, ChainError> {
        let params = json!({ "hash": hash });
        self.call_in_turn(turn, "getTransaction", Some(params), deadline)
            .await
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

        // No page can be applied, and no transaction read, without this answer.
        let urgent = self.with_priority(Priority::Poll);
        let network: Network = urgent.call("getNetwork", None, deadline).await?;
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

        let urgent = self.with_priority(Priority::Poll);
        let reply: EventsReply = urgent.call("getEvents", Some(params), deadline).await?;
        self.node
            .latest_ledger
            .store(reply.latest_ledger, Ordering::Relaxed);
        Ok(reply)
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
        let turn = self.turn(deadline).await?;
        self.call_in_turn(turn, method, params, deadline).await
    }

    async fn call_in_turn<T: DeserializeOwned>(
        &self,
        turn: Turn<'_>,
        method: &str,
        params: Option<Value>,
        deadline: Instant,
    ) -> Result<T, ChainError> {
        let mut request = json!({ "jsonrpc": "2.0", "id": 1, "method": method });
        if let Some(params) = params {
            request["params"] = params;
        }

        let mut sent_at = turn.spend();
        let mut attempts = 1;
        loop {
            let result = self.send_traced(method, &request, deadline).await;
            let Err(ChainError::Unavailable(Outage::RateLimited { retry_after })) = result else {
                self.node.budget.note_served();
                if result.is_err() {
                    self.node.has_failed.store(true, Ordering::Relaxed);
                }
                return result;
            };

            self.node.budget.note_refused(sent_at, retry_after);
            if attempts == MAX_ATTEMPTS {
                return Err(Outage::RateLimited { retry_after }.into());
            }
            drop(result);
            sent_at = self.turn(deadline).await?.spend();
            attempts += 1;
        }
    }

    async fn send_traced<T: DeserializeOwned>(
        &self,
        method: &str,
        request: &Value,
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
        let result = self.send(request, deadline).instrument(span.clone()).await;

        if result.is_err() {
            span.record("otel.status_code", "error");
        }
        result
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: &Value,
        deadline: Instant,
    ) -> Result<T, ChainError> {
        // Half of what is left at most: the lock and the write need the rest.
        let time_left = deadline.saturating_duration_since(Instant::now());
        let timeout = self.call_timeout.min(time_left / 2);

        let mut post = self
            .node
            .client
            .post(self.node.url.clone())
            .json(request)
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
