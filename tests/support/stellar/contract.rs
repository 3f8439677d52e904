//! The real contract's recorded transactions, and more of the same for other escrow numbers.

use std::{collections::HashMap, sync::LazyLock};

use sha2::{Digest, Sha256};
use stellar_xdr::*;

use super::{Node, fee_bump_envelope, tuple};
use crate::support::{
    App, Document, ObjectId, Value, World, app::Settings, client::funding, doc, eventually, json,
    new_hash,
};

fn recording(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// The contract's three versions. Tests use June's unless they say otherwise.
pub static MAY: LazyLock<Value> =
    LazyLock::new(|| recording(include_str!("../../fixtures/escrow-contract-4a2066b.json")));
pub static RECORDING: LazyLock<Value> =
    LazyLock::new(|| recording(include_str!("../../fixtures/escrow-contract.json")));
pub static AUGUST: LazyLock<Value> =
    LazyLock::new(|| recording(include_str!("../../fixtures/escrow-contract-1216417.json")));

/// What each recorded escrow holds, by its number.
pub const AMOUNTS: [&str; 12] = [
    "",
    "100",
    "40",
    "80",
    "60",
    "100.0000001",
    "10",
    "20",
    "30",
    "",
    "100",
    "55",
];

pub fn network_id() -> [u8; 32] {
    Sha256::digest(RECORDING["networkPassphrase"].as_str().unwrap()).into()
}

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
    /// Storage before and after.
    pub entries: Vec<(Option<ContractDataEntry>, ContractDataEntry)>,
}

pub fn recorded_names() -> Vec<&'static str> {
    names_in(&RECORDING)
}

