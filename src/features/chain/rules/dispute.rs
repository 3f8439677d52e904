//! The contract has paused the escrow.

use crate::domain::{Action, Case, Decision, Escrow, Plan, Planner, Refusal, Stamp, State};

#[derive(Debug)]
pub struct Dispute;

impl Planner for Dispute {
    fn action(&self) -> Action {
        Action::Dispute
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        let escrow = case.escrow;

        // The dispute may be heard of only after its end.
        if escrow.state == State::Disputed || escrow.is_settled() {
            return Ok(Decision::replay(escrow));
        }
        case.check_state(matches!(escrow.state, State::Locked | State::Expired))?;

        let disputed = Escrow {
            state: State::Disputed,
            ..escrow.clone()
        };
        Ok(Decision::apply(Plan::new(case, stamp, disputed, None)))
    }
}
