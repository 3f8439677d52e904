//! Whether a successful transaction holds the event that a command claims.

use stellar_xdr::{
    ContractEvent, ContractEventBody, ContractEventType, ContractEventV0, Limits, ReadXdr, ScVal,
    TransactionMeta, TransactionResult, TransactionResultResult,
};

use super::{
    ChainError,
    rpc::{MAX_REPLY_BYTES, Transaction},
};
use crate::domain::{Amount, TxHash, Verified};

/// Counts XDR types, of which one nested contract value takes about four.
const MAX_DEPTH: u32 = 200;

pub struct Expected<'a> {
    pub contract: &'a str,
    pub event: &'a str,
    pub on_chain_id: Option<u64>,
    pub amount: Option<&'a Amount>,
    pub ledger: Option<u32>,
}

impl Expected<'_> {
    pub fn check(&self, transaction: &Transaction) -> Result<Verified, ChainError> {
        let inner_hash = match decode::<TransactionResult>(&transaction.result_xdr)?.result {
            TransactionResultResult::TxSuccess(_) => None,
            TransactionResultResult::TxFeeBumpInnerSuccess(inner) => {
                TxHash::parse(&inner.transaction_hash.to_string())
            }
            _ => return Err(ChainError::Failed),
        };
        self.find_event(contract_events(decode(&transaction.result_meta_xdr)?))?;
        match self.ledger {
            Some(claimed) if claimed != transaction.ledger => {
                Err(ChainError::mismatch(format!("it is in ledger {}, not {claimed}", transaction.ledger)))
            }
            _ => Ok(Verified { ledger: transaction.ledger, inner_hash }),
        }
    }

    /// Narrows the events one condition at a time, so that a refusal names the first that none met.
    fn find_event(&self, events: Vec<ContractEvent>) -> Result<(), ChainError> {
        let Self { contract, event: name, .. } = *self;
        let is_from_contract = |event: &ContractEvent| {
            event.type_ == ContractEventType::Contract
                && event.contract_id.as_ref().is_some_and(|id| id.to_string() == contract)
        };
        let mut events: Vec<ContractEventV0> = events
            .into_iter()
            .filter(is_from_contract)
            .map(|ContractEvent { body: ContractEventBody::V0(body), .. }| body)
            .collect();
        let mut narrow = |keep: &dyn Fn(&ContractEventV0) -> bool, otherwise: String| {
            events.retain(keep);
            if events.is_empty() { Err(ChainError::Mismatch(otherwise)) } else { Ok(()) }
        };

        narrow(&|_| true, format!("it holds no event from contract {contract}"))?;
        narrow(
            &|event| is_named(event, name),
            format!("it holds no {name} event from the escrow's contract"),
        )?;
        if let Some(id) = self.on_chain_id {
            let is_ours = |event: &ContractEventV0| event.topics.get(1) == Some(&ScVal::U64(id));
            narrow(&is_ours, format!("its {name} event is not for onChainId {id}"))?;
        }
        if let Some(amount) = self.amount {
            let is_exact = |event: &ContractEventV0| funded_amount(event).as_ref() == Some(amount);
            narrow(&is_exact, format!("its {name} event is not for the amount {amount}"))?;
        }
        Ok(())
    }
}

fn decode<T: ReadXdr>(base64: &str) -> Result<T, ChainError> {
    Ok(T::from_xdr_base64(base64, Limits { depth: MAX_DEPTH, len: MAX_REPLY_BYTES })?)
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

fn is_named(event: &ContractEventV0, name: &str) -> bool {
    matches!(event.topics.first(), Some(ScVal::Symbol(symbol)) if symbol.as_slice() == name.as_bytes())
}

/// A funding event's data is `(sender, recipient, amount)`.
fn funded_amount(event: &ContractEventV0) -> Option<Amount> {
    match &event.data {
        ScVal::Vec(Some(tuple)) => match tuple.as_slice() {
            [_, _, ScVal::I128(units)] => Some(Amount::from_chain_units(units.into())),
            _ => None,
        },
        _ => None,
    }
}
