//! What a correction needs around the write path that every command takes: the chain's word before it,
//! and the cache and the discrepancies on either side.

use tokio::time::Instant;

use super::{Attempt, Changes};
use crate::{
    domain::{
        Action, AuditEntry, Command, Decision, Discrepancy, DiscrepancyKind, Escrow, Facts, Operation,
        Refusal, Request, Screened, Stamp, State, Timestamp, TxHash, decide, screen,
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
            // The money of an undone funding is still on chain. Read again, it shows as unrecorded.
            for entry in before
                .transactions
                .iter()
                .filter(|_| escrow.state == State::Pending && before.on_chain_id.is_some())
            {
                let kept = Discrepancy::in_contract(
                    DiscrepancyKind::UnreadableEvent,
                    before.contract_id.as_deref().unwrap_or_default(),
                    String::new(),
                );
                let kept = Discrepancy { transaction_hash: Some(TxHash::key_of(&entry.hash)), ..kept };
                self.store.discrepancies.keep_transaction(&kept, false, deadline).await.ok();
            }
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
