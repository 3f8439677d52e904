//! An admin puts a mistake right. The escrow keeps the old values, and nothing is erased.

mod apply;
mod old_values;
mod restore;

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::domain::{
    Action, Amount, Asset, Case, ChainEvent, Decision, ErrorCode, Escrow, MAX_CORRECTIONS,
    Operation, Plan, Planner, Refusal, Stamp, State, Timestamp, TxHash,
};

/// A field that is None stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Correct {
    pub reason: String,
    /// The escrow's `updatedAt`, as the admin last read it.
    pub read_at: Option<Timestamp>,
    /// Puts back what the last correction changed. No field but the delivery's status may be set with it.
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
    pub delivery_status: Option<&'static str>,
    /// Under full proof, what the chain shows. It is no part of what was asked.
    pub on_chain: Option<OnChain>,
    /// The hashes that it brings back, which no other escrow may have taken. They are no part of what was asked.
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

/// A correction may lead from any state to any other, so none of the usual rules apply to it.
impl Planner for Correct {
    fn action(&self) -> Action {
        Action::Correct
    }

    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal> {
        if self.is_repeat(case.escrow)? {
            return Ok(Decision::replay(case.escrow));
        }

        let mut corrected = case.escrow.clone();
        let step = apply::apply(self, &mut corrected, case)?;
        let mut plan = Plan::new(case, stamp, corrected, step);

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
    /// A correction that is not a repeat must come from an admin who has seen the escrow as it is.
    pub fn is_repeat(&self, escrow: &Escrow) -> Result<bool, Refusal> {
        let fingerprint = self.fingerprint();
        if escrow
            .corrections
            .iter()
            .any(|correction| correction.fingerprint == fingerprint)
        {
            return Ok(true);
        }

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
        Ok(false)
    }

    pub fn into_operation(self) -> Operation {
        Operation::Custom(Arc::new(self))
    }

    fn fields(&self) -> [Option<String>; 9] {
        [
            self.state.as_ref().map(State::to_string),
            self.amount.as_ref().map(Amount::to_string),
            self.asset.clone(),
            self.asset_issuer
                .clone()
                .map(|it| it.unwrap_or_else(|| "none".to_owned())),
            self.contract_id.clone(),
            self.on_chain_id.map(|id| id.to_string()),
            self.settlement_hash
                .as_ref()
                .map(|hash| hash.key().to_owned()),
            self.payer_amount.as_ref().map(Amount::to_string),
            self.delivery_status.map(str::to_owned),
        ]
    }

    pub fn sets_nothing(&self) -> bool {
        !self.is_undo && self.fields().iter().all(Option::is_none)
    }

    /// Whether it sets a field of the escrow itself.
    pub fn sets_escrow(&self) -> bool {
        Self {
            is_undo: false,
            delivery_status: None,
            ..self.clone()
        }
        .fields()
        .iter()
        .any(Option::is_some)
    }

    /// The same for every repeat of a request.
    pub fn fingerprint(&self) -> String {
        let parts = self
            .fields()
            .into_iter()
            .chain([
                self.read_at.map(Timestamp::to_rfc3339),
                Some(self.reason.clone()),
            ])
            .chain(self.is_undo.then(|| Some("undo".to_owned())));
        let digest = Sha256::digest(
            parts
                .map(Option::unwrap_or_default)
                .collect::<Vec<_>>()
                .join("\n"),
        );
        hex::encode(&digest[..16])
    }
}
