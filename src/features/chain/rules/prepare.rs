//! A delivery's escrow is stored as `pending`, with the terms of the payment that a wallet is about to make.
//!
//! The escrow keeps its number however often it is prepared. The contract takes each number once,
//! so the delivery cannot be paid twice.

use std::sync::Arc;

use crate::domain::{
    Action, Amount, Asset, Case, Decision, ErrorCode, Escrow, Fund, Id, MAX_PREPARED_CALLS,
    Operation, Plan, Planner, PreparedCall, Refusal, Rules, Stamp, State,
};

/// What a caller asks for. The terms are worked out from it before the lock is taken.
#[derive(Clone, Debug)]
pub struct PrepareRequest {
    pub delivery: Id,
    pub payer: String,
    pub recipient: Option<String>,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub amount: Option<Amount>,
    pub asset: Option<Asset>,
}

impl PrepareRequest {
    pub fn into_operation(self) -> Operation {
        Operation::Custom(Arc::new(self))
    }
}

impl Planner for PrepareRequest {
    fn action(&self) -> Action {
        Action::Prepare
    }

    fn delivery(&self) -> Option<Id> {
        Some(self.delivery)
    }

    /// Under proof a [`Prepare`] has taken its place by now.
    fn plan(&self, _: &Case<'_>, _: Stamp) -> Result<Decision, Refusal> {
        Err(Refusal::Forbidden(
            "A payment cannot be prepared, because payments are not proved on chain here",
        ))
    }
}

/// A request with all of its terms.
#[derive(Debug)]
pub struct Prepare {
    pub request: PrepareRequest,
    pub contract_id: String,
    pub asset: Asset,
    pub call: PreparedCall,
    /// The escrow's contract and number when the chain was asked about them.
    pub checked_name: Option<(String, u64)>,
}

impl Planner for Prepare {
    fn action(&self) -> Action {
        Action::Prepare
    }

    fn delivery(&self) -> Option<Id> {
        Some(self.request.delivery)
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        let before = case.escrow;
        let (contract, number) = self.name_for(before)?;
        self.funding(contract, number).check(case)?;

        let mut escrow = before.clone();
        escrow.tie_to(contract, number);
        escrow.state = State::Pending;
        escrow.amount = self.call.amount.clone();
        escrow.asset = Some(self.asset.code.clone());
        escrow.asset_issuer = self.asset.issuer.clone();
        escrow.funded_by = Some(self.call.payer.clone());
        // The backend's expiry job would end the escrow again at once.
        escrow.expires_at = before.expires_at.filter(|time| *time > case.now);
        remember(
            &mut escrow,
            PreparedCall {
                on_chain_id: number,
                ..self.call.clone()
            },
        )?;

        if escrow == *before {
            return Ok(Decision::replay(before));
        }

        let mut plan = Plan::new(case, stamp, escrow, None);
        // Staff may give one number to two deliveries at the same moment, and each has its own lock.
        if self.request.on_chain_id.is_some() && before.name_on_chain() != Some((contract, number))
        {
            plan.idempotency_key = Some(format!("prepared {contract} {number}"));
        }
        Ok(Decision::apply(plan))
    }
}

impl Prepare {
    /// Another request may have given the escrow a number since the chain was asked, and that one stays.
    fn name_for<'a>(&'a self, escrow: &'a Escrow) -> Result<(&'a str, u64), Refusal> {
        let checked = self
            .checked_name
            .as_ref()
            .map(|(contract, number)| (contract.as_str(), *number));

        match escrow.name_on_chain() {
            Some(name) if Some(name) != checked => {
                self.request.check_keeps(name)?;
                Ok(name)
            }
            _ => Ok((&self.contract_id, self.call.on_chain_id)),
        }
    }

    /// The funding that will follow, whose rules apply now too.
    fn funding(&self, contract: &str, number: u64) -> Fund {
        Fund {
            delivery: self.request.delivery,
            contract_id: contract.to_owned(),
            on_chain_id: Some(number),
            amount: self.call.amount.clone(),
            asset: self.asset.code.clone(),
            asset_issuer: self.asset.issuer.clone(),
            funded_by: Some(self.call.payer.clone()),
            create_delivery: None,
        }
    }
}

impl PrepareRequest {
    /// With another number or contract, the earlier call and the new one could both be paid.
    pub fn check_keeps(&self, (contract, number): (&str, u64)) -> Result<(), Refusal> {
        let keeps_contract = self
            .contract_id
            .as_ref()
            .is_none_or(|asked| asked == contract);
        let keeps_number = self.on_chain_id.is_none_or(|asked| asked == number);
        if keeps_contract && keeps_number {
            return Ok(());
        }
        Err(Refusal::other(
            ErrorCode::InvalidState,
            format!(
                "The payment is prepared as number {number} of the contract {contract}, and a wallet may still make it; \
                 leave out contractId and onChainId"
            ),
        ))
    }
}

/// Makes it the escrow's latest call.
fn remember(escrow: &mut Escrow, call: PreparedCall) -> Result<(), Refusal> {
    let calls = &mut escrow.prepared_calls;
    calls.retain(|earlier| *earlier != call);

    // A call with the same number can still be paid, so it is never forgotten.
    if calls.len() >= MAX_PREPARED_CALLS {
        let is_spent = |earlier: &PreparedCall| earlier.on_chain_id != call.on_chain_id;
        let Some(spent) = calls.iter().position(is_spent) else {
            let message = format!(
                "The payment has been prepared on {MAX_PREPARED_CALLS} different terms, which is \
                 the limit; use one of those"
            );
            return Err(Refusal::other(ErrorCode::InvalidState, message));
        };
        calls.remove(spent);
    }

    calls.push(call);
    Ok(())
}
