//! Events and transactions, built with stellar-xdr.

use stellar_xdr::*;

use crate::support::{Value, json};

pub const LEDGER: u32 = 1922;

pub fn tuple(values: Vec<ScVal>) -> ScVal {
    ScVal::Vec(Some(ScVec(values.try_into().unwrap())))
}

fn diagnostics(events: Vec<ContractEvent>) -> VecM<DiagnosticEvent> {
    let wrap = |event| DiagnosticEvent {
        in_successful_contract_call: true,
        event,
    };
    events
        .into_iter()
        .map(wrap)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap()
}

pub fn v3(events: Vec<ContractEvent>, diagnostic: Vec<ContractEvent>) -> TransactionMeta {
    let soroban = SorobanTransactionMeta {
        events: events.try_into().unwrap(),
        diagnostic_events: diagnostics(diagnostic),
        ..Default::default()
    };
    TransactionMeta::V3(TransactionMetaV3 {
        soroban_meta: Some(soroban),
        ..Default::default()
    })
}

pub fn v4(events: Vec<ContractEvent>, diagnostic: Vec<ContractEvent>) -> TransactionMeta {
    let operations = vec![OperationMetaV2 {
        events: events.try_into().unwrap(),
        ..Default::default()
    }]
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
    let inner = InnerTransactionResultPair {
        transaction_hash: inner_hash.parse().unwrap(),
        ..Default::default()
    };
    let mut reply = with_result(meta, TransactionResultResult::TxFeeBumpInnerSuccess(inner));
    reply["envelopeXdr"] = json!(
        fee_bump_envelope(inner_hash)
            .to_xdr_base64(Limits::none())
            .unwrap()
    );
    reply
}

/// The inner hash serves as the account that pays the fee, so each one gives another outer hash.
pub fn fee_bump_envelope(inner_hash: &str) -> TransactionEnvelope {
    let fee_source = MuxedAccount::Ed25519(inner_hash.parse().unwrap());
    let tx = FeeBumpTransaction {
        fee_source,
        ..Default::default()
    };
    TransactionEnvelope::TxFeeBump(FeeBumpTransactionEnvelope {
        tx,
        signatures: VecM::default(),
    })
}

fn with_result(meta: &TransactionMeta, result: TransactionResultResult) -> Value {
    let result = TransactionResult {
        result,
        ..Default::default()
    };
    json!({
        "status": "SUCCESS", "ledger": LEDGER,
        "resultXdr": result.to_xdr_base64(Limits::none()).unwrap(),
        "resultMetaXdr": meta.to_xdr_base64(Limits::none()).unwrap(),
    })
}
