//! The `escrow_discrepancies` collection.
//!
//! A discrepancy's `_id` is derived from what it is about, so reading an event twice raises it once.
//! It may keep its escrow's chain events, until there is a record that they can be applied to.
//!
//! | Flag | Meaning |
//! |---|---|
//! | `isOpen` | Operators are shown it |
//! | `isWaiting` | The follower tries its events again |
//! | `isDue` | It does so in its next round |
//! | `isStanding` | Its cause still holds, even if an operator has closed it |
//! | `hasCleared` | Its cause went away, so it opens again if that comes back |

use bson::{Document, RawArrayBuf, RawDocumentBuf, doc, oid::ObjectId, raw::cstr, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    Database, StoreError,
    driver::{
        DISCREPANCIES, DbError, Runner, UpdateMode, Write,
        commands::{self, Durability},
    },
    maintenance::move_under_new_ids,
};
use crate::domain::{
    Acknowledgement, Asset, Caller, ChainEvent, Discrepancy, DiscrepancyKind, DiscrepancyState, Effect,
    Escrow, Id, RaisedDiscrepancy, RefusedReport, Stamp, Timestamp, TxHash,
};

/// More than one escrow raises in its life.
const MAX_PER_ESCROW: u16 = 50;
const RAISED_BY_RECORDING: [DiscrepancyKind; 2] =
    [DiscrepancyKind::SettledAgainstRules, DiscrepancyKind::WrongPayee];
const MAX_REFUSED_REPORTS: i32 = 10;

#[derive(Deserialize)]
pub struct StoredDiscrepancy {
    #[serde(rename = "_id")]
    pub id: Id,
    /// Sorts by time, and serves as the cursor.
    pub order: Id,
    pub at: Timestamp,
    pub subject: Discrepancy,
    /// As JSON.
    #[serde(default)]
    waiting: Vec<String>,
    #[serde(default, rename = "isWaiting")]
    is_waiting: bool,
    #[serde(default, rename = "isStanding")]
    is_standing: bool,
    pub acknowledged: Option<Acknowledgement>,
    #[serde(default, rename = "refusedReports")]
    refused_reports: Vec<RefusedReport>,
}

impl StoredDiscrepancy {
    /// Those that can be read, and the text of any that cannot.
    pub fn waiting_events(&self) -> (Vec<ChainEvent>, Vec<&String>) {
        let read = |json: &String| serde_json::from_str::<ChainEvent>(json).ok();
        (
            self.waiting.iter().filter_map(read).collect(),
            self.waiting.iter().filter(|json| read(json).is_none()).collect(),
        )
    }
}

impl From<StoredDiscrepancy> for RaisedDiscrepancy {
    fn from(stored: StoredDiscrepancy) -> Self {
        let is_outstanding = stored.is_waiting || stored.is_standing;
        let (events, StoredDiscrepancy { id, at, mut subject, acknowledged, refused_reports, .. }) =
            (stored.waiting_events().0, stored);
        // The funding's own terms and hash, whichever of its escrow's events came last.
        for event in &events {
            if let Effect::Funded(Ok(deposit)) = &event.effect
                && subject.is(DiscrepancyKind::UnrecordedFunding)
            {
                subject = Discrepancy {
                    transaction_hash: Some(event.hash.key().to_owned()),
                    ..subject.with_deposit(deposit)
                };
            }
        }
        Self { id, at, subject, acknowledged, refused_reports, is_outstanding }
    }
}

fn id_for(discrepancy: &Discrepancy) -> ObjectId {
    let Discrepancy { kind, detail, contract_id, on_chain_id, transaction_hash, asset, .. } = discrepancy;
    let asset = asset.as_ref().map(Asset::to_string).unwrap_or_default();
    let occasion = match transaction_hash {
        _ if discrepancy.is(DiscrepancyKind::UnrecordedFunding) => "",
        _ if discrepancy.is(DiscrepancyKind::NetworkChanged) => "",
        _ if discrepancy.is(DiscrepancyKind::ContractShortfall) => &asset,
        Some(hash) => hash,
        None => detail,
    };
    let parts = [kind, contract_id.as_deref().unwrap_or(""), on_chain_id.as_deref().unwrap_or(""), occasion];
    let digest = Sha256::digest(parts.join(" "));
    ObjectId::from_bytes(std::array::from_fn(|position| digest[position]))
}

/// One that is not open only keeps events, and nobody is shown it.
fn new_fields(discrepancy: &Discrepancy, is_open: bool) -> Result<RawDocumentBuf, DbError> {
    let Stamp { id, at } = Stamp::now();
    Ok(
        rawdoc! { "order": id.0, "at": at.0, "isOpen": is_open, "subject": bson::serialize_to_raw_document_buf(discrepancy)? },
    )
}

