//! A settlement that was recorded without proof gets its shares, its fee and its payee from the chain.

use crate::domain::{Action, Case, ChainEvent, Decision, Escrow, Plan, Planner, Refusal, Stamp};

/// The command's evidence is the settlement.
#[derive(Debug)]
pub struct AddShares;

impl AddShares {
    /// Whether the escrow lists this very settlement, and lacks what only the chain can tell.
    pub fn is_needed(escrow: &Escrow, event: &ChainEvent) -> bool {
        !escrow.is_proved()
            && event.hashes().any(|hash| escrow.is_settled_by(hash))
            && event
                .payout()
                .is_some_and(|payout| payout.is_recorded_on(escrow))
    }
}

impl Planner for AddShares {
    fn action(&self) -> Action {
        Action::Annotate
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        let before = case.escrow;
        let (Some(proof), Some(payout)) = (case.command.proof(), case.command.payout()) else {
            return Ok(Decision::replay(before));
        };
        if !Self::is_needed(before, proof) {
            return Ok(Decision::replay(before));
        }
        proof.check_terms(before)?;

        let mut escrow = before.clone();
        escrow.settlement = Some(payout.shares.clone());
        if let Some(payee) = &payout.payee {
            escrow.payee_address = Some(payee.clone());
        }

        let wrong_payee = case.wrong_payee();
        if wrong_payee.is_some() {
            escrow.settled_for.name_no_driver();
        }

        Ok(Decision::apply(Plan {
            // No money moves, so the payment is not used a second time.
            idempotency_key: None,
            discrepancies: Vec::from_iter(wrong_payee),
            ..Plan::new(case, stamp, escrow, None)
        }))
    }
}
