//! A Stellar RPC node on loopback, whose replies are built with stellar-xdr.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use stellar_xdr::*;
use tokio::net::TcpListener;

use crate::support::{Value, json, new_hash};

pub const LEDGER: u32 = 1922;

#[derive(Clone)]
pub enum Trouble {
    Silent,
    Answers(u16, String),
}

#[derive(Default)]
pub struct Ledger {
    pub transactions: HashMap<String, Value>,
    pub trouble: Option<Trouble>,
    pub lookups: usize,
}

pub struct Node {
    pub url: String,
    pub ledger: Arc<Mutex<Ledger>>,
}

impl Node {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Self { url: format!("http://{}", listener.local_addr().unwrap()), ledger: Arc::default() };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/", post(answer)).with_state(node.ledger.clone()))
                .into_future(),
        );
        node
    }

    /// Returns the transaction's hash.
    pub fn add(&self, transaction: Value) -> String {
        let hash = new_hash();
        self.ledger.lock().unwrap().transactions.insert(hash.clone(), transaction);
        hash
    }

    pub fn lookups(&self) -> usize {
        self.ledger.lock().unwrap().lookups
    }

    pub fn suffer(&self, trouble: Option<Trouble>) {
        self.ledger.lock().unwrap().trouble = trouble;
    }
}

async fn answer(
    State(ledger): State<Arc<Mutex<Ledger>>>,
    Json(request): Json<Value>,
) -> (StatusCode, String) {
    let (trouble, result) = {
        let mut ledger = ledger.lock().unwrap();
        let result = if request["method"] == "getHealth" {
            json!({ "status": "healthy" })
        } else {
            ledger.lookups += 1;
            let found = ledger.transactions.get(request["params"]["hash"].as_str().unwrap());
            found.cloned().unwrap_or(json!({ "status": "NOT_FOUND", "ledger": 0 }))
        };
        (ledger.trouble.clone(), result)
    };
    match trouble {
        None => {
            (StatusCode::OK, json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string())
        }
        Some(Trouble::Answers(status, body)) => (StatusCode::from_u16(status).unwrap(), body),
        Some(Trouble::Silent) => std::future::pending().await,
    }
}

pub fn contract(number: u8) -> ContractId {
    ContractId(Hash([number; 32]))
}

pub fn tuple(values: Vec<ScVal>) -> ScVal {
    ScVal::Vec(Some(ScVec(values.try_into().unwrap())))
}

pub fn event(from: u8, name: &str, id: u64, units: i128) -> ContractEvent {
    let topics = vec![ScVal::Symbol(name.try_into().unwrap()), ScVal::U64(id)].try_into().unwrap();
    let party = || ScVal::Address(ScAddress::Contract(contract(99)));
    let body =
        ContractEventBody::V0(ContractEventV0 { topics, data: tuple(vec![party(), party(), units.into()]) });
    ContractEvent {
        contract_id: Some(contract(from)),
        type_: ContractEventType::Contract,
        body,
        ..Default::default()
    }
}

fn diagnostics(events: Vec<ContractEvent>) -> VecM<DiagnosticEvent> {
    let wrap = |event| DiagnosticEvent { in_successful_contract_call: true, event };
    events.into_iter().map(wrap).collect::<Vec<_>>().try_into().unwrap()
}

pub fn v3(events: Vec<ContractEvent>, diagnostic: Vec<ContractEvent>) -> TransactionMeta {
    let soroban = SorobanTransactionMeta {
        events: events.try_into().unwrap(),
        diagnostic_events: diagnostics(diagnostic),
        ..Default::default()
    };
    TransactionMeta::V3(TransactionMetaV3 { soroban_meta: Some(soroban), ..Default::default() })
}

pub fn v4(events: Vec<ContractEvent>, diagnostic: Vec<ContractEvent>) -> TransactionMeta {
    let operations = vec![OperationMetaV2 { events: events.try_into().unwrap(), ..Default::default() }]
        .try_into()
        .unwrap();
    TransactionMeta::V4(TransactionMetaV4 {
        operations,
        diagnostic_events: diagnostics(diagnostic),
        ..Default::default()
    })
}

pub fn success(meta: &TransactionMeta) -> Value {
    with_result(meta, TransactionResultResult::TxSuccess(VecM::default()))
}

pub fn fee_bumped(meta: &TransactionMeta, inner_hash: &str) -> Value {
    let inner =
        InnerTransactionResultPair { transaction_hash: inner_hash.parse().unwrap(), ..Default::default() };
    with_result(meta, TransactionResultResult::TxFeeBumpInnerSuccess(inner))
}

fn with_result(meta: &TransactionMeta, result: TransactionResultResult) -> Value {
    let result = TransactionResult { result, ..Default::default() };
    json!({
        "status": "SUCCESS", "ledger": LEDGER,
        "resultXdr": result.to_xdr_base64(Limits::none()).unwrap(),
        "resultMetaXdr": meta.to_xdr_base64(Limits::none()).unwrap(),
    })
}
