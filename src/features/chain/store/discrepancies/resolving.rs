//! Closing the discrepancies whose cause has gone.

use bson::{Document, doc};
use tokio::time::Instant;

use super::{Discrepancies, RESOLVED, unresolved};
use crate::{
    domain::{Discrepancy, DiscrepancyKind, Escrow, Id, TxHash},
    features::chain::store::retirement::move_under_new_ids,
    store::{
        discrepancy::id_for,
        driver::{DISCREPANCIES, Database, StoreError},
    },
};

const RAISED_BY_RECORDING: [DiscrepancyKind; 2] = [
    DiscrepancyKind::SettledAgainstRules,
    DiscrepancyKind::WrongPayee,
];

/// More than one escrow raises in its life.
const MAX_PER_ESCROW: u16 = 50;

impl Discrepancies {
    pub async fn resolve(
        &self,
        subjects: &[Discrepancy],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let ids: Vec<_> = subjects.iter().map(id_for).collect();
        self.resolve_all(doc! { "_id": { "$in": ids } }, deadline)
            .await
    }

    pub async fn resolve_stored(&self, id: Id, deadline: Instant) -> Result<(), StoreError> {
        self.resolve_all(doc! { "_id": id.0 }, deadline).await
    }

    /// A corrected escrow agrees with the chain, and no longer stands in the way of one that has its old number.
    pub async fn resolve_corrected(
        &self,
        before: &Escrow,
        after: &Escrow,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut kinds: Vec<&str> = vec![DiscrepancyKind::ContradictsRecord.into()];
        if after.is_settled() {
            kinds.push(DiscrepancyKind::UnexplainedTransfer.into());
        }

        let mut about = vec![doc! { "subject.escrowId": after.id.0 }];
        if let Some((contract, number)) = before.name_on_chain() {
            about.push(
                doc! { "subject.contractId": contract, "subject.onChainId": number.to_string() },
            );
        }
        self.resolve_all(
            doc! { "$or": about, "subject.kind": { "$in": kinds } },
            deadline,
        )
        .await
    }

    /// Resolves what was raised when this transaction was recorded. Each moves under a new `_id`, so that it is
    /// raised afresh if the transaction is recorded against the rules again.
    pub async fn resolve_undone(
        &self,
        contract: &str,
        number: u64,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let ids = RAISED_BY_RECORDING.map(|kind| {
            id_for(&Discrepancy {
                on_chain_id: Some(number.to_string()),
                transaction_hash: Some(hash.key().to_owned()),
                ..Discrepancy::in_contract(kind, contract, String::new())
            })
        });
        let raised = doc! { "_id": { "$in": ids.to_vec() } };
        let resolved =
            |found: &Document| Some(doc! { "_id": found.get("order")?, "status": RESOLVED });

        let move_all = |db: Database| async move {
            db.bounded(move_under_new_ids(&db, DISCREPANCIES, raised, resolved))
                .await
        };
        self.0.run(deadline, move_all).await
    }

    /// Raises again what [`Self::resolve_undone`] resolved, since a correction has brought the transaction back.
    pub async fn raise_restored(
        &self,
        escrow: Id,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let filter = doc! {
            "subject.escrowId": escrow.0,
            "subject.transactionHash": hash.key(),
            "subject.kind": { "$in": RAISED_BY_RECORDING.map(<&str>::from).to_vec() },
            "status": RESOLVED,
        };

        for resolved in self.find(filter, doc! {}, MAX_PER_ESCROW, deadline).await? {
            self.raise(&resolved.subject, deadline).await?;
        }
        Ok(())
    }

    async fn resolve_all(&self, mut filter: Document, deadline: Instant) -> Result<(), StoreError> {
        filter.insert("status", unresolved());
        let resolve = doc! { "$set": { "status": RESOLVED }, "$unset": { "refusedReports": "" } };

        let update = |db: Database| async move {
            db.bounded(db.collection(DISCREPANCIES).update_many(filter, resolve))
                .await?;
            Ok(())
        };
        self.0.run(deadline, update).await
    }
}