/// Leaves one that has been raised before as it is, even if it is closed.
pub fn raising(discrepancy: &Discrepancy) -> Result<Write, DbError> {
    Ok(Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": id_for(discrepancy) },
        rawdoc! { "$setOnInsert": new_fields(discrepancy, true)? },
    ))
}

fn as_json(event: &ChainEvent) -> Result<String, StoreError> {
    serde_json::to_string(event).map_err(|error| StoreError::Rejected(error.to_string()))
}

/// Each flag has an index of the few documents that have it.
fn flagged(any: &[&str]) -> Document {
    doc! { "$or": Vec::from_iter(any.iter().map(|flag| doc! { *flag: true })) }
}

async fn list(
    db: &Database,
    filter: Document,
    sort: Document,
    limit: u16,
) -> Result<Vec<StoredDiscrepancy>, DbError> {
    db.find_all(DISCREPANCIES, filter, FindOptions::builder().sort(sort).limit(i64::from(limit)).build())
        .await
}

#[derive(Clone)]
pub struct Discrepancies(pub(in crate::store) Runner);

impl Discrepancies {
    pub async fn raise(&self, discrepancy: Discrepancy, deadline: Instant) -> Result<(), StoreError> {
        self.0.write(DISCREPANCIES, raising(&discrepancy)?, deadline).await
    }

    /// For a condition that comes and goes. It is opened again only if it has cleared since it was last raised.
    /// The `event` is tried again when it clears.
    pub async fn raise_condition(
        &self,
        discrepancy: &Discrepancy,
        event: Option<&ChainEvent>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = new_fields(discrepancy, true)?;
        fields.append(cstr!("isStanding"), true);
        fields.append(cstr!("waiting"), RawArrayBuf::from_iter(event.map(as_json).transpose()?));
        let reopen =
            rawdoc! { "$set": fields, "$unset": { "hasCleared": "", "isWaiting": "", "acknowledged": "" } };
        self.upsert(rawdoc! { "_id": id_for(discrepancy), "hasCleared": true }, reopen, deadline).await
    }

    /// A shortfall is open, with its present figures, for as long as the money is missing.
    pub async fn raise_shortfall(
        &self,
        shortfall: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.raise_condition(shortfall, None, deadline).await?;
        let subject = bson::serialize_to_raw_document_buf(shortfall).map_err(DbError::from)?;
        let refresh = rawdoc! { "$set": { "isOpen": true, "subject": subject } };
        let refresh = Write::update(UpdateMode::One, rawdoc! { "_id": id_for(shortfall) }, refresh);
        self.0.write(DISCREPANCIES, refresh, deadline).await
    }

    pub async fn has_shortfall(&self, contract: &str, deadline: Instant) -> Result<bool, StoreError> {
        let kind: &str = DiscrepancyKind::ContractShortfall.into();
        let filter = doc! { "isStanding": true, "subject.kind": kind, "subject.contractId": contract };
        self.0.run(deadline, |db| async move { Ok(!list(&db, filter, doc! {}, 1).await?.is_empty()) }).await
    }

    pub async fn clear_condition(
        &self,
        discrepancy: &Discrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.clear(doc! { "_id": id_for(discrepancy) }, deadline).await
    }

    /// A corrected escrow agrees with the chain, and no longer stands in the way of one that has its old number.
    pub async fn clear_corrected(
        &self,
        before: &Escrow,
        after: &Escrow,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut kinds: Vec<&str> = vec![DiscrepancyKind::ContradictsRecord.into()];
        kinds.extend(after.is_settled().then_some(<&str>::from(DiscrepancyKind::UnexplainedTransfer)));
        let mut about = vec![doc! { "subject.escrowId": after.id.0 }];
        about.extend(before.on_chain_id.map(
            |it| doc! { "subject.contractId": &before.contract_id, "subject.onChainId": it.to_string() },
        ));
        self.clear(doc! { "$and": [flagged(&["isOpen", "isStanding"]), { "$or": about }], "subject.kind": { "$in": kinds } }, deadline).await
    }

