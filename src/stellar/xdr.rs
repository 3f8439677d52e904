//! Decoding the node's XDR, within bounds.

use stellar_xdr::{
    ContractEvent, ContractEventType, LedgerEntryChange, Limits, ReadXdr, ScAddress, ScVal, TransactionMeta,
    TransactionResult, TransactionResultResult,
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

/// What a successful transaction did.
#[derive(Default)]
pub struct Meta {
    /// In order. Never the diagnostic events: they include those of calls that were rolled back.
    pub events: Vec<ContractEvent>,
    pub changes: Vec<LedgerEntryChange>,
    /// The hash of the inner transaction, if this one was a fee bump.
    pub inner_hash: Option<TxHash>,
}

pub fn open(transaction: &Transaction) -> Result<Meta, ChainError> {
    let inner_hash = match decode::<TransactionResult>(&transaction.result_xdr)?.result {
        TransactionResultResult::TxSuccess(_) => None,
        TransactionResultResult::TxFeeBumpInnerSuccess(inner) => {
            TxHash::parse(&inner.transaction_hash.to_string())
        }
        _ => return Err(ChainError::Failed),
    };
    let mut meta = Meta { inner_hash, ..Meta::default() };
    match decode(&transaction.result_meta_xdr)? {
        TransactionMeta::V3(v3) => {
            meta.events.extend(v3.soroban_meta.into_iter().flat_map(|it| Vec::from(it.events)));
            meta.changes.extend(Vec::from(v3.operations).into_iter().flat_map(|it| Vec::from(it.changes)));
        }
        TransactionMeta::V4(v4) => {
            for operation in Vec::from(v4.operations) {
                meta.events.extend(Vec::from(operation.events));
                meta.changes.extend(Vec::from(operation.changes));
            }
        }
        // From before contracts existed.
        TransactionMeta::V0(_) | TransactionMeta::V1(_) | TransactionMeta::V2(_) => {}
    }
    meta.events.retain(|event| event.type_ == ContractEventType::Contract);
    Ok(meta)
}

pub fn symbol(value: &ScVal) -> Option<&str> {
    if let ScVal::Symbol(symbol) = value { str::from_utf8(symbol.as_slice()).ok() } else { None }
}

pub fn address(value: &ScVal) -> Option<ScAddress> {
    if let ScVal::Address(address) = value { Some(address.clone()) } else { None }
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

/// An escrow's number, by itself or wrapped in a list of one.
pub fn number(value: &ScVal) -> Option<u64> {
    match (value, tuple(value)) {
        (ScVal::U64(number), _) | (_, [ScVal::U64(number)]) => Some(*number),
        _ => None,
    }
}
