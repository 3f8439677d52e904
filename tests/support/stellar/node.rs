//! An RPC node on loopback. `getEvents` keeps stellar-rpc's paging, scan limit and errors.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use stellar_xdr::{ContractEventBody, Limits, ScAddress, ScVal, WriteXdr};
use tokio::net::TcpListener;
use tower_http::cors::CorsLayer;

use super::{ChainTransaction, RECORDING, fee_bumped, submission::Submission, success};
use crate::support::{Value, json, new_hash};

const SCAN_LIMIT: u64 = 10_000;

#[derive(Clone)]
pub enum Trouble {
    Silent,
    Answers(u16, String),
}

#[derive(Default)]
pub struct Ledger {
    pub transactions: HashMap<String, Value>,
    /// By id.
    pub events: BTreeMap<String, Value>,
    pub storage: HashMap<String, String>,
    /// What wallets have sent. It waits for [`Node::close_ledger`].
    pub queue: Vec<Submission>,
    /// In units, by token and holder. Only [`Node::publish_next`] keeps them.
    pub balances: HashMap<(ScAddress, ScVal), i128>,
    pub oldest: u64,
    /// In seconds. Older nodes do not give it.
    pub oldest_close_time: Option<&'static str>,
    pub latest: u64,
    /// The last ledger of a transaction that was executed. It may be beyond `latest`.
    pub last_executed: u64,
    /// As some providers do, in place of an error.
    pub answers_old_cursors_with_nothing: bool,
    /// Its events begin here, whatever `getHealth` says.
    pub events_from: u64,
    /// A call that would scan more ledgers fails, as on a time-out.
    pub widest_scan: Option<u64>,
    /// This many look-ups reach a node of the pool that does not have the transaction.
    pub lookups_to_miss: usize,
    pub passphrase: Option<&'static str>,
    pub trouble: Option<Trouble>,
    pub lookups: usize,
    /// The method and the `x-api-key` header of every request.
    pub requests: Vec<(String, Option<String>)>,
}

pub struct Node {
    pub url: String,
    pub ledger: Arc<Mutex<Ledger>>,
}

fn cursor(ledger: u64, within: u64, index: u64) -> String {
    format!("{:019}-{index:010}", ledger << 32 | within)
}

impl Node {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ledger = Arc::new(Mutex::new(Ledger {
            oldest: 1000,
            latest: 1000,
            ..Ledger::default()
        }));
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(
                listener,
                Router::new()
                    .route("/", post(answer))
                    .layer(CorsLayer::permissive())
                    .with_state(ledger.clone()),
            )
            .into_future(),
        );
        Self { url, ledger }
    }

    /// Known to `getTransaction` only. Returns its hash.
    pub fn add(&self, transaction: Value) -> String {
        let hash = new_hash();
        self.ledger
            .lock()
            .unwrap()
            .transactions
            .insert(hash.clone(), transaction);
        hash
    }

    /// Known to `getTransaction` and in storage, so a caller can report it before the follower sees it.
    pub fn execute(&self, transaction: &ChainTransaction) {
        self.ledger.lock().unwrap().execute(transaction);
    }

    /// Executed so long ago that only storage shows it.
    pub fn forgets(&self, transaction: &ChainTransaction) {
        self.ledger
            .lock()
            .unwrap()
            .storage
            .extend(transaction.storage());
    }

    /// Also lists its events, in its own ledger or, if that has closed, the next.
    pub fn publish(&self, transaction: &ChainTransaction) {
        self.ledger.lock().unwrap().publish(transaction);
    }

    /// Publishes it in the next ledger, and moves each balance by as much as the recording moved it.
    pub fn publish_next(&self, transaction: &ChainTransaction) {
        let mut ledger = self.ledger.lock().unwrap();
        let mut next = ChainTransaction {
            ledger: ledger.latest + 1,
            ..transaction.clone()
        };
        next.move_balances(&mut ledger.balances);
        ledger.publish(&next);
    }

    pub fn lookups(&self) -> usize {
        self.ledger.lock().unwrap().lookups
    }

    pub fn calls(&self, method: &str) -> usize {
        self.ledger
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|(called, _)| called == method)
            .count()
    }

    pub fn suffer(&self, trouble: Option<Trouble>) {
        self.ledger.lock().unwrap().trouble = trouble;
    }
}

impl Ledger {
    pub(super) fn publish(&mut self, transaction: &ChainTransaction) {
        self.execute(transaction);
        let number = transaction.ledger.max(self.latest + 1);
        self.latest = number;
        let closed_at = bson::DateTime::from_millis(transaction.close_time as i64 * 1000);
        for (index, event) in (0..).zip(&transaction.events) {
            let (ContractEventBody::V0(body), id) = (&event.body, cursor(number, 1 << 12, index));
            let base64 = |value: &ScVal| value.to_xdr_base64(Limits::none()).unwrap();
            let listed = json!({
                "type": "contract", "id": id, "ledger": number, "txHash": transaction.hash,
                "ledgerClosedAt": closed_at.try_to_rfc3339_string().unwrap(),
                "contractId": event.contract_id.as_ref().unwrap().to_string(),
                "topic": body.topics.iter().map(base64).collect::<Vec<_>>(), "value": base64(&body.data),
            });
            self.events.insert(id, listed);
        }
    }

