//! Decoding the node's XDR, within bounds.

use stellar_xdr::{
    ContractEvent, ContractEventType, Limits, ReadXdr, ScVal, TransactionMeta, TransactionResult,
    TransactionResultResult,
};

use super::{
    ChainError,
    rpc::{MAX_REPLY_BYTES, Transaction},
};
use crate::domain::TxHash;

/// Counts XDR types, of which one nested contract value takes about four.
const MAX_DEPTH: u32 = 200;

pub fn decode<T: ReadXdr>(base64: &str) -> Result<T, ChainError> {
    Ok(T::from_xdr_base64(base64, Limits { depth: MAX_DEPTH, len: MAX_REPLY_BYTES })?)
}

/// A successful transaction's contract events, in order, and its inner hash if it was fee-bumped.
pub fn open(transaction: &Transaction) -> Result<(Vec<ContractEvent>, Option<TxHash>), ChainError> {
    let inner_hash = match decode::<TransactionResult>(&transaction.result_xdr)?.result {
        TransactionResultResult::TxSuccess(_) => None,
        TransactionResultResult::TxFeeBumpInnerSuccess(inner) => {
            TxHash::parse(&inner.transaction_hash.to_string())
        }
        _ => return Err(ChainError::Failed),
    };
    let mut events = contract_events(decode(&transaction.result_meta_xdr)?);
    events.retain(|event| event.type_ == ContractEventType::Contract);
    Ok((events, inner_hash))
}

/// Never the diagnostic events: they include those of calls that were rolled back.
fn contract_events(meta: TransactionMeta) -> Vec<ContractEvent> {
    match meta {
        TransactionMeta::V3(meta) => {
            meta.soroban_meta.map(|soroban| soroban.events.into()).unwrap_or_default()
        }
        TransactionMeta::V4(meta) => {
            Vec::from(meta.operations).into_iter().flat_map(|it| Vec::from(it.events)).collect()
        }
        // From before contracts existed.
        TransactionMeta::V0(_) | TransactionMeta::V1(_) | TransactionMeta::V2(_) => Vec::new(),
    }
}

pub fn symbol(value: &ScVal) -> Option<&str> {
    if let ScVal::Symbol(symbol) = value { str::from_utf8(symbol.as_slice()).ok() } else { None }
}

pub fn address(value: &ScVal) -> Option<String> {
    if let ScVal::Address(address) = value { Some(address.to_string()) } else { None }
}

/// An amount in the token's smallest units. No amount here is ever negative.
pub fn units(value: &ScVal) -> Option<i128> {
    if let ScVal::I128(parts) = value { Some(i128::from(parts)).filter(|units| *units >= 0) } else { None }
}

pub fn tuple(value: &ScVal) -> &[ScVal] {
    if let ScVal::Vec(Some(items)) = value { items.as_slice() } else { &[] }
}

pub fn field<'a>(value: &'a ScVal, name: &str) -> Option<&'a ScVal> {
    let ScVal::Map(Some(entries)) = value else { return None };
    entries.iter().find(|entry| symbol(&entry.key) == Some(name)).map(|entry| &entry.val)
}
