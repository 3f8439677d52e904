//! Decoding the node's XDR, within bounds.

use stellar_xdr::{
    ContractEvent, ContractEventType, Hash, LedgerEntryChange, Limits, ReadXdr, ScAddress, ScVal,
    TransactionEnvelope, TransactionMeta, TransactionResult, TransactionResultResult,
};

use super::{
    error::{ChainError, Outage},
    rpc::{MAX_REPLY_BYTES, Transaction},
};
use crate::domain::TxHash;

/// The host lets one value nest 500 XDR types deep. The transaction's meta adds its own around
/// that.
const MAX_DEPTH: u32 = 600;

pub fn decode<T: ReadXdr>(base64: &str) -> Result<T, ChainError> {
    let limits = Limits {
        depth: MAX_DEPTH,
        len: MAX_REPLY_BYTES,
    };
    Ok(T::from_xdr_base64(base64, limits)?)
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

    let mut meta = Meta {
        inner_hash,
        ..Meta::default()
    };
    match decode(&transaction.result_meta_xdr)? {
        TransactionMeta::V3(v3) => {
            if let Some(soroban) = v3.soroban_meta {
                meta.events.extend(Vec::from(soroban.events));
            }
            for operation in Vec::from(v3.operations) {
                meta.changes.extend(Vec::from(operation.changes));
            }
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

    meta.events
        .retain(|event| event.type_ == ContractEventType::Contract);
    Ok(meta)
}

/// A fee bump's own hash. The node only echoes the hash that it was asked for, so this one is
/// computed.
pub fn outer_hash(
    transaction: &Transaction,
    network_id: &Hash,
) -> Result<Option<TxHash>, ChainError> {
    let Some(envelope) = &transaction.envelope_xdr else {
        return Err(Outage::Undecodable("the reply has no envelopeXdr".to_owned()).into());
    };
    let hash = decode::<TransactionEnvelope>(envelope)?.hash(network_id.0)?;
    Ok(TxHash::parse(&hex::encode(hash)))
}

pub fn symbol(value: &ScVal) -> Option<&str> {
    if let ScVal::Symbol(symbol) = value {
        str::from_utf8(symbol.as_slice()).ok()
    } else {
        None
    }
}

pub fn address(value: &ScVal) -> Option<ScAddress> {
    if let ScVal::Address(address) = value {
        Some(address.clone())
    } else {
        None
    }
}

/// An amount in the token's smallest units. No amount here is ever negative.
pub fn units(value: &ScVal) -> Option<i128> {
    let ScVal::I128(parts) = value else {
        return None;
    };
    let units = i128::from(parts);
    if units >= 0 { Some(units) } else { None }
}

pub fn tuple(value: &ScVal) -> &[ScVal] {
    if let ScVal::Vec(Some(items)) = value {
        items.as_slice()
    } else {
        &[]
    }
}

pub fn field<'a>(value: &'a ScVal, name: &str) -> Option<&'a ScVal> {
    let ScVal::Map(Some(entries)) = value else {
        return None;
    };
    entries
        .iter()
        .find(|entry| symbol(&entry.key) == Some(name))
        .map(|entry| &entry.val)
}

/// An escrow's number, by itself or wrapped in a list of one.
pub fn number(value: &ScVal) -> Option<u64> {
    match (value, tuple(value)) {
        (ScVal::U64(number), _) | (_, [ScVal::U64(number)]) => Some(*number),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use stellar_xdr::WriteXdr;

    use super::*;

    /// A test's thread has the stack of one of the runtime's workers.
    #[test]
    fn a_value_may_nest_as_deeply_as_the_host_allows_and_no_depth_overflows_the_stack() {
        let hosts_limit = Limits::depth(500);
        let mut value = ScVal::Void;
        let mut is_refused = false;
        for _ in 0..200 {
            value = ScVal::Vec(Some(vec![value].try_into().unwrap()));
            let decoded = decode::<ScVal>(&value.to_xdr_base64(Limits::none()).unwrap());

            assert!(decoded.is_ok() || value.to_xdr(hosts_limit.clone()).is_err());
            is_refused = decoded.is_err();
        }
        assert!(is_refused);
    }
}
