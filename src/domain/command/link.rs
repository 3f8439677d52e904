//! An escrow that was recorded without its number on chain gets that number.

use super::{Case, Profile, Rules, rules::only_the_chain};
use crate::domain::{DeliveryStep, Escrow, Refusal};

pub const PROFILE: Profile = Profile { past_tense: "linked", may_ask: only_the_chain, event: |_| None };

#[derive(Clone, Debug)]
pub struct Link {
    pub contract_id: String,
    pub on_chain_id: u64,
}

impl Rules for Link {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        Ok(case.escrow.on_chain_id == Some(self.on_chain_id))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(case.escrow.is_funded())?;
        if case.escrow.contract_id.as_ref() != Some(&self.contract_id) && !case.escrow.names_no_contract() {
            return Err(Refusal::FundedDifferently("contractId"));
        }
        case.escrow.on_chain_id.map_or(Ok(()), |_| Err(Refusal::FundedDifferently("onChainId")))
    }

    fn apply(&self, escrow: &mut Escrow, _: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        escrow.tie_to(&self.contract_id, self.on_chain_id);
        Ok(None)
    }
}
