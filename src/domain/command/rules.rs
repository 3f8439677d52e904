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
        Delivery, DeliveryStep, Drivers, Escrow, People, Settlement, State, Transaction,
        TransactionKind,
    },
    proof::{ChainEvent, Discrepancy, DiscrepancyKind, Payout, mismatch},
    value::{Amount, Id, Timestamp, TxHash},
};

/// What `decide` asks of each operation, in this order.
pub trait Rules {
    /// Whether the escrow already shows this. The same transaction with other terms is a refusal.
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal>;

    /// Whether the escrow and its delivery allow it. Proof that the money has moved may overrule
    /// this.
    fn check(&self, case: &Case<'_>) -> Result<(), Refusal>;

    /// Changes a copy of the escrow, and returns what its delivery does.
    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal>;
}

/// A feature's own operation. It makes its whole plan, which is then locked, written and audited
/// like any other.
pub trait Planner: std::fmt::Debug + Send + Sync {
    fn action(&self) -> Action;

    /// The delivery whose escrow it creates, should that have none yet.
    fn delivery(&self) -> Option<Id> {
        None
    }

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

/// One command, with the escrow and the facts that it is judged against.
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
        match self.delivery() {
            Some(delivery) => delivery.people.clone(),
            None => People::default(),
        }
    }

    /// When the payment was made: when its ledger closed, or now if nothing proves it. Every rule
    /// about time uses this.
    pub fn paid_at(&self) -> Timestamp {
        match self.command.proof() {
            Some(proof) => proof.closed_at,
            None => self.now,
        }
    }

    /// When the payment starts to count in the books. If a correction took it off an escrow, it
    /// counted for that escrow until then.
    pub fn moved_at(&self) -> Timestamp {
        match self.facts.undone_at {
            Some(undone_at) => undone_at.max(self.paid_at()),
            None => self.paid_at(),
        }
    }

    /// A repeat that nothing proves may not name another ledger than was recorded.
    pub fn check_same_ledger(&self) -> Result<(), Refusal> {
        let Some(evidence) = &self.command.evidence else {
            return Ok(());
        };
        if evidence.proof().is_some() {
            return Ok(());
        }

        let mut transactions = self.escrow.transactions.iter();
        if let Some(sent) = evidence.ledger
            && let Some(listed) = transactions.rfind(|entry| evidence.hash.same_as(&entry.hash))
            && let Some(stored) = listed.ledger
            && u64::from(sent) != stored
        {
            return Err(Refusal::RecordedDifferently("ledger"));
        }
        Ok(())
    }

    /// Whether the escrow lists the command's transaction as this kind.
    pub fn is_listed_as(&self, kind: TransactionKind) -> bool {
        let evidence = self.command.evidence.as_ref();
        evidence.is_some_and(|evidence| self.escrow.lists(kind, &evidence.hash))
    }

    /// Whether the escrow lists any of the command's hashes as a release or a refund.
    pub fn is_listed_as_settlement(&self) -> bool {
        let mut hashes = self.command.hashes();
        hashes.any(|hash| self.escrow.is_settled_by(hash))
    }

    /// A late repeat must not bring back what a correction undid.
    pub fn check_not_undone(&self) -> Result<(), Refusal> {
        for hash in self.command.hashes() {
            if self.escrow.has_undone(hash) {
                return Err(Refusal::Undone);
            }
        }
        Ok(())
    }

    /// Gives the refusal that fits the escrow's state, unless the operation allows that state. Only
    /// a funding is ever allowed on an escrow that expired without having held money.
    pub fn check_state(&self, is_allowed: bool) -> Result<(), Refusal> {
        let action = self.command.action();
        let state = &self.escrow.state;
        let done = action.past_tense();

        if !action.opens_escrow() && state.is_held() && !self.escrow.is_funded() {
            return Err(Refusal::NeverFunded(done));
        }
        if is_allowed {
            return Ok(());
        }

        if !action.opens_escrow() && *state == State::Released {
            return Err(Refusal::AlreadyReleased);
        }
        Err(Refusal::InvalidState {
            done,
            state: state.clone(),
        })
    }

    /// The discrepancy, if the payout that the command proves went to somebody other than the
    /// delivery's driver.
    pub fn wrong_payee(&self) -> Option<Discrepancy> {
        let proof = self.command.proof()?;
        let payout = proof.payout()?;
        if payout.shares.payee_amount.is_zero() || payout.is_to_platform {
            return None;
        }

        let paid = payout.driver.as_ref()?;
        let drivers = Drivers {
            ids: &self.delivery()?.people.drivers,
            wallets: &self.facts.driver_wallets,
        };
        let why = self.escrow.wrong_payee(paid, drivers)?;

        Some(Discrepancy::of(
            DiscrepancyKind::WrongPayee,
            proof,
            Some(self.command.escrow_id),
            format!("The contract paid the driver {paid}, and {why}"),
        ))
    }