pub fn names_in(version: &Value) -> Vec<&str> {
    version["transactions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap())
        .collect()
}

pub fn recorded(name: &str) -> ChainTransaction {
    recorded_in(&RECORDING, name)
}

pub fn recorded_in(version: &Value, name: &str) -> ChainTransaction {
    let all = version["transactions"].as_array().unwrap();
    let position = all.iter().position(|it| it["name"] == name).unwrap();
    let list = |transaction: &Value, name: &str| transaction[name].as_array().unwrap().clone();
    let entry = |xdr: &Value| match LedgerEntryData::from_xdr_base64(xdr.as_str()?, Limits::none())
        .unwrap()
    {
        LedgerEntryData::ContractData(entry) => Some(entry),
        _ => None,
    };
    // June's recording has no `before`, so that is taken from the last transaction that changed the entry.
    let before = |change: &Value| {
        let earlier = || {
            all[..position]
                .iter()
                .rev()
                .flat_map(|it| list(it, "entriesAfter"))
                .find(|it| it["key"] == change["key"])
        };
        change
            .get("before")
            .map_or_else(|| entry(&earlier()?["xdr"]), entry)
    };
    let found = &all[position];
    let event = |xdr: &Value| {
        ContractEvent::from_xdr_base64(xdr.as_str().unwrap(), Limits::none()).unwrap()
    };
    ChainTransaction {
        hash: found["hash"].as_str().unwrap().to_owned(),
        inner_hash: None,
        ledger: found["ledger"].as_u64().unwrap(),
        close_time: found["closeTime"].as_u64().unwrap(),
        events: list(found, "events").iter().map(event).collect(),
        entries: list(found, "entriesAfter")
            .iter()
            .filter_map(|it| Some((before(it), entry(&it["xdr"])?)))
            .collect(),
    }
}

pub fn set_field(map: &mut ScVal, name: &str, value: ScVal) {
    let ScVal::Map(Some(fields)) = map else {
        return;
    };
    let mut changed = fields.to_vec();
    changed
        .iter_mut()
        .filter(|it| it.key == symbol(name))
        .for_each(|it| it.val = value.clone());
    *fields = ScMap(changed.try_into().unwrap());
}

pub fn symbol(name: &str) -> ScVal {
    ScVal::Symbol(name.try_into().unwrap())
}

impl ChainTransaction {
    /// The same call for another escrow, under a new hash.
    pub fn for_number(mut self, number: u64) -> Self {
        let contract = self
            .entries
            .iter()
            .find(|(_, it)| format!("{:?}", it.key).contains("(Escrow)"))
            .unwrap()
            .1
            .contract
            .clone();
        for event in self.events.iter_mut().filter(|it| {
            it.contract_id.clone().map(ScAddress::Contract).as_ref() == Some(&contract)
        }) {
            let ContractEventBody::V0(body) = &mut event.body;
            match body.topics.as_slice() {
                [name, _] => body.topics = vec![name.clone(), number.into()].try_into().unwrap(),
                _ => set_field(&mut body.data, "delivery_id", number.into()),
            }
        }
        for entry in self
            .entries
            .iter_mut()
            .flat_map(|(before, after)| before.iter_mut().chain([after]))
        {
            let ScVal::Vec(Some(key)) = &entry.key else {
                continue;
            };
            if key[0] == symbol("Escrow") {
                let id = if let ScVal::U64(_) = key[1] {
                    number.into()
                } else {
                    tuple(vec![number.into()])
                };
                entry.key = tuple(vec![symbol("Escrow"), id]);
            }
        }
        Self {
            hash: new_hash(),
            ..self
        }
    }

    /// The same call inside a fee bump, whose hash is that of its envelope.
    pub fn fee_bumped(self) -> Self {
        let hash = fee_bump_envelope(&self.hash).hash(network_id()).unwrap();
        Self {
            hash: hex::encode(hash),
            inner_hash: Some(self.hash),
            ..self
        }
    }

    /// Changes a field of the stored record, as it is afterwards.
    pub fn storing(mut self, name: &str, value: ScVal) -> Self {
        self.entries
            .iter_mut()
            .for_each(|(_, after)| set_field(&mut after.val, name, value.clone()));
        self
    }

    /// Adds what it moved to these balances, and stores the results in place of the recording's.
    pub fn move_balances(&mut self, balances: &mut HashMap<(ScAddress, ScVal), i128>) {
        let units = |entry: &ContractDataEntry| {
            let ScVal::Map(Some(fields)) = &entry.val else {
                return None;
            };
            i128::try_from(
                fields
                    .iter()
                    .find(|it| it.key == symbol("amount"))?
                    .val
                    .clone(),
            )
            .ok()
        };
        for (before, after) in &mut self.entries {
            if matches!(&after.key, ScVal::Vec(Some(key)) if key[0] == symbol("Balance")) {
                let balance = balances
                    .entry((after.contract.clone(), after.key.clone()))
                    .or_default();
                *balance += units(after).unwrap() - before.as_ref().and_then(units).unwrap_or(0);
                set_field(&mut after.val, "amount", (*balance).into());
            }
        }
    }

    pub fn meta(&self) -> TransactionMeta {
        let listed = |data: &ContractDataEntry| LedgerEntry {
            data: LedgerEntryData::ContractData(data.clone()),
            ..Default::default()
        };
        let changes = self
            .entries
            .iter()
            .flat_map(|(before, after)| match before {
                None => vec![LedgerEntryChange::Created(listed(after))],
                Some(before) => {
                    vec![
                        LedgerEntryChange::State(listed(before)),
                        LedgerEntryChange::Updated(listed(after)),
                    ]
                }
            });
        let (changes, events) = (
            changes.collect::<Vec<_>>().try_into().unwrap(),
            self.events.clone().try_into().unwrap(),
        );
        let operations = vec![OperationMetaV2 {
            changes: LedgerEntryChanges(changes),
            events,
            ..Default::default()
        }];
        TransactionMeta::V4(TransactionMetaV4 {
            operations: operations.try_into().unwrap(),
            ..Default::default()
        })
    }

    /// Storage afterwards, as `getLedgerEntries` gives it.
    pub fn storage(&self) -> impl Iterator<Item = (String, String)> {
        self.entries.iter().map(|(_, it)| {
            let key = LedgerKeyContractData {
                contract: it.contract.clone(),
                key: it.key.clone(),
                durability: it.durability,
            };
            let entry = LedgerEntryData::ContractData(it.clone()).to_xdr_base64(Limits::none());
            (
                LedgerKey::ContractData(key)
                    .to_xdr_base64(Limits::none())
                    .unwrap(),
                entry.unwrap(),
            )
        })
    }

    pub fn edit(&mut self, event: usize, change: impl FnOnce(&mut ContractEventV0)) {
        let ContractEventBody::V0(body) = &mut self.events[event].body;
        change(body);
    }
}

/// A true claim of a recorded funding, or of one like it.
pub fn funding_of(
    transaction: &ChainTransaction,
    number: u64,
    amount: &str,
    delivery: ObjectId,
) -> Value {
    funding(json!({
        "deliveryId": delivery.to_hex(), "contractId": address("escrowContract"), "onChainId": number, "amount": amount,
        "asset": "USDC", "assetIssuer": address("usdcIssuer"), "transactionHash": transaction.hash,
        "createDelivery": { "userId": "customer" },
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
        world
            .app_with(&[&self.full_proof(), settings].concat())
            .await
    }

    /// Sets the contract's balance of USDC, after all that was executed. June's recording has no balances, so the entry is August's.
    pub fn holds(&self, whole: i128) {
        let mut funding = recorded_in(&AUGUST, "fund-1");
        let key = |version: &Value| {
            tuple(vec![
                symbol("Balance"),
                ScVal::Address(
                    version["addresses"]["escrowContract"]
                        .as_str()
                        .unwrap()
                        .parse()
                        .unwrap(),
                ),
            ])
        };
        funding.entries.retain(|(_, it)| it.key == key(&AUGUST));
        (funding.entries[0].1.key, funding.entries[0].1.contract) =
            (key(&RECORDING), address("usdcToken").parse().unwrap());
        let mut ledger = self.ledger.lock().unwrap();
        ledger.latest = ledger.latest.max(ledger.last_executed);
        ledger.storage.extend(
            funding
                .storing("amount", (whole * 10_000_000).into())
                .storage(),
        );
    }

    /// What `check` says of the chain.
    pub async fn check(&self, world: &World, settings: Settings<'_>) -> Value {
        let (_, output) = world.run_with(&["check", "--json"], settings).await;
        serde_json::from_str::<Value>(&output).unwrap()["chain"].take()
    }

    /// Executes a recorded funding, and reports it. Returns the ids of the escrow and its delivery.
    pub async fn fund(&self, app: &App, number: u64) -> (ObjectId, ObjectId) {
        let (transaction, delivery) = (recorded(&format!("fund-{number}")), ObjectId::new());
        self.execute(&transaction);
        let funded = app
            .post(
                "fund",
                &funding_of(&transaction, number, AMOUNTS[number as usize], delivery),
            )
            .await;
        (
            funded.is(201).escrow()["_id"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap(),
            delivery,
        )
    }

    /// Waits until the follower has read the latest ledger, has gone round twice more, and has tried
    /// the events in its inbox again.
    pub async fn followed(&self, world: &World) {
        let end = format!(
            "{:019}",
            self.ledger.lock().unwrap().latest << 32 | u64::from(u32::MAX)
        );
        eventually("the follower has caught up", async || {
            let positions = world
                .all("escrow_state", doc! { "cursor": { "$exists": true } })
                .await;
            !positions.is_empty()
                && positions
                    .iter()
                    .all(|it| it.get_str("cursor").unwrap() > end.as_str())
        })
        .await;
        let contracts = world
            .all("escrow_state", doc! { "cursor": { "$exists": true } })
            .await
            .len();
        let so_far = self.calls("getEvents");
        eventually("the follower has gone round", async || {
            (self.calls("getEvents") - so_far) / contracts >= 3
        })
        .await;

        let with_events = doc! { "events": { "$exists": true } };
        let kept = world.all(INBOX, with_events.clone()).await;
        eventually("the kept events are tried again", async || {
            let now = world.all(INBOX, with_events.clone()).await;
            now.iter().all(|entry| !kept.contains(entry))
        })
        .await;
    }
}

/// Where the follower keeps what it could not apply yet.
pub const INBOX: &str = "escrow_chain_inbox";

/// Waits until the follower has tried each entry of its inbox since that last had news.
pub async fn none_is_due(world: &World) {
    eventually("each entry of the inbox has been tried", async || {
        world.all(INBOX, doc! { "attempts": 0 }).await.is_empty()
    })
    .await;
}

pub const OFTEN: Settings = &[("RECONCILE_INTERVAL_MS", "100")];

/// Waits until this many more rounds of reconciliation have ended.
pub async fn rounds(world: &World, count: usize) {
    for _ in 0..count {
        let last = world
            .all("escrow_state", doc! { "_id": "reconciliation" })
            .await;
        eventually("a round has ended", async || {
            world
                .all("escrow_state", doc! { "_id": "reconciliation" })
                .await
                != last
        })
        .await;
    }
}
