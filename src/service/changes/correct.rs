//! What a correction needs around the write path that every command takes: the chain's word before it,
//! and the cache and the discrepancies on either side.

use tokio::time::Instant;

use super::{
    Attempt, Changes, Verifier,
    verify::{events_in, mismatch},
};
use crate::{
    domain::{
        Action, Amendment, Asset, AuditEntry, ChainEvent, Command, Decision, Effect, Escrow, Evidence, Facts,
        OnChain, Operation, Refusal, Request, Screened, Stamp, State, Timestamp, decide, screen,
    },
    service::{call::Call, error::Error},
    store::Applied,
};

impl Changes {
    /// What a correction would store. It takes no lock and leaves no audit entry.
    pub async fn preview(&self, call: &Call, request: Result<Request, Error>) -> Result<Applied, Error> {
        let caller = self.access.admit(call).await?;
        let command = self.command(call, caller, Action::Correct, request).await?;
        let facts = self.store.writer.facts(&command, call.deadline).await?;
        let command = self.checked_on_chain(&command, &facts, call.deadline).await?;
        Ok(match decide(&command, &facts, Stamp::now())? {
            Decision::Apply(plan) => Applied::change(*plan),
            Decision::Replay(escrow) => Applied::replay(*escrow),
        })
    }

    pub(super) async fn correct(&self, command: &Command, deadline: Instant) -> Attempt {
        let (checked, before) = match self.prepare(command, deadline).await {
            Ok(prepared) => prepared,
            Err(error) => {
                return Attempt { entry: AuditEntry::of(command, Stamp::now()), result: Err(error) };
            }
        };
        let attempt = self.apply(checked, deadline).await;
        if let Ok(Applied { escrow, is_replay: false, .. }) = &attempt.result
            && self.policy.has_full_proof
        {
            // If this fails, the next reconciliation closes them.
            self.store.discrepancies.clear_corrected(&before, escrow, deadline).await.ok();
        }
        attempt
    }

    /// Returns the command to apply, and the escrow as it is.
    async fn prepare(&self, command: &Command, deadline: Instant) -> Result<(Command, Escrow), Error> {
        let facts = self.store.writer.facts(command, deadline).await?;
        let checked = self.checked_on_chain(command, &facts, deadline).await?;
        let decision = decide(&checked, &facts, Stamp::now())?;
        let before = facts.escrow?.ok_or(Refusal::EscrowNotFound)?;
        // Before the commit, so that no crash can leave the mistake cached.
        if matches!(decision, Decision::Apply(_))
            && !self.reads.cached.cache.bar(before.id, before.delivery).await
        {
            return Err(Error::CacheNotCleared);
        }
        Ok((checked, before))
    }