    /// Refuses a hash that has already funded or settled an escrow.
    pub fn check_hash_unused(&self) -> Result<(), Refusal> {
        // A proved transaction is known to concern this escrow, whichever others it concerns.
        if self.command.proof().is_some() {
            return Ok(());
        }
        if self.facts.hash_used_elsewhere {
            return Err(Refusal::HashReused);
        }

        for entry in &self.escrow.transactions {
            // A pending escrow may already list its funding hash. That does not count as reuse.
            let is_awaited = !self.escrow.is_funded() && entry.is(TransactionKind::Fund);
            if !is_awaited && self.command.hashes().any(|hash| hash.same_as(&entry.hash)) {
                return Err(Refusal::HashReused);
            }
        }
        Ok(())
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
        let amount = &self.escrow.amount;
        if stated.is_none_or(|stated| stated == amount) {
            return Ok(());
        }

        let action = self.command.action().name();
        Err(Refusal::Invalid(format!(
            "amount must be the escrow's {amount}, since a {action} moves all of it. \
             To record a split, use POST /api/v1/escrow/resolve"
        )))
    }

    /// Whether a settlement is a repeat. `without_proof` is the answer if nothing proves it.
    pub fn repeats_settlement(
        &self,
        without_proof: Result<bool, Refusal>,
    ) -> Result<bool, Refusal> {
        if let Some(proof) = self.command.proof()
            && let Some(payout) = self.command.payout()
        {
            return self.repeats_payout(proof, payout);
        }

        // Under full proof the chain is asked next, and may bring back what a correction undid.
        if !self.command.policy.has_full_proof {
            self.check_not_undone()?;
        }
        without_proof
    }

    fn repeats_payout(&self, proof: &ChainEvent, payout: &Payout) -> Result<bool, Refusal> {
        proof.check_terms(self.escrow)?;
        if self.escrow.on_chain_id.is_some() && !proof.is_about(self.escrow) {
            return mismatch("it settles another escrow on chain");
        }

        // A contract settles each number once, so the same shares are a repeat, even under a fee
        // bump's other hash.
        let has_same_shares = self.escrow.settlement.as_ref() == Some(&payout.shares);
        let is_recorded = has_same_shares || self.is_listed_as_settlement();
        Ok(is_recorded && payout.is_recorded_on(self.escrow))
    }

    /// Records that the money has left, and returns what the delivery does.
    pub fn settle(
        &self,
        escrow: &mut Escrow,
        state: State,
        shares: Option<Settlement>,
    ) -> Option<DeliveryStep> {
        let step = self.delivery_step_for(&state);
        let kind = match state {
            State::Released => TransactionKind::Release,
            // The backend's schema has no kind for a split, so that is listed as a refund too.
            _ => TransactionKind::Refund,
        };

        match state {
            State::Released => escrow.released_at = Some(self.moved_at()),
            State::Refunded => escrow.refunded_at = Some(self.moved_at()),
            _ => {}
        }
        escrow.state = state;
        if shares.is_some() {
            escrow.settlement = shares;
        }

        // What the chain shows replaces what was reported.
        if let Some(proof) = self.command.proof()
            && let Some(payout) = self.command.payout()
        {
            if escrow.on_chain_id.is_none() {
                escrow.adopt_issuer(&payout.asset);
            }
            escrow.tie_to(&proof.contract_id, proof.on_chain_id);
            escrow.settlement = Some(payout.shares.clone());
            if let Some(payee) = &payout.payee {
                escrow.payee_address = Some(payee.clone());
            }
        }

        if !self.escrow.is_settled() {
            escrow.settled_for = self.people();
        }
        self.list_transaction(escrow, kind);
        step
    }

    /// What the delivery does when its escrow reaches this state. A split leaves it as it is.
    fn delivery_step_for(&self, state: &State) -> Option<DeliveryStep> {
        let delivery = self.delivery()?;
        match state {
            State::Released if delivery.check_active().is_ok() => Some(DeliveryStep::Complete),
            State::Refunded if !delivery.is_finished() => Some(DeliveryStep::Cancel),
            _ => None,
        }
    }
}
