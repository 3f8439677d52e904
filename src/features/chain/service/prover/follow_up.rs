//! What a caller's change means for the discrepancies, and for the events that the follower has
//! kept.

use tokio::time::Instant;

use super::Prover;
use crate::{
    domain::{Action, Command, Escrow, Refusal, TxHash},
    features::chain::{rules::RefusedReport, store::Obstacle},
    service::{Error, Written},
    store::driver::StoreError,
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

    /// If any of this fails, the follower's next attempt or the next reconciliation makes up for it.
    pub async fn follow_up_correction(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        self.store
            .discrepancies
            .resolve_corrected(before, after, deadline)
            .await
            .ok();
        self.raise_restored(before, after, deadline).await;
        self.close_undone(before, after, deadline).await;

        if !after.is_funded() {
            self.reread_transactions(before, deadline).await;
        }

        self.retry_kept_events(after, deadline).await;
    }

    /// The money is in the contract all the same, and only this caller has said what it was for.
    async fn raise_second_payment(
        &self,
        proved: &Command,
        refusal: &Refusal,
        deadline: Instant,
    ) -> Result<(), Error> {
        let (Some(payment), Some(delivery)) = (proved.proof(), proved.named_delivery()) else {
            return Ok(());
        };

        let report = RefusedReport {
            delivery,
            user_id: proved.actor.as_caller().user_id,
            refusal: refusal.to_string(),
        };
        let keep = async {
            let payment = std::slice::from_ref(payment);
            let events = self
                .store
                .inbox
                .keep(payment, Obstacle::Unrecorded, deadline)
                .await?;
            self.store
                .discrepancies
                .raise_unrecorded(&events, Some(&report), deadline)
                .await
        };
        Ok(keep.await.map_err(StoreError::after_a_write)?)
    }

    pub async fn retry_kept_events(&self, escrow: &Escrow, deadline: Instant) {
        if let Some((contract, number)) = escrow.name_on_chain() {
            self.store
                .inbox
                .make_due(contract, number, deadline)
                .await
                .ok();
        }
    }

    /// Flags each transaction that was once undone, and that the correction lists again.
    async fn raise_restored(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        for hash in listed_hashes(after) {
            if before.has_undone(&hash) {
                self.store
                    .discrepancies
                    .raise_restored(after.id, &hash, deadline)
                    .await
                    .ok();
            }
        }
    }

    /// Closes the discrepancies about each transaction that the correction undid.
    async fn close_undone(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        let Some((contract, number)) = before.name_on_chain() else {
            return;
        };

        for hash in listed_hashes(before) {
            if after.has_undone(&hash) {
                self.store
                    .discrepancies
                    .resolve_undone(contract, number, &hash, deadline)
                    .await
                    .ok();
            }
        }
    }

    /// Has the follower read the escrow's transactions again. The money of an undone funding is
    /// still on chain, and then shows as unrecorded.
    async fn reread_transactions(&self, escrow: &Escrow, deadline: Instant) {
        let Some((contract, _)) = escrow.name_on_chain() else {
            return;
        };

        for hash in listed_hashes(escrow).filter(TxHash::is_hex) {
            self.store
                .inbox
                .keep_transaction(contract, hash.key(), deadline)
                .await
                .ok();
        }
    }
}

fn listed_hashes(escrow: &Escrow) -> impl Iterator<Item = TxHash> {
    escrow
        .transactions
        .iter()
        .filter_map(|transaction| TxHash::parse(&transaction.hash))
}
