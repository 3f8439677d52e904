//! Basic verification: whether a successful transaction holds the event that a command claims.

use stellar_xdr::{ContractEvent, ContractEventBody, ContractEventV0};

use super::{
    ChainError, announcement,
    rpc::Transaction,
    xdr::{self, Meta},
};
use crate::domain::{Amount, Verified};

pub struct Expected<'a> {
    pub contract: &'a str,
    pub event: &'a str,
    pub on_chain_id: Option<u64>,
    pub amount: Option<&'a Amount>,
}

impl Expected<'_> {
    pub fn check(&self, transaction: &Transaction) -> Result<Verified, ChainError> {
        let Meta { events, inner_hash, .. } = xdr::open(transaction)?;
        self.find_event(events)?;
        Ok(Verified { ledger: transaction.ledger, inner_hash, proof: None })
    }

    /// Narrows the events one condition at a time, so that a refusal names the first that none met.
    fn find_event(&self, events: Vec<ContractEvent>) -> Result<(), ChainError> {
        let Self { contract, event: name, .. } = *self;
        let is_from_contract =
            |event: &ContractEvent| event.contract_id.as_ref().is_some_and(|id| id.to_string() == contract);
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
            &|event| announcement::name(event) == Some(name),
            format!("it holds no {name} event from the escrow's contract"),
        )?;
        if let Some(id) = self.on_chain_id {
            let is_ours = |event: &ContractEventV0| announcement::number(event) == Some(id);
            narrow(&is_ours, format!("its {name} event is not for onChainId {id}"))?;
        }
        if let Some(amount) = self.amount {
            let is_exact = |event: &ContractEventV0| {
                announcement::funded_units(event).map(Amount::from_chain_units).as_ref() == Some(amount)
            };
            narrow(&is_exact, format!("its {name} event is not for the amount {amount}"))?;
        }
        Ok(())
    }
}