    /// Closes what was raised when this transaction was recorded. Each moves under a new `_id`, so that it is
    /// raised afresh if the transaction is recorded against the rules again.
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
                db.bounded(move_under_new_ids(&db, DISCREPANCIES, raised, closed)).await
            })
            .await
    }

    /// Raises again what [`Self::close_undone`] closed, since a correction has brought the transaction back.
    pub async fn raise_restored(
        &self,
        escrow: Id,
        hash: &TxHash,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let kinds = RAISED_BY_RECORDING.map(<&str>::from).to_vec();
        let filter = doc! { "subject.escrowId": escrow.0, "subject.transactionHash": hash.key(), "subject.kind": { "$in": kinds } };
        let closed =
            self.0.run(deadline, |db| async move { list(&db, filter, doc! {}, MAX_PER_ESCROW).await });
        for StoredDiscrepancy { subject, .. } in closed.await? {
            self.raise(subject, deadline).await?;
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
                db.bounded(db.collection(DISCREPANCIES).update_many(filter, clear)).await.map(drop)
            })
            .await
    }

    /// The conditions that have not cleared, oldest first.
    pub async fn standing(
        &self,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let mut filter = flagged(&["isOpen", "isStanding"]);
        let kinds: [&str; 3] = [
            DiscrepancyKind::ContradictsRecord,
            DiscrepancyKind::UnexplainedTransfer,
            DiscrepancyKind::ContractShortfall,
        ]
        .map(Into::into);
        filter.extend(doc! { "subject.kind": { "$in": kinds.to_vec() } });
        self.0.run(deadline, |db| async move { list(&db, filter, doc! { "order": 1 }, limit).await }).await
    }

    /// What the follower is still trying to apply for this escrow on chain.
    pub async fn waiting_for(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        self.of_escrow(doc! { "isWaiting": true }, contract, number, deadline).await
    }

    /// What the follower has read of this escrow on chain and could not apply.
    pub async fn kept_events(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, StoreError> {
        let kept = self.of_escrow(flagged(&["isWaiting", "isStanding"]), contract, number, deadline).await?;
        Ok(kept.iter().flat_map(|it| it.waiting_events().0).collect())
    }

    async fn of_escrow(
        &self,
        mut filter: Document,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        filter.extend(doc! { "subject.contractId": contract, "subject.onChainId": number.to_string() });
        self.0.run(deadline, |db| async move { list(&db, filter, doc! {}, MAX_PER_ESCROW).await }).await
    }

    /// Keeps the event until it can be applied. A new event opens the discrepancy again if it was closed.
    pub async fn keep_event(
        &self,
        discrepancy: &Discrepancy,
        is_open: bool,
        event: &ChainEvent,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let event = as_json(event)?;
        let mut fields = new_fields(discrepancy, is_open)?;
        fields.append(cstr!("isWaiting"), true);
        fields.append(cstr!("isDue"), true);
        let without_it = rawdoc! { "_id": id_for(discrepancy), "waiting": { "$ne": event.as_str() } };
        self.upsert(
            without_it,
            rawdoc! { "$set": fields, "$unset": { "acknowledged": "" }, "$push": { "waiting": event } },
            deadline,
        )
        .await
    }

    /// Raises the funding as unrecorded, with the delivery that it was said to be for.
    pub async fn keep_refused(
        &self,
        funding: &ChainEvent,
        report: &RefusedReport,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let discrepancy = Discrepancy::unrecorded(funding);
        self.keep_event(&discrepancy, true, funding, deadline).await?;
        let without_it =
            rawdoc! { "_id": id_for(&discrepancy), "refusedReports.delivery": { "$ne": report.delivery.0 } };
        let report = bson::serialize_to_raw_document_buf(report).map_err(DbError::from)?;
        let add =
            rawdoc! { "$push": { "refusedReports": { "$each": [report], "$slice": MAX_REFUSED_REPORTS } } };
        self.0.write(DISCREPANCIES, Write::update(UpdateMode::One, without_it, add), deadline).await
    }

    /// Has the follower ask for its transaction again.
    pub async fn keep_transaction(
        &self,
        discrepancy: &Discrepancy,
        is_open: bool,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut fields = new_fields(discrepancy, is_open)?;
        fields.append(cstr!("isWaiting"), true);
        fields.append(cstr!("isDue"), true);
        self.upsert(
            rawdoc! { "_id": id_for(discrepancy), "isWaiting": { "$ne": true } },
            rawdoc! { "$set": fields },
            deadline,
        )
        .await
    }

    /// Does nothing if the document exists and does not match.
    async fn upsert(
        &self,
        filter: RawDocumentBuf,
        change: RawDocumentBuf,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .run(deadline, |db| async move {
                match commands::send_one(
                    &db,
                    DISCREPANCIES,
                    Write::update(UpdateMode::UpsertById, filter, change),
                )
                .await
                {
                    Ok(_) | Err(DbError::Stale) => Ok(()),
                    Err(error) => Err(error),
                }
            })
            .await
    }

    /// Those that keep events, open or not, oldest first.
    pub async fn waiting(
        &self,
        after: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let filter = doc! { "isWaiting": true, "order": { "$gt": after.map_or([0; 12].into(), |id| id.0) } };
        self.0.run(deadline, |db| async move { list(&db, filter, doc! { "order": 1 }, limit).await }).await
    }

    /// Has the follower try the events that it kept for this escrow on chain. Its slow pass makes up for a lost write.
    pub async fn make_due(&self, contract: &str, number: u64, deadline: Instant) -> Result<(), StoreError> {
        let unrecorded =
            Discrepancy::in_contract(DiscrepancyKind::UnrecordedFunding, contract, String::new());
        let id = id_for(&Discrepancy { on_chain_id: Some(number.to_string()), ..unrecorded });
        let due = Write::update(
            UpdateMode::One,
            rawdoc! { "_id": id, "isWaiting": true },
            rawdoc! { "$set": { "isDue": true } },
        );
        let send = |db| async move {
            commands::send(&db, Durability::Buffered, DISCREPANCIES, vec![due]).await.map(drop)
        };
        self.0.run(deadline, send).await
    }

    /// They stop being due before they are tried, so one that becomes due meanwhile is tried again.
    pub async fn take_due(
        &self,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        self.0
            .run(deadline, |db| async move {
                let mut due = list(&db, doc! { "isDue": true }, doc! { "order": 1 }, limit).await?;
                if !due.is_empty() {
                    let taken = doc! { "_id": { "$in": Vec::from_iter(due.iter().map(|it| it.id.0)) } };
                    db.bounded(
                        db.collection(DISCREPANCIES).update_many(taken, doc! { "$unset": { "isDue": "" } }),
                    )
                    .await?;
                }
                due.retain(|it| it.is_waiting);
                Ok(due)
            })
            .await
    }

    /// Closes it, unless it has gained an event since it was read.
    pub async fn close_caught_up(
        &self,
        read: &StoredDiscrepancy,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let close = rawdoc! { "$unset": { "isOpen": "", "isWaiting": "", "isDue": "", "waiting": "", "refusedReports": "" } };
        let close =
            Write::update(UpdateMode::One, rawdoc! { "_id": read.id.0, "order": read.order.0 }, close);
        self.0.write(DISCREPANCIES, close, deadline).await
    }

    /// Newest first.
    pub async fn page(
        &self,
        state: DiscrepancyState,
        before: Option<Id>,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<StoredDiscrepancy>, StoreError> {
        let mut filter = match state {
            DiscrepancyState::Open => doc! { "isOpen": true },
            DiscrepancyState::Acknowledged => {
                doc! { "acknowledged": { "$exists": true }, "isOpen": { "$ne": true } }
            }
        };
        filter.insert("order", doc! { "$lt": before.map_or([0xff; 12].into(), |id| id.0) });
        self.0.run(deadline, |db| async move { list(&db, filter, doc! { "order": -1 }, limit).await }).await
    }

    /// Of one kind, or of all.
    pub async fn count_open(
        &self,
        kind: Option<DiscrepancyKind>,
        deadline: Instant,
    ) -> Result<u64, StoreError> {
        let mut filter = doc! { "isOpen": true };
        filter.extend(kind.map(|kind| ("subject.kind".to_owned(), <&str>::from(kind).into())));
        self.0
            .run(deadline, |db| async move {
                db.bounded(db.collection(DISCREPANCIES).count_documents(filter)).await
            })
            .await
    }

    /// Notes it if it is open, and closes it unless it is a shortfall. Returns it, with whether it was open.
    pub async fn acknowledge(
        &self,
        id: Id,
        by: &Caller,
        note: &str,
        deadline: Instant,
    ) -> Result<Option<(StoredDiscrepancy, bool)>, StoreError> {
        let acknowledged = rawdoc! { "by": by.user_id.as_str(), "note": note, "at": Timestamp::now().0 };
        self.0
            .run(deadline, |db| async move {
                let read =
                    async || list(&db, doc! { "_id": id.0 }, doc! {}, 1).await.map(|mut all| all.pop());
                let Some(found) = read().await? else { return Ok(None) };
                let stays_open = found.subject.is(DiscrepancyKind::ContractShortfall);
                let change = rawdoc! { "$set": { "acknowledged": acknowledged, "isOpen": stays_open } };
                let change = Write::update(UpdateMode::One, rawdoc! { "_id": id.0, "isOpen": true }, change);
                let was_open = commands::send_one(&db, DISCREPANCIES, change).await? == 1;
                Ok(read().await?.map(|found| (found, was_open)))
            })
            .await
    }
}
