//! The two JSON-RPC calls, bounded in time and size.

use std::time::Duration;

use reqwest::{Client, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use super::ChainError;

const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
pub const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct Rpc {
    client: Client,
    url: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub ledger: u32,
    pub result_xdr: String,
    pub result_meta_xdr: String,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "SCREAMING_SNAKE_CASE")]
enum Lookup {
    Success(Transaction),
    Failed,
    NotFound,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Health {
    Healthy,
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
    pub fn new(url: Url) -> reqwest::Result<Self> {
        let agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
        Ok(Self { client: Client::builder().user_agent(agent).redirect(Policy::none()).build()?, url })
    }

    /// `hash` is 64 hex digits; the node rejects a `0x`.
    pub async fn successful_transaction(
        &self,
        hash: &str,
        deadline: Instant,
    ) -> Result<Transaction, ChainError> {
        // Half of what is left at most: the lock and the write need the rest.
        let timeout = CALL_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()) / 2);
        match self.call(json!({ "method": "getTransaction", "params": { "hash": hash } }), timeout).await? {
            Lookup::Success(transaction) => Ok(transaction),
            Lookup::Failed => Err(ChainError::Failed),
            Lookup::NotFound => Err(ChainError::NotFound),
        }
    }

    /// A node that has fallen behind the network answers with an error.
    pub async fn check_health(&self) -> Result<(), ChainError> {
        self.call(json!({ "method": "getHealth" }), PROBE_TIMEOUT).await.map(|Health::Healthy| ())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        mut request: Value,
        timeout: Duration,
    ) -> Result<T, ChainError> {
        (request["jsonrpc"], request["id"]) = (json!("2.0"), json!(1));
        let request = self.client.post(self.url.clone()).json(&request).timeout(timeout);
        let mut response = request.send().await?.error_for_status()?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(ChainError::Unavailable("the reply is larger than 4 MiB".to_owned()));
            }
            body.extend_from_slice(&chunk);
        }
        match serde_json::from_slice(&body) {
            Ok(Reply { result: Some(result), error: None }) => Ok(result),
            Ok(Reply { error: Some(RpcError { code }), .. }) => {
                Err(ChainError::Unavailable(format!("the node answered with JSON-RPC error {code}")))
            }
            _ => Err(ChainError::Unavailable("the reply is not what Stellar RPC sends".to_owned())),
        }
    }
}
