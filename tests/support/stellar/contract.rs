//! The real contract's recorded transactions, and more of the same for other escrow numbers.

use std::sync::LazyLock;

use stellar_xdr::{
    ContractEvent, ContractEventBody, ContractEventV0, LedgerKey, Limits, ReadXdr, ScVal, WriteXdr,
};

use super::{Node, tuple};
use crate::support::{
    App, ObjectId, Value, World, app::Settings, client::funding, doc, eventually, json, new_hash,
};

pub static RECORDING: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../fixtures/escrow-contract.json")).unwrap());

/// What each recorded escrow holds, by its number.
pub const AMOUNTS: [&str; 12] =
    ["", "100", "40", "80", "60", "100.0000001", "10", "20", "30", "", "100", "55"];

pub fn address(role: &str) -> &'static str {
    RECORDING["addresses"][role].as_str().unwrap()
}

#[derive(Clone)]
pub struct ChainTransaction {
    pub hash: String,
    pub inner_hash: Option<String>,
    pub ledger: u64,
    pub close_time: u64,
    pub events: Vec<ContractEvent>,
    /// Storage afterwards: keys and entries.
    pub entries: Vec<(String, String)>,
}

pub fn recorded_names() -> Vec<&'static str> {
    RECORDING["transactions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

pub fn recorded(name: &str) -> ChainTransaction {
    let found = RECORDING["transactions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let (text, list) = (
        |value: &Value| value.as_str().unwrap().to_owned(),
        |name: &str| found[name].as_array().unwrap().iter(),
    );
    ChainTransaction {
        hash: text(&found["hash"]),
        inner_hash: None,
        ledger: found["ledger"].as_u64().unwrap(),
        close_time: found["closeTime"].as_u64().unwrap(),
        events: list("events")
            .map(|it| ContractEvent::from_xdr_base64(text(it), Limits::none()).unwrap())
            .collect(),
        entries: list("entriesAfter").map(|it| (text(&it["key"]), text(&it["xdr"]))).collect(),
    }
}

impl ChainTransaction {
    /// The same call for another escrow, under a new hash.
    pub fn for_number(mut self, number: u64) -> Self {
        let last = self.events.len() - 1;
        self.edit(last, |body| {
            body.topics = vec![body.topics[0].clone(), ScVal::U64(number)].try_into().unwrap()
        });
        for (key, _) in &mut self.entries {
            let Ok(LedgerKey::ContractData(mut data)) = LedgerKey::from_xdr_base64(&key, Limits::none())
            else {
                panic!("{key}")
            };
            data.key =
                tuple(vec![ScVal::Symbol("Escrow".try_into().unwrap()), tuple(vec![ScVal::U64(number)])]);
            *key = LedgerKey::ContractData(data).to_xdr_base64(Limits::none()).unwrap();
        }
        Self { hash: new_hash(), ..self }
    }

    pub fn edit(&mut self, event: usize, change: impl FnOnce(&mut ContractEventV0)) {
        let ContractEventBody::V0(body) = &mut self.events[event].body;
        change(body);
    }
}

/// A true claim of a recorded funding, or of one like it.
pub fn funding_of(transaction: &ChainTransaction, number: u64, amount: &str, delivery: ObjectId) -> Value {
    funding(json!({
        "deliveryId": delivery.to_hex(), "contractId": address("escrowContract"), "onChainId": number, "amount": amount,
        "asset": "USDC", "transactionHash": transaction.hash, "createDelivery": { "userId": "customer" },
    }))
}

impl Node {
    pub fn full_proof(&self) -> [(&str, &str); 3] {
        [
            ("STELLAR_RPC_URL", &self.url),
            ("STELLAR_CONTRACT_IDS", address("escrowContract")),
            ("STELLAR_POLL_INTERVAL_MS", "50"),
        ]
    }

    pub async fn app(&self, world: &World, settings: Settings<'_>) -> App {
        world.app_with(&[&self.full_proof(), settings].concat()).await
    }

    /// Executes a recorded funding, and reports it. Returns the ids of the escrow and its delivery.
    pub async fn fund(&self, app: &App, number: u64) -> (ObjectId, ObjectId) {
        let (transaction, delivery) = (recorded(&format!("fund-{number}")), ObjectId::new());
        self.execute(&transaction);
        let funded =
            app.post("fund", &funding_of(&transaction, number, AMOUNTS[number as usize], delivery)).await;
        (funded.is(201).escrow()["_id"].as_str().unwrap().parse().unwrap(), delivery)
    }

    /// Waits until the follower has read the latest ledger, and has gone round twice more.
    pub async fn followed(&self, world: &World) {
        let end = format!("{:019}", self.ledger.lock().unwrap().latest << 32 | u64::from(u32::MAX));
        eventually("the follower has caught up", async || {
            !world.all("escrow_state", doc! { "cursor": { "$gt": &end } }).await.is_empty()
        })
        .await;
        let calls = self.calls("getEvents");
        eventually("the follower has gone round", async || self.calls("getEvents") >= calls + 2).await;
        // A pass over the events that wait for their escrows takes a round for every 200.
        let rounds = 2 * (world.all("escrow_discrepancies", doc! { "isWaiting": true }).await.len() / 200);
        eventually("the waiting events are tried", async || self.calls("getEvents") >= calls + 2 + rounds)
            .await;
    }
}
