//! An escrow that was recorded without its number on chain gets that number.

use crate::domain::{Action, Asset, Case, Decision, Plan, Planner, Refusal, Stamp};

#[derive(Clone, Debug)]
pub struct Link {
    pub contract_id: String,
    pub on_chain_id: u64,
    /// What the escrow's own transaction moved. Storage alone does not say.
    pub paid_asset: Option<Asset>,
}

impl Planner for Link {
    fn action(&self) -> Action {
        Action::Link
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        let escrow = case.escrow;
        if escrow.on_chain_id == Some(self.on_chain_id) {
            return Ok(Decision::replay(escrow));
        }

        case.check_state(escrow.is_funded())?;
        if escrow.contract_id.as_ref() != Some(&self.contract_id) && !escrow.names_no_contract() {
            return Err(Refusal::FundedDifferently("contractId"));
        }
        if escrow.on_chain_id.is_some() {
            return Err(Refusal::FundedDifferently("onChainId"));
        }

        let mut linked = escrow.clone();
        linked.tie_to(&self.contract_id, self.on_chain_id);
        if let Some(paid) = &self.paid_asset {
            linked.adopt_issuer(paid);
        }
        Ok(Decision::apply(Plan::new(case, stamp, linked, None)))
    }
}
