//! What each operation must say about itself, and the checks and steps that several of them share.

use super::{
    action::Action,
    plan::{Decision, Facts},
    refusal::Refusal,
    request::Command,
};
use crate::domain::{
    audit::Stamp,
    escrow::{
        Delivery, DeliveryStep, Escrow, People, Settlement, State, Transaction, TransactionKind,
    },
    value::{Amount, Timestamp, TxHash},
};

/// What `decide` asks of each operation, in this order.
pub trait Rules {
    /// Whether the escrow already shows this. The same transaction with other terms is a refusal.
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal>;

    /// Whether the escrow and its delivery allow it. Proof that the money has moved may overrule this.
    fn check(&self, case: &Case<'_>) -> Result<(), Refusal>;

    /// Changes a copy of the escrow, and returns what its delivery does.
    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal>;
}

/// A feature's own operation. It makes its whole plan, which is then locked, written and audited like any other.
pub trait Planner: std::fmt::Debug + Send + Sync {
    fn action(&self) -> Action;

    /// The caller's permission has been checked, and the escrow exists.
    fn plan(&self, case: &Case<'_>, stamp: Stamp) -> Result<Decision, Refusal>;

    /// The hashes that it puts on the escrow, besides that of the command's evidence.
    fn further_hashes(&self) -> &[TxHash] {
        &[]
    }

    /// Why it was asked for, which the audit entry keeps.
    fn reason(&self) -> Option<&str> {
        None
    }
}

/// One command, and what it meets.
pub struct Case<'a> {
    pub command: &'a Command,
    /// As it is before the command.
    pub escrow: &'a Escrow,
    pub facts: &'a Facts,
    pub now: Timestamp,
}

impl Case<'_> {
    pub fn delivery(&self) -> Option<&Delivery> {
        self.facts.delivery.as_ref()
    }

    /// Whom the delivery names now. A later change of driver must not move money that was booked.
    pub fn people(&self) -> People {
        self.delivery()
            .map(|it| it.people.clone())
            .unwrap_or_default()
    }

    /// When the payment was made: as its ledger says, or else now. Every rule about time goes by this.
    pub fn paid_at(&self) -> Timestamp {
        self.command
            .proof()
            .map_or(self.now, |event| event.closed_at)
    }

    /// From when the payment counts in the books. Until a correction took it off an escrow, it counted there.
    pub fn moved_at(&self) -> Timestamp {
        let paid_at = self.paid_at();
        self.facts
            .undone_at
            .map_or(paid_at, |undone_at| undone_at.max(paid_at))
    }

