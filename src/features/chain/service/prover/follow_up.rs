//! What a caller's change means for the discrepancies, and for the events that the follower has kept.

use tokio::time::Instant;

use super::Prover;
use crate::{
    domain::{Action, Discrepancy, DiscrepancyKind, Escrow, Refusal, TxHash},
    service::{Error, Written},
};

impl Prover {
    pub(super) async fn follow_up_report(
        &self,
        written: Written<'_>,
        deadline: Instant,
    ) -> Result<(), Error> {
        if let Err(Error::Refused(refusal @ Refusal::InvalidState { .. })) = written.result {
            return self
                .raise_second_payment(written.command, refusal, deadline)
                .await;
        }

        if let Some(funded) = written.after()
            && written.command.action() == Action::Fund
        {
            self.retry_kept_events(funded, deadline).await;
        }
        Ok(())
    }

    /// If any of this fails, the follower's slow pass or the next reconciliation makes up for it.
    pub async fn follow_up_correction(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        self.update_discrepancies(before, after, deadline).await;
        self.retry_kept_events(after, deadline).await;
    }

    async fn retry_kept_events(&self, escrow: &Escrow, deadline: Instant) {
        if let Some((contract, number)) = escrow.name_on_chain() {
            self.store
                .discrepancies
                .make_due(contract, number, deadline)
                .await
                .ok();
        }
    }

    async fn update_discrepancies(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        self.store
            .discrepancies
            .clear_corrected(before, after, deadline)
            .await
            .ok();
        let listed = after
            .transactions
            .iter()
            .filter_map(|it| TxHash::parse(&it.hash));
        for hash in listed.filter(|it| before.has_undone(it)) {
            self.store
                .discrepancies
                .raise_restored(after.id, &hash, deadline)
                .await
                .ok();
        }
        let Some((contract, number)) = before.name_on_chain() else {
            return;
        };
        let undone = before
            .transactions
            .iter()
            .filter_map(|it| TxHash::parse(&it.hash))
            .filter(|it| after.has_undone(it));
        for hash in undone {
            self.store
                .discrepancies
                .close_undone(contract, number, &hash, deadline)
                .await
                .ok();
        }
        // The money of an undone funding is still on chain. Read again, it shows as unrecorded.
        for entry in before.transactions.iter().filter(|_| !after.is_funded()) {
            let kept = Discrepancy {
                on_chain_id: Some(number.to_string()),
                transaction_hash: Some(TxHash::key_of(&entry.hash)),
                ..Discrepancy::in_contract(
                    DiscrepancyKind::UnreadableEvent,
                    contract,
                    String::new(),
                )
            };
            self.store
                .discrepancies
                .keep_transaction(&kept, false, deadline)
                .await
                .ok();
        }
    }
}