    fn execute(&mut self, transaction: &ChainTransaction) {
        self.last_executed = self.last_executed.max(transaction.ledger);
        let meta = transaction.meta();
        let mut reply = transaction
            .inner_hash
            .as_ref()
            .map_or_else(|| success(&meta), |inner| fee_bumped(&meta, inner));
        (reply["ledger"], reply["createdAt"]) = (
            json!(transaction.ledger),
            json!(transaction.close_time.to_string()),
        );
        for hash in [Some(&transaction.hash), transaction.inner_hash.as_ref()]
            .into_iter()
            .flatten()
        {
            self.transactions.insert(hash.clone(), reply.clone());
        }
        self.storage.extend(transaction.storage());
    }

    /// An error is its JSON-RPC code.
    fn result(&mut self, method: &str, params: &Value) -> Result<Value, i32> {
        Ok(match method {
            "getHealth" => {
                json!({ "status": "healthy", "oldestLedger": self.oldest, "latestLedger": self.latest })
            }
            "getNetwork" => {
                json!({ "passphrase": self.passphrase.or(RECORDING["networkPassphrase"].as_str()) })
            }
            "getEvents" => self.page(params)?,
            "simulateTransaction" => self.simulate(params)?,
            "sendTransaction" => self.send(params)?,
            "getLedgerEntries" => {
                let keys = params["keys"]
                    .as_array()
                    .filter(|keys| keys.len() <= 200)
                    .ok_or(-32602)?;
                if keys.iter().collect::<HashSet<_>>().len() < keys.len() {
                    return Err(-32603);
                }
                let entry = |key: &Value| {
                    Some(json!({ "key": key, "xdr": self.storage.get(key.as_str()?)? }))
                };
                json!({ "entries": keys.iter().rev().filter_map(entry).collect::<Vec<_>>(), "latestLedger": self.latest })
            }
            "getTransaction" => {
                self.lookups += 1;
                let is_missed = self
                    .lookups_to_miss
                    .checked_sub(1)
                    .inspect(|left| self.lookups_to_miss = *left)
                    .is_some();
                let found = self
                    .transactions
                    .get(params["hash"].as_str().unwrap())
                    .filter(|_| !is_missed);
                found.cloned().unwrap_or(
                    json!({ "status": "NOT_FOUND", "ledger": 0, "latestLedger": self.latest }),
                )
            }
            _ => return Err(-32601),
        })
    }

    fn page(&self, params: &Value) -> Result<Value, i32> {
        let (first_ledger, after) = match (
            params["startLedger"].as_u64(),
            params["pagination"]["cursor"].as_str(),
        ) {
            (Some(ledger), None) => (ledger, cursor(ledger, 0, 0)),
            (None, Some(after)) if params["endLedger"].is_null() => {
                (after[..19].parse::<u64>().unwrap() >> 32, after.to_owned())
            }
            _ => return Err(-32602),
        };
        let is_too_old = first_ledger < self.oldest.max(self.events_from);
        if (is_too_old && !self.answers_old_cursors_with_nothing) || first_ledger > self.latest {
            return Err(-32600);
        }
        let last_ledger = (params["endLedger"]
            .as_u64()
            .unwrap_or(u64::MAX)
            .min(first_ledger + SCAN_LIMIT)
            - 1)
        .min(self.latest);
        if self
            .widest_scan
            .is_some_and(|widest| last_ledger - first_ledger >= widest)
        {
            return Err(-32001);
        }
        let end = cursor(last_ledger, u32::MAX.into(), u32::MAX.into());
        let limit = params["pagination"]["limit"].as_u64().unwrap_or(100) as usize;
        let contracts = params["filters"][0]["contractIds"].as_array().unwrap();
        let in_window = self
            .events
            .range(after.clone()..=end.clone())
            .filter(|(id, _)| **id != after && !is_too_old);
        let events: Vec<&Value> = in_window
            .map(|(_, it)| it)
            .filter(|it| contracts.contains(&it["contractId"]))
            .take(limit)
            .collect();
        let next = if events.len() == limit {
            events[limit - 1]["id"].clone()
        } else {
            json!(end)
        };
        let mut page = json!({ "events": events, "cursor": next, "latestLedger": self.latest, "oldestLedger": self.oldest });
        if let Some(time) = self.oldest_close_time {
            page["oldestLedgerCloseTime"] = json!(time);
        }
        Ok(page)
    }
}

async fn answer(
    State(ledger): State<Arc<Mutex<Ledger>>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> (StatusCode, String) {
    let (trouble, result) = {
        let (mut ledger, method) = (ledger.lock().unwrap(), request["method"].as_str().unwrap());
        ledger.requests.push((
            method.to_owned(),
            headers
                .get("x-api-key")
                .map(|key| key.to_str().unwrap().to_owned()),
        ));
        (
            ledger.trouble.clone(),
            ledger.result(method, &request["params"]),
        )
    };
    let reply = match result {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }),
        Err(code) => {
            json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": code, "message": "refused" } })
        }
    };
    match trouble {
        None => (StatusCode::OK, reply.to_string()),
        Some(Trouble::Answers(status, body)) => (StatusCode::from_u16(status).unwrap(), body),
        Some(Trouble::Silent) => std::future::pending().await,
    }
}
