//! Everything that a run observed.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::support::{Document, ObjectId, Value, World, doc};

pub const LOCK_TTL: Duration = Duration::from_millis(600);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub const MAX_HOLD: Duration = Duration::from_secs(5);

pub struct History {
    pub attempts: Vec<Attempt>,
    pub pauses: Vec<Pause>,
    /// The most time that any lock was seen to have left.
    pub longest_lock: Duration,
    /// The longest that a transaction was seen idle, holding its escrows.
    pub longest_hold: Duration,
    /// A TTL after the last request.
    pub locks_left: Vec<String>,
    pub resumed: bool,
    /// In the order read.
    pub feed: Vec<Heard>,
    pub webhooks: Vec<Heard>,
    /// The settlements on chain, if one is followed: delivery, action and hash.
    pub on_chain: Vec<(ObjectId, &'static str, String)>,
    pub stored: Stored,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub action: &'static str,
    /// Stands for the escrow, which has no id until it is funded.
    pub delivery: ObjectId,
    /// In its plain spelling.
    pub hash: String,
    pub request_id: String,
    pub instance: usize,
    pub sent: Instant,
    pub took: Duration,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Applied,
    Replayed,
    /// Any error but `outcome_unknown`: each says that nothing was changed.
    Refused(String),
    OutcomeUnknown,
    ConnectionLost,
    HungUp,
}

/// An event.
#[derive(Clone, Debug)]
pub struct Heard {
    pub id: String,
    pub delivery: ObjectId,
    pub action: &'static str,
    pub hash: String,
}

impl From<&Value> for Heard {
    fn from(event: &Value) -> Self {
        let (escrow, text) = (&event["data"]["escrow"], |value: &Value| value.as_str().unwrap().to_owned());
        Self {
            id: text(&event["id"]),
            delivery: text(&escrow["delivery"]).parse().unwrap(),
            action: ["refund", "fund", "release"]
                .into_iter()
                .find(|action| text(&event["type"]).contains(action))
                .unwrap(),
            hash: text(&escrow["transactions"].as_array().unwrap().last().unwrap()["hash"])
                .to_lowercase()
                .replace("0x", ""),
        }
    }
}

/// While an instance was under SIGSTOP.
pub struct Pause {
    pub instance: usize,
    pub from: Instant,
    pub until: Instant,
}

pub struct Stored {
    pub escrows: Vec<StoredEscrow>,
    pub delivery_statuses: HashMap<ObjectId, String>,
    /// Successes only.
    pub audit: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct StoredEscrow {
    pub id: ObjectId,
    pub delivery: ObjectId,
    pub state: String,
    /// Action and hash.
    pub transactions: Vec<(String, String)>,
    pub owes_writes: bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub escrow: ObjectId,
    pub action: String,
    pub hash: String,
    pub request_id: String,
}

impl Stored {
    pub async fn read(world: &World) -> Self {
        let text = |document: &Document, field| document.get_str(field).unwrap().to_owned();
        let id = |document: &Document, field| document.get_object_id(field).unwrap();
        let hash = |document: &Document, field| text(document, field).to_lowercase().replace("0x", "");
        let escrow = |it: &Document| {
            let entries =
                it.get_array("transactions").unwrap().iter().map(|entry| entry.as_document().unwrap());
            StoredEscrow {
                id: id(it, "_id"),
                delivery: id(it, "delivery"),
                state: text(it, "lockStatus"),
                transactions: entries.map(|entry| (text(entry, "type"), hash(entry, "hash"))).collect(),
                owes_writes: it.contains_key("owedWrites"),
            }
        };
        let entry = |it: &Document| Entry {
            escrow: id(it, "escrowId"),
            action: text(it, "action"),
            hash: hash(it, "transactionHash"),
            request_id: text(it, "requestId"),
        };
        Self {
            escrows: world.all("escrows", doc! {}).await.iter().map(escrow).collect(),
            delivery_statuses: world
                .all("deliveries", doc! {})
                .await
                .iter()
                .map(|it| (id(it, "_id"), text(it, "status")))
                .collect(),
            audit: world.all("escrow_audit", doc! { "outcome": "success" }).await.iter().map(entry).collect(),
        }
    }
}
