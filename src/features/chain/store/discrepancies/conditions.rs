//! Discrepancies whose cause can go away, and come back.

use bson::{Document, RawArrayBuf, doc, raw::cstr, rawdoc};
use tokio::time::Instant;

use super::{Discrepancies, MAX_PER_ESCROW, StoredDiscrepancy, as_json, flagged};
use crate::{
    domain::{ChainEvent, Discrepancy, DiscrepancyKind, Escrow, Id, TxHash},
    features::chain::store::retirement::move_under_new_ids,
    store::{
        discrepancy::{id_for, new_fields},
        driver::{DISCREPANCIES, DbError, StoreError, UpdateMode, Write},
    },
};

const RAISED_BY_RECORDING: [DiscrepancyKind; 2] = [
    DiscrepancyKind::SettledAgainstRules,
    DiscrepancyKind::WrongPayee,
];

impl Discrepancies {
    /// For a condition that comes and goes. It is opened again only if it has cleared since it was
    /// last raised. The `event` is tried again when it clears.
    pub async fn raise_condition(
        &self,
        discrepancy: &Discrepancy,
        event: Option<&ChainEvent>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = new_fields(discrepancy, true)?;
        let waiting = RawArrayBuf::from_iter(event.map(as_json).transpose()?);
        fields.append(cstr!("isStanding"), true);
        fields.append(cstr!("waiting"), waiting);

        let filter = rawdoc! { "_id": id_for(discrepancy), "hasCleared": true };
        let reopen = rawdoc! {
            "$set": fields,
            "$unset": { "hasCleared": "", "isWaiting": "", "acknowledged": "" },
        };
        self.upsert(filter, reopen, deadline).await
    }

    /// A shortfall is open, with its present figures, for as long as the money is missing.
    pub async fn raise_shortfall(
        &self,
        shortfall: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.raise_condition(shortfall, None, deadline).await?;

        let subject = bson::serialize_to_raw_document_buf(shortfall).map_err(DbError::from)?;
        let filter = rawdoc! { "_id": id_for(shortfall) };
        let change = rawdoc! { "$set": { "isOpen": true, "subject": subject } };
        let refresh = Write::update(UpdateMode::One, filter, change);
        self.0.write(DISCREPANCIES, refresh, deadline).await
    }

    pub async fn has_shortfall(
        &self,
        contract: &str,
        deadline: Instant,
    ) -> Result<bool, StoreError> {
        let kind: &str = DiscrepancyKind::ContractShortfall.into();
        let filter =
            doc! { "isStanding": true, "subject.kind": kind, "subject.contractId": contract };

        let found = self.find(filter, doc! {}, 1, deadline).await?;
        Ok(!found.is_empty())
    }

    pub async fn clear_condition(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.clear(doc! { "_id": id_for(discrepancy) }, deadline)
            .await
    }

    /// A corrected escrow agrees with the chain, and no longer stands in the way of one that has
    /// its old number.
    pub async fn clear_corrected(
        &self,
        before: &Escrow,
        after: &Escrow,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut kinds: Vec<&str> = vec![DiscrepancyKind::ContradictsRecord.into()];
        if after.is_settled() {
            kinds.push(DiscrepancyKind::UnexplainedTransfer.into());
        }

        let mut subjects = vec![doc! { "subject.escrowId": after.id.0 }];
        if let Some(number) = before.on_chain_id {
            subjects.push(doc! {
                "subject.contractId": &before.contract_id,
                "subject.onChainId": number.to_string(),
            });
        }

        let filter = doc! {
            "$and": [flagged(&["isOpen", "isStanding"]), { "$or": subjects }],
            "subject.kind": { "$in": kinds },
        };
        self.clear(filter, deadline).await
    }

    /// Closes what was raised when this transaction was recorded. Each moves under a new `_id`, so
    /// that it is raised afresh if the transaction is recorded against the rules again.
    pub async fn close_undone(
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
        let closed = |found: &Document| Some(doc! { "_id": found.get("order")?, "isOpen": false });
        let raised = doc! { "_id": { "$in": ids.to_vec() } };

        self.0
            .run(deadline, |db| async move {
                db.bounded(move_under_new_ids(&db, DISCREPANCIES, raised, closed))
                    .await
            })
            .await
    }

    /// Raises again what [`Self::close_undone`] closed, since a correction has brought the
    /// transaction back.
    pub async fn raise_restored(
        &self,
        escrow: Id,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let kinds = RAISED_BY_RECORDING.map(<&str>::from).to_vec();
        let filter = doc! {
            "subject.escrowId": escrow.0,
            "subject.transactionHash": hash.key(),
            "subject.kind": { "$in": kinds },
        };

        for closed in self.find(filter, doc! {}, MAX_PER_ESCROW, deadline).await? {
            self.raise(closed.subject, deadline).await?;
        }
        Ok(())
    }

    async fn clear(&self, filter: Document, deadline: Instant) -> Result<(), StoreError> {
        let has_events = doc! { "$gt": [{ "$size": { "$ifNull": ["$waiting", []] } }, 0] };
        let clear = vec![
            doc! { "$set": { "hasCleared": true, "isWaiting": &has_events, "isDue": has_events } },
            doc! { "$unset": ["isOpen", "isStanding"] },
        ];
        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(DISCREPANCIES).update_many(filter, clear))
                    .await?;
                Ok(())
            })
            .await
    }

    /// The conditions that have not cleared, oldest first.
    pub async fn standing(
        &self,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let kinds: Vec<&str> = vec![
            DiscrepancyKind::ContradictsRecord.into(),
            DiscrepancyKind::UnexplainedTransfer.into(),
            DiscrepancyKind::ContractShortfall.into(),
        ];
        let mut filter = flagged(&["isOpen", "isStanding"]);
        // A wrong payee who has been paid has a transaction, and stays wrong.
        let wrong_payee: &str = DiscrepancyKind::WrongPayee.into();
        let unpaid = doc! { "subject.kind": wrong_payee, "subject.transactionHash": null };
        let is_condition = doc! { "$or": [{ "subject.kind": { "$in": kinds } }, unpaid] };
        filter.insert("$and", vec![is_condition]);

        self.find(filter, doc! { "order": 1 }, limit, deadline)
            .await
    }
}
