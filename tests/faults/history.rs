//! Everything that a run observed.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::support::{Client, Document, ObjectId, Value, World, doc};

pub const LOCK_TTL: Duration = Duration::from_millis(600);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub const MAX_HOLD: Duration = Duration::from_secs(5);

pub fn plain(hash: &str) -> String {
    hash.to_lowercase().replace("0x", "")
}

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
    /// What customers paid on chain, each as a call for that delivery said.
    pub payments: Vec<Payment>,
    /// What the chain took in and paid out, if one is followed.
    pub chain_totals: Option<[i64; 2]>,
    /// The false refunds that the backend stored: delivery and hash.
    pub backend_refunds: Vec<(ObjectId, String)>,
    /// Each period as it read when its close was answered.
    pub first_readings: Vec<PeriodReading>,
    /// Every period at the end, oldest first. The last was closed after the last change.
    pub periods: Vec<PeriodReading>,
    pub open_statements: Vec<OpenStatement>,
    pub stored: Stored,
}

#[derive(Clone, Debug)]
pub struct Payment {
    pub delivery: ObjectId,
    pub number: String,
    pub hash: String,
}

/// The statement of all time, as it read while the books were changing.
#[derive(Clone, Debug)]
pub struct OpenStatement {
    pub sent: Instant,
    /// By the clock that dates audit entries.
    pub answered: bson::DateTime,
    pub figures: [i64; 5],
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeriodReading {
    pub id: String,
    pub checksum: String,
    /// None if the file could not be read just then.
    pub file_digest: Option<String>,
    pub opening: i64,
    pub figures: [i64; 5],
}

/// These figures of a statement or a period, over all assets, in whole units.
pub fn sums(holder: &Value, names: &[&str]) -> i64 {
    let figures = holder["assets"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|asset| names.iter().map(move |name| &asset[name]));
    figures
        .map(|it| it.as_str().unwrap().parse::<f64>().unwrap())
        .sum::<f64>()
        .round() as i64
}

/// Funded, released with fees, refunded, adjustments and closing.
pub fn figures(holder: &Value) -> [i64; 5] {
    [
        &["funded"][..],
        &["released", "fees"],
        &["refunded"],
        &["adjustments"],
        &["closing"],
    ]
    .map(|names| sums(holder, names))
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub action: &'static str,
    /// Stands for the escrow, which has no id until it is funded.
    pub delivery: ObjectId,
    /// In its plain spelling. A correction has its reason here, which starts with the hash that it means to undo.
    /// A preparation has the number that it was told.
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
    /// A preparation has none, and has the event's id here.
    pub hash: String,
}

impl From<&Value> for Heard {
    fn from(event: &Value) -> Self {
        let (escrow, text) = (&event["data"]["escrow"], |value: &Value| {
            value.as_str().unwrap().to_owned()
        });
        let last = |list: &str| escrow[list].as_array().unwrap().last().unwrap();
        Self {
            id: text(&event["id"]),
            delivery: text(&escrow["delivery"]).parse().unwrap(),
            action: ["refund", "fund", "release", "correct", "prepare"]
                .into_iter()
                .find(|action| text(&event["type"]).contains(action))
                .unwrap(),
            hash: match event["type"].as_str() {
                Some("escrow.prepared") => text(&event["id"]),
                Some("escrow.corrected") => text(&last("corrections")["reason"]),
                _ => plain(&text(&last("transactions")["hash"])),
            },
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
    /// What reconciliation has ever called a contradiction or a shortfall.
    pub alarms: Vec<Document>,
    /// The [`figures`] of all time.
    pub statement: [i64; 5],
    /// Successes only.
    pub audit: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct StoredEscrow {
    pub id: ObjectId,
    pub delivery: ObjectId,
    pub state: String,
    pub number: Option<String>,
    /// Action and hash, in order. Each correction comes after the settlement that it undid.
    pub transactions: Vec<(String, String)>,
    pub owes_writes: bool,
    pub amount: i64,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub escrow: ObjectId,
    pub action: String,
    /// A correction has its reason here, and a preparation the id of its event.
    pub hash: String,
    pub request_id: String,
    pub at: bson::DateTime,
}

impl Stored {
    pub async fn read(world: &World, instance: &Client) -> Self {
        let statement = instance.get("/api/v1/admin/statement").await.is(200).body["data"].clone();
        let text = |document: &Document, field| document.get_str(field).unwrap().to_owned();
        let id = |document: &Document, field| document.get_object_id(field).unwrap();
        let hash = |document: &Document, field| plain(&text(document, field));
        let corrections = world
            .all(
                "escrow_audit",
                doc! { "action": "correct", "outcome": "success" },
            )
            .await;
        let key = |escrow: ObjectId, of: &Document| (escrow, *of.get_datetime("at").unwrap());
        let corrections: HashMap<_, _> = corrections
            .iter()
            .map(|it| (key(id(it, "escrowId"), it), it))
            .collect();
        let escrow = |it: &Document| {
            let entries = it
                .get_array("transactions")
                .into_iter()
                .flatten()
                .map(|entry| entry.as_document().unwrap());
            let mut transactions: Vec<_> = entries
                .map(|entry| (text(entry, "type"), hash(entry, "hash")))
                .collect();
            let undone = it
                .get_array("corrections")
                .into_iter()
                .flatten()
                .flat_map(|correction| {
                    let correction = correction.as_document().unwrap();
                    let before = correction.get_document("before").unwrap();
                    let action = if before.get_str("lockStatus").unwrap_or_default() == "released" {
                        "release"
                    } else {
                        "refund"
                    };
                    // Who made it, and why, is in its audit entry alone.
                    let entry = corrections.get(&key(id(it, "_id"), correction));
                    let is_named = entry.is_some_and(|it| {
                        text(it.get_document("caller").unwrap(), "userId") == "operator"
                    });
                    let by_whom = if is_named { "correct" } else { "unnamed" };
                    [
                        (
                            action.to_owned(),
                            plain(before.get_str("transactionHash").unwrap_or_default()),
                        ),
                        (
                            by_whom.to_owned(),
                            entry.map(|it| text(it, "detail")).unwrap_or_default(),
                        ),
                    ]
                });
            let after_funding = transactions.len().min(1);
            transactions.splice(after_funding..after_funding, undone);
            StoredEscrow {
                id: id(it, "_id"),
                delivery: id(it, "delivery"),
                state: text(it, "lockStatus"),
                number: it
                    .get("onChainId")
                    .map(|number| number.to_string().replace('"', "")),
                transactions,
                owes_writes: it.contains_key("owedWrites"),
                amount: it.get_i32("amount").unwrap().into(),
            }
        };
        let entry = |entry: &Document| Entry {
            escrow: id(entry, "escrowId"),
            action: text(entry, "action"),
            hash: match entry.get_str("action").unwrap() {
                "prepare" => id(entry, "id").to_hex(),
                _ if entry.contains_key("detail") => hash(entry, "detail"),
                _ => hash(entry, "transactionHash"),
            },
            request_id: text(entry, "requestId"),
            at: *entry.get_datetime("at").unwrap(),
        };
        Self {
            escrows: world.all("escrows", doc! {}).await.iter().map(escrow).collect(),
            delivery_statuses: world
                .all("deliveries", doc! {})
                .await
                .iter()
                .map(|it| (id(it, "_id"), text(it, "status")))
                .collect(),
            statement: figures(&statement),
            alarms: world
                .all(
                    "escrow_discrepancies",
                    doc! { "subject.kind": { "$in": ["contradicts_record", "contract_shortfall"] } },
                )
                .await,
            audit: world
                .all("escrow_audit", doc! { "outcome": "success", "action": { "$ne": "close_period" } })
                .await
                .iter()
                .map(entry)
                .collect(),
        }
    }
}
