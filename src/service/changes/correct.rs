//! What a correction means for the discrepancies.

use tokio::time::Instant;

use super::Verifier;
use crate::domain::{Discrepancy, DiscrepancyKind, Escrow, TxHash};

impl Verifier {
    /// If any of this fails, the next reconciliation makes up for it.
    pub(super) async fn follow_up_correction(&self, before: &Escrow, after: &Escrow, deadline: Instant) {
        self.store.discrepancies.clear_corrected(before, after, deadline).await.ok();
        let Some((contract, number)) = before.contract_id.as_ref().zip(before.on_chain_id) else { return };
        // The money of an undone funding is still on chain. Read again, it shows as unrecorded.
        for entry in before.transactions.iter().filter(|_| !after.is_funded()) {
            let kept = Discrepancy {
                on_chain_id: Some(number.to_string()),
                transaction_hash: Some(TxHash::key_of(&entry.hash)),
                ..Discrepancy::in_contract(DiscrepancyKind::UnreadableEvent, contract, String::new())
            };
            self.store.discrepancies.keep_transaction(&kept, false, deadline).await.ok();
        }
    }
}
