//! The rules of a correction. An admin puts a mistake right, and nothing is erased.
//!
//! [`Correct`] is a planner of its own. Fund, release and the other commands pass through the
//! domain's `Rules`, which say what may follow each state. A correction may lead from any state to
//! any other, so it implements [`Planner`] and makes its whole plan here. The core then locks,
//! writes and audits that plan like any other.
//!
//! `apply` works out the corrected escrow, and `restore` brings back what an earlier correction
//! took away. `snapshot` holds the values that can change, and `stored_values` their stored form.

mod apply;
mod restore;
mod snapshot;
mod stored_values;

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::domain::{
    Action, Amount, Asset, Case, ChainEvent, Decision, ErrorCode, Escrow, MAX_CORRECTIONS,
    Operation, Plan, Planner, Refusal, Stamp, State, Timestamp, TxHash,
};

/// What an admin asked for, and the planner that carries it out.
///
/// A field that is None stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Correct {
    pub reason: String,
    /// The escrow's `updatedAt`, as the admin last read it.
    pub read_at: Option<Timestamp>,
    /// Puts back what the last correction changed. Only the delivery's status may be set with it.
    pub is_undo: bool,
    pub state: Option<State>,
    pub amount: Option<Amount>,
    pub asset: Option<String>,
    /// `Some(None)` takes the issuer away.
    pub asset_issuer: Option<Option<String>>,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub settlement_hash: Option<TxHash>,
    pub payer_amount: Option<Amount>,
    pub expires_at: Option<Timestamp>,
    pub delivery_status: Option<&'static str>,
    /// Under full proof, what the chain shows. It is no part of what was asked.
    pub on_chain: Option<OnChain>,
    /// The hashes that it brings back, which no other escrow may have taken. They are no part of
    /// what was asked.
    pub restored_hashes: Vec<TxHash>,
}

/// An escrow as its contract stores it.
#[derive(Clone, Debug)]
pub struct OnChain {
    pub state: State,
    pub amount: Amount,
    pub asset: Asset,
    /// How it was settled, if that transaction is known.
    pub payout: Option<ChainEvent>,
}

impl Planner for Correct {
    fn action(&self) -> Action {
        Action::Correct
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        if self.is_repeat(case.escrow) {
            return Ok(Decision::replay(case.escrow));
        }
        self.check_may_correct(case.escrow)?;

        let (corrected, step) = apply::apply(self, case)?;
        let wrong_payee = apply::wrong_payee(case, &corrected);
        let mut plan = Plan::new(case, stamp, corrected, step);
        plan.discrepancies.extend(wrong_payee);

        // A hash that the escrow lists already has its key from when it was first recorded.
        let cited = case.command.evidence.as_ref();
        if cited.is_some_and(|evidence| case.escrow.is_settled_by(&evidence.hash)) {
            plan.idempotency_key = None;
        }
        Ok(Decision::apply(plan))
    }

    fn further_hashes(&self) -> &[TxHash] {
        &self.restored_hashes
    }

    fn reason(&self) -> Option<&str> {
        Some(&self.reason)
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::Invalid(message.into())
}

fn cannot_undo(cause: &str) -> Refusal {
    let message = format!("The last correction cannot be undone, because {cause}");
    Refusal::other(ErrorCode::InvalidState, message)
}

impl Correct {
    /// Whether the escrow has had this very correction already.
    pub fn is_repeat(&self, escrow: &Escrow) -> bool {
        let fingerprint = self.fingerprint();
        escrow
            .corrections
            .iter()
            .any(|correction| correction.fingerprint == fingerprint)
    }

    /// The admin must have seen the escrow as it is now, and it must have room for a correction.
    pub fn check_may_correct(&self, escrow: &Escrow) -> Result<(), Refusal> {
        if self.read_at.is_none() && escrow.updated_at.is_some() {
            return Err(invalid(
                "updatedAt is required: send the escrow's, as you last read it",
            ));
        }
        if self.read_at != escrow.updated_at {
            let message = "The escrow has changed since that updatedAt; read it again";
            return Err(Refusal::other(ErrorCode::EscrowChanged, message));
        }

        if escrow.corrections.len() >= MAX_CORRECTIONS {
            let message =
                format!("The escrow has had {MAX_CORRECTIONS} corrections, which is the limit");
            return Err(Refusal::other(ErrorCode::InvalidState, message));
        }
        Ok(())
    }

    pub fn into_operation(self) -> Operation {
        Operation::Custom(Arc::new(self))
    }

    pub fn sets_nothing(&self) -> bool {
        !self.is_undo && !self.sets_escrow() && self.delivery_status.is_none()
    }

    /// Whether it sets a field of the escrow itself.
    pub fn sets_escrow(&self) -> bool {
        self.expires_at.is_some() || self.escrow_fields().iter().any(Option::is_some)
    }

    /// The fields of the escrow as text. Stored fingerprints depend on their order and form.
    fn escrow_fields(&self) -> [Option<String>; 8] {
        let issuer = self
            .asset_issuer
            .clone()
            .map(|issuer| issuer.unwrap_or_else(|| "none".to_owned()));
        let hash = self.settlement_hash.as_ref().map(TxHash::key);

        [
            self.state.as_ref().map(State::to_string),
            self.amount.as_ref().map(Amount::to_string),
            self.asset.clone(),
            issuer,
            self.contract_id.clone(),
            self.on_chain_id.map(|id| id.to_string()),
            hash.map(str::to_owned),
            self.payer_amount.as_ref().map(Amount::to_string),
        ]
    }

    /// The same for every repeat of a request.
    pub fn fingerprint(&self) -> String {
        let mut lines = Vec::from(self.escrow_fields().map(Option::unwrap_or_default));
        lines.push(self.delivery_status.unwrap_or_default().to_owned());
        lines.push(self.read_at.map(Timestamp::to_rfc3339).unwrap_or_default());
        lines.push(self.reason.clone());
        if self.is_undo {
            lines.push("undo".to_owned());
        }
        lines.extend(self.expires_at.map(Timestamp::to_rfc3339));

        let digest = Sha256::digest(lines.join("\n"));
        hex::encode(&digest[..16])
    }
}