    /// A repeat may not name another ledger than was recorded.
    pub fn check_same_ledger(&self) -> Result<(), Refusal> {
        let Some(evidence) = &self.command.evidence else {
            return Ok(());
        };
        let listed = self
            .escrow
            .transactions
            .iter()
            .rfind(|entry| evidence.hash.same_as(&entry.hash));
        match (evidence.ledger, listed.and_then(|entry| entry.ledger)) {
            (Some(sent), Some(stored))
                if evidence.proof().is_none() && u64::from(sent) != stored =>
            {
                Err(Refusal::RecordedDifferently("ledger"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_listed_as(&self, kind: TransactionKind) -> bool {
        self.command
            .evidence
            .as_ref()
            .is_some_and(|evidence| self.escrow.lists(kind, &evidence.hash))
    }

    /// A late repeat must not bring back what a correction undid.
    pub fn check_not_undone(&self) -> Result<(), Refusal> {
        if self
            .command
            .hashes()
            .any(|hash| self.escrow.has_undone(hash))
        {
            Err(Refusal::Undone)
        } else {
            Ok(())
        }
    }

    pub fn check_state(&self, is_allowed: bool) -> Result<(), Refusal> {
        let (action, state) = (self.command.action(), self.escrow.state.clone());
        let done = action.past_tense();
        match state {
            _ if action != Action::Fund && state.is_held() && !self.escrow.is_funded() => {
                Err(Refusal::NeverFunded(done))
            }
            _ if is_allowed => Ok(()),
            State::Released if action != Action::Fund => Err(Refusal::AlreadyReleased),
            state => Err(Refusal::InvalidState { done, state }),
        }
    }

    /// With proof, the transaction is known to concern this escrow, whichever others it concerns.
    pub fn check_hash_unused(&self) -> Result<(), Refusal> {
        // A pending escrow may already list its funding hash. That does not count as reuse.
        let is_awaited =
            |entry: &Transaction| !self.escrow.is_funded() && entry.is(TransactionKind::Fund);
        let is_use = |entry: &Transaction| {
            !is_awaited(entry) && self.command.hashes().any(|hash| hash.same_as(&entry.hash))
        };
        let is_used = self.facts.hash_used_elsewhere || self.escrow.transactions.iter().any(is_use);
        if is_used && self.command.proof().is_none() {
            Err(Refusal::HashReused)
        } else {
            Ok(())
        }
    }

    /// Adds the command's transaction, in place of a pending escrow's own entry for it.
    pub fn list_transaction(&self, escrow: &mut Escrow, kind: TransactionKind) {
        let Some(evidence) = &self.command.evidence else {
            return;
        };
        escrow
            .transactions
            .retain(|entry| !(entry.is(kind) && evidence.hash.same_as(&entry.hash)));
        escrow.transactions.push(Transaction {
            hash: evidence.hash.as_sent().to_owned(),
            kind: kind.name().to_owned(),
            ledger: evidence.ledger.map(u64::from),
            recorded_at: Some(self.now),
        });
    }

    /// A release or a refund may state the amount that the caller believes the escrow to hold.
    pub fn check_whole_amount(&self, stated: Option<&Amount>) -> Result<(), Refusal> {
        let (amount, action) = (&self.escrow.amount, self.command.action().name());
        match stated {
            Some(stated) if stated != amount => Err(Refusal::Invalid(format!(
                "amount must be the escrow's {amount}, since a {action} moves all of it. To record a split, use POST /api/v1/escrow/resolve"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether a settlement is a repeat. `by_word` is the answer for one that nothing proves.
    pub fn repeats_settlement(&self, by_word: Result<bool, Refusal>) -> Result<bool, Refusal> {
        let Some((proof, payout)) = self.command.proof().zip(self.command.payout()) else {
            // The chain's own settlement may come back after a correction, so under proof the chain is asked.
            return if self.command.policy.has_full_proof {
                by_word
            } else {
                self.check_not_undone().and(by_word)
            };
        };
        proof.check_terms(self.escrow)?;
        if self.escrow.on_chain_id.is_some() && !proof.is_about(self.escrow) {
            return Err(Refusal::Mismatch(
                "it settles another escrow on chain".to_owned(),
            ));
        }
        // A contract settles each number once, so proof knows a repeat under a fee bump's other hash too.
        let is_recorded = self.escrow.settlement.as_ref() == Some(&payout.shares)
            || self
                .command
                .hashes()
                .any(|hash| self.escrow.is_settled_by(hash));
        Ok(payout.is_like(self.escrow) && is_recorded)
    }

    /// Records that the money has left. A split leaves the delivery as it is.
    pub fn settle(
        &self,
        escrow: &mut Escrow,
        state: State,
        shares: Option<Settlement>,
    ) -> Option<DeliveryStep> {
        let (at, delivery) = (Some(self.moved_at()), self.delivery());
        let (kind, step) = match state {
            State::Released => {
                escrow.released_at = at;
                let is_active = delivery.is_some_and(|it| it.check_active().is_ok());
                (
                    TransactionKind::Release,
                    is_active.then_some(DeliveryStep::Complete),
                )
            }
            State::Refunded => {
                escrow.refunded_at = at;
                (
                    TransactionKind::Refund,
                    delivery
                        .is_some_and(|it| !it.is_finished())
                        .then_some(DeliveryStep::Cancel),
                )
            }
            _ => (TransactionKind::Refund, None),
        };
        (escrow.state, escrow.settlement) = (state, shares.or(escrow.settlement.take()));
        if let Some((proof, payout)) = self.command.proof().zip(self.command.payout()) {
            escrow.tie_to(&proof.contract_id, proof.on_chain_id);
            escrow.settlement = Some(payout.shares.clone());
            escrow.payee_address = payout.payee.clone().or(escrow.payee_address.take());
        }
        if !self.escrow.is_settled() {
            escrow.settled_for = self.people();
        }
        self.list_transaction(escrow, kind);
        step
    }
}