    async fn checked_on_chain(
        &self,
        command: &Command,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<Command, Error> {
        match (screen(command, facts, Timestamp::now())?, &command.operation, &self.verifier) {
            (Screened::New(escrow), Operation::Correct(amendment), Some(verifier))
                if self.policy.has_full_proof =>
            {
                verifier.check_correction(command, amendment, &escrow, facts, deadline).await
            }
            _ => Ok(command.clone()),
        }
    }
}

impl Verifier {
    /// The command with what the chain shows, if its result agrees with that.
    async fn check_correction(
        &self,
        command: &Command,
        amendment: &Amendment,
        escrow: &Escrow,
        facts: &Facts,
        deadline: Instant,
    ) -> Result<Command, Error> {
        let contract = amendment
            .contract_id
            .as_ref()
            .or(escrow.contract_id.as_ref())
            .filter(|it| self.chain.config.contracts.contains(it));
        let is_pending = *amendment.state.as_ref().unwrap_or(&escrow.state) == State::Pending;
        let Some((contract, number)) =
            contract.zip(amendment.on_chain_id.or(escrow.on_chain_id)).filter(|_| !is_pending)
        else {
            // Nothing on chain is tied to a pending escrow, or to one from before full proof.
            let was_tied = escrow.on_chain_id.is_some()
                && escrow.contract_id.as_ref().is_some_and(|it| self.chain.config.contracts.contains(it));
            return match (amendment.sets_nothing(), is_pending) {
                (true, _) => Err(mismatch(
                    "there is nothing to adopt, because the escrow has no onChainId in one of STELLAR_CONTRACT_IDS",
                )),
                (false, false) if was_tied => {
                    Err(mismatch("the contract is not one of STELLAR_CONTRACT_IDS"))
                }
                (false, _) => Ok(command.clone()),
            };
        };
        let others = self.store.escrows.find_on_chain(contract.clone(), vec![number], deadline).await?;
        if let Some(other) = others.iter().find(|other| other.id != escrow.id) {
            return Err(mismatch(format!("the escrow {} has this number on chain", other.id)));
        }
        let stored = self.chain.stored(contract, number, deadline).await?;
        let stored = stored.ok_or_else(|| mismatch(format!("the contract has no escrow number {number}")))?;
        let payout = self.find_payout(amendment, escrow, (contract, number), deadline).await?;

        let named = [escrow.named_asset(), payout.as_ref().and_then(|it| Some(it.payout()?.asset.clone()))];
        let mut known =
            named.into_iter().flatten().chain(self.chain.config.assets.clone()).chain(Asset::parse("native"));
        let asset = known.find(|asset| stored.is_in(asset)).unwrap_or_else(|| escrow.booked_asset());
        let state = payout
            .as_ref()
            .and_then(ChainEvent::payout)
            .map_or_else(|| stored.state_for(escrow), |it| it.shares.state());
        let is_cited = amendment.sets_nothing() || amendment.settlement_hash.is_some();
        let evidence =
            payout.as_ref().filter(|_| is_cited).map(Evidence::proved_by).or(command.evidence.clone());
        let on_chain = Some(OnChain { state, amount: stored.amount(), asset, payout: payout.clone() });
        let command = Command {
            operation: Operation::Correct(Box::new(Amendment { on_chain, ..amendment.clone() })),
            evidence,
            ..command.clone()
        };

        let Decision::Apply(plan) = decide(&command, facts, Stamp::now())? else { return Ok(command) };
        // Once its terms are right, the follower records the settlement that it has kept.
        let is_left_to_follower =
            payout.is_some() && amendment.state.is_none() && plan.escrow.state.is_held();
        let other_shares = payout
            .as_ref()
            .and_then(ChainEvent::payout)
            .filter(|it| plan.escrow.is_settled() && !it.is_like(&plan.escrow));
        let difference = if is_left_to_follower {
            stored.other_terms(&plan.escrow)
        } else {
            stored.difference(&plan.escrow)
        };
        match difference.or(other_shares.map(|it| format!("the contract paid {}", it.shares))) {
            Some(difference) => Err(mismatch(difference)),
            None => Ok(command),
        }
    }

    /// From the transaction that the correction names, or else from what the follower has kept.
    async fn find_payout(
        &self,
        amendment: &Amendment,
        escrow: &Escrow,
        (contract, number): (&str, u64),
        deadline: Instant,
    ) -> Result<Option<ChainEvent>, Error> {
        let is_it = |event: &ChainEvent| {
            event.contract_id == contract && event.on_chain_id == number && event.payout().is_some()
        };
        let kept =
            self.store.discrepancies.kept_events(contract, number, deadline).await?.into_iter().find(is_it);
        match &amendment.settlement_hash {
            None => Ok(kept),
            Some(hash) if kept.as_ref().is_some_and(|it| it.hash.key() == hash.key()) => Ok(kept),
            Some(hash) if escrow.is_proved() && escrow.is_settled_by(hash) => Ok(None),
            Some(hash) => {
                let events = events_in(&self.chain, contract, hash, deadline).await?;
                // Where its transfers do not show who got what, the admin says.
                let settlement = events.into_iter().find(|it| {
                    it.contract_id == contract
                        && it.on_chain_id == number
                        && matches!(it.effect, Effect::Settled(_))
                });
                Ok(Some(
                    settlement
                        .ok_or_else(|| mismatch(format!("it does not settle escrow number {number}")))?,
                )
                .filter(is_it))
            }
        }
    }
}
