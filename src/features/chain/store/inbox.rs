//! The follower's inbox, `escrow_chain_inbox`: what it has met on chain and could not apply yet.
//!
//! An entry holds the events of one escrow on chain, or the hash of a transaction that is still to be read.
//! It is tried again when it is due, and deleted once it has been applied.

use bson::{Document, RawArrayBuf, RawDocumentBuf, doc, oid::ObjectId, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;
use strum::IntoStaticStr;
use tokio::time::Instant;

use crate::{
    domain::{ChainEvent, Id, Timestamp},
    store::driver::{
        DbError, Runner, StoreError, UpdateMode, Write,
        commands::{self, Durability},
    },
};

pub const INBOX: &str = "escrow_chain_inbox";

const PAGE_SIZE: u16 = 1000;

/// Why an entry is still there.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Obstacle {
    /// The escrow's lock was held, or a server did not answer.
    Busy,
    /// No funded escrow has the number.
    Unrecorded,
    /// The escrow's record does not allow what the chain did.
    Contradicted,
    /// The transaction has yet to be read.
    Unread,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxEntry {
    #[serde(rename = "_id")]
    id: String,
    pub contract_id: String,
    pub obstacle: Obstacle,
    /// As JSON, in the order in which they were met.
    #[serde(default)]
    events: Vec<String>,
    pub transaction_hash: Option<String>,
    /// When it last gained something.
    pub kept_at: Timestamp,
    /// Since then, or since it was last made due.
    pub attempts: u32,
    pub due_at: Timestamp,
    /// It changes with each piece of news, so that an attempt that began earlier does not overrule that.
    revision: Id,
}

impl InboxEntry {
    /// Those that can be read, in the order of their ledgers.
    pub fn events(&self) -> Vec<ChainEvent> {
        let mut events: Vec<ChainEvent> = self
            .events
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect();
        events.sort_by_key(|event| event.ledger);
        events
    }

    /// An event that a later version stored, or that was damaged.
    pub fn unreadable_event(&self) -> Option<&String> {
        self.events
            .iter()
            .find(|json| serde_json::from_str::<ChainEvent>(json).is_err())
    }

    /// The escrow's number, or the transaction's hash.
    pub fn subject(&self) -> &str {
        self.id.rsplit(' ').next().unwrap_or_default()
    }

    pub fn is_urgent(&self) -> bool {
        self.due_at == AT_ONCE
    }

    fn unchanged(&self) -> RawDocumentBuf {
        rawdoc! { "_id": self.id.as_str(), "revision": self.revision.0 }
    }
}

/// A due time that goes before all others.
const AT_ONCE: Timestamp = Timestamp(bson::DateTime::from_millis(0));

/// When an entry is due again after so many attempts.
///
/// A busy one is money that the books lack, of which nobody has been told. So it goes ahead of those
/// that wait for a person, however many they are, and takes turns with the other busy ones.
fn due_time(obstacle: Obstacle, attempts: u32, usual: Timestamp) -> Timestamp {
    match obstacle {
        Obstacle::Busy => Timestamp::from_millis(1 + i64::from(attempts)),
        Obstacle::Unrecorded | Obstacle::Contradicted | Obstacle::Unread => usual,
    }
}

fn id_of(contract: &str, subject: impl std::fmt::Display) -> String {
    format!("{contract} {subject}")
}

fn news(contract: &str, obstacle: Obstacle, kept_at: Timestamp) -> RawDocumentBuf {
    rawdoc! {
        "contractId": contract,
        "obstacle": <&str>::from(obstacle),
        "keptAt": kept_at.0,
        "attempts": 0,
        "dueAt": due_time(obstacle, 0, Timestamp::now()).0,
        "revision": ObjectId::new(),
    }
}

/// The write that adds events, given as JSON, to the entry of an escrow on chain.
pub fn adding_events(
    contract: &str,
    number: &str,
    events: Vec<String>,
    obstacle: Obstacle,
    kept_at: Timestamp,
) -> Write {
    let change = rawdoc! {
        "$set": news(contract, obstacle, kept_at),
        "$addToSet": { "events": { "$each": RawArrayBuf::from_iter(events) } },
    };
    Write::upsert(&id_of(contract, number), change)
}

pub fn adding_transaction(contract: &str, hash: &str, kept_at: Timestamp) -> Write {
    let mut fields = news(contract, Obstacle::Unread, kept_at);
    fields.append(bson::raw::cstr!("transactionHash"), hash);
    Write::upsert(&id_of(contract, hash), rawdoc! { "$set": fields })
}

#[derive(Clone)]
pub struct Inbox(pub Runner);

impl Inbox {
    /// Adds these events of one escrow on chain, and returns all that its entry then has.
    pub async fn keep(
        &self,
        events: &[ChainEvent],
        obstacle: Obstacle,
        deadline: Instant,
    ) -> Result<Vec<ChainEvent>, StoreError> {
        let Some(first) = events.first() else {
            return Ok(Vec::new());
        };
        let as_json = events
            .iter()
            .map(serde_json::to_string)
            .collect::<Result<_, _>>()
            .map_err(|error| StoreError::Rejected(error.to_string()))?;

        let number = first.on_chain_id.to_string();
        let add = adding_events(
            &first.contract_id,
            &number,
            as_json,
            obstacle,
            Timestamp::now(),
        );
        self.0.write(INBOX, add, deadline).await?;

        let entry = self
            .entry(&first.contract_id, first.on_chain_id, deadline)
            .await?;
        Ok(entry.map(|entry| entry.events()).unwrap_or_default())
    }

    /// Has the follower read this transaction.
    pub async fn keep_transaction(
        &self,
        contract: &str,
        hash: &str,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.0
            .write(
                INBOX,
                adding_transaction(contract, hash, Timestamp::now()),
                deadline,
            )
            .await
    }

    pub async fn entry(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<Option<InboxEntry>, StoreError> {
        self.0
            .find_by_id(INBOX, id_of(contract, number), deadline)
            .await
    }

    /// The entries that are due, those that have waited longest first.
    pub async fn due(
        &self,
        contracts: &[String],
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<InboxEntry>, StoreError> {
        let filter =
            doc! { "contractId": { "$in": contracts }, "dueAt": { "$lte": Timestamp::now().0 } };
        self.find(filter, doc! { "dueAt": 1 }, limit, deadline)
            .await
    }

    /// The next page of all entries. It is empty after the last.
    pub async fn page_after(
        &self,
        last: Option<&InboxEntry>,
        deadline: Instant,
    ) -> Result<Vec<InboxEntry>, StoreError> {
        let filter = doc! { "_id": { "$gt": last.map_or("", |entry| &entry.id) } };
        self.find(filter, doc! { "_id": 1 }, PAGE_SIZE, deadline)
            .await
    }

    /// Puts an escrow's entry first in line. If this write is lost, the entry is still tried when it is due.
    pub async fn make_due(
        &self,
        contract: &str,
        number: u64,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let change =
            rawdoc! { "$set": { "dueAt": AT_ONCE.0, "attempts": 0, "revision": ObjectId::new() } };
        self.send_buffered(
            vec![Write::by_id(id_of(contract, number), change)],
            deadline,
        )
        .await
    }

    /// Notes a failed attempt at each entry, with its obstacle and its next due time.
    pub async fn put_back(
        &self,
        failed: &[(&InboxEntry, Obstacle, Timestamp)],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut writes = Vec::new();
        for (entry, obstacle, usual) in failed {
            let due_at = due_time(*obstacle, entry.attempts.saturating_add(1), *usual);
            let change = rawdoc! {
                "$set": { "obstacle": <&str>::from(*obstacle), "dueAt": due_at.0 },
                "$inc": { "attempts": 1 },
            };
            writes.push(Write::update(UpdateMode::One, entry.unchanged(), change));
        }
        self.send_buffered(writes, deadline).await
    }

    /// Deletes it, unless it has gained something since it was read.
    pub async fn remove(&self, entry: &InboxEntry, deadline: Instant) -> Result<(), StoreError> {
        let unchanged = Document::try_from(entry.unchanged()).map_err(DbError::from)?;
        self.0
            .run(deadline, |db| async move {
                db.delete_one(INBOX, unchanged).await
            })
            .await
    }

    async fn find(
        &self,
        filter: Document,
        sort: Document,
        limit: u16,
        deadline: Instant,
    ) -> Result<Vec<InboxEntry>, StoreError> {
        let options = FindOptions::builder()
            .sort(sort)
            .limit(i64::from(limit))
            .build();
        self.0
            .run(deadline, |db| async move {
                db.find_all(INBOX, filter, options).await
            })
            .await
    }

    async fn send_buffered(&self, writes: Vec<Write>, deadline: Instant) -> Result<(), StoreError> {
        if writes.is_empty() {
            return Ok(());
        }
        let send = |db| async move {
            commands::send(&db, Durability::Buffered, INBOX, writes)
                .await
                .map(drop)
        };
        self.0.run(deadline, send).await
    }
}
