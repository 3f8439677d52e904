//! The layouts of `escrows`: which generation of the backend can read a document, and which of its
//! two state fields to believe.

use bson::{
    Bson, Document, RawDocument, doc,
    raw::{CStr, cstr},
};

use super::fields::Fields;
use crate::{
    domain::{Id, State, Timestamp, TransactionKind, Unreadable},
    store::driver::HASH_PATHS,
};

/// The older backend's state field.
pub const FIRST_STATE: &CStr = cstr!("lockStatus");
/// The newest backend's.
pub const SECOND_STATE: &CStr = cstr!("status");
/// The state that this service last wrote to both fields.
pub const SYNCED_STATE: &CStr = cstr!("syncedStatus");
/// On standalone MongoDB, for a moment: the writes that must still follow a committed change.
pub const PENDING_WRITES: &CStr = cstr!("owedWrites");
/// Like `transactions`, for those that another escrow lists there. The backend's unique index on
/// `transactions.hash` allows each hash in only one escrow.
pub const SHARED_TRANSACTIONS: &CStr = cstr!("sharedTransactions");

/// Where a correction keeps the hashes that it took off the escrow.
pub const UNDONE_HASH_PATHS: [&str; 2] = [
    "corrections.before.fundingHash",
    "corrections.before.transactionHash",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// The older backend's fields only.
    First,
    /// The newest backend's fields only.
    Second,
    /// Made by the backend, with both state fields: `status` decides, and both are written.
    Both,
    /// Funded here for both generations: the state field that has changed since decides.
    Synced,
}

impl Layout {
    pub fn of(fields: &Fields<'_>) -> Self {
        match (fields.has(FIRST_STATE), fields.has(SECOND_STATE)) {
            (_, false) => Self::First,
            (false, true) => Self::Second,
            (true, true) if fields.has(SYNCED_STATE) || has_derived_id(fields) => Self::Synced,
            (true, true) => Self::Both,
        }
    }

    pub fn state(self, fields: &Fields<'_>) -> Result<State, Unreadable> {
        let read = |name: &CStr| {
            fields
                .required(name.as_str(), Fields::text)
                .map(State::from)
        };
        match self {
            Self::First => read(FIRST_STATE),
            Self::Second | Self::Both => read(SECOND_STATE),
            Self::Synced => {
                let synced = fields.text(SYNCED_STATE.as_str())?.map(State::from);
                let first = read(FIRST_STATE)?;
                let second = read(SECOND_STATE)?;
                Ok(changed_state(first, second, synced))
            }
        }
    }
}

/// Each generation writes only its own field, so the one that differs from `synced` is newer.
/// If both do, a settlement outranks anything else, and otherwise `status` decides.
fn changed_state(first: State, second: State, synced: Option<State>) -> State {
    // Version 0.1 wrote `lockStatus: locked` alone. Mongoose adds its default `pending` on saving.
    let is_second_unchanged = match &synced {
        Some(synced) => second == *synced,
        None => matches!(second, State::Pending | State::Locked),
    };
    let is_first_changed = first != synced.unwrap_or(State::Locked);
    let is_first_newly_settled = is_first_changed && first.is_settled();

    if !second.is_settled() && (is_second_unchanged || is_first_newly_settled) {
        first
    } else {
        second
    }
}

/// Every state that an index holds. Most escrows end as `released`, so a list of those needs none.
pub const INDEXED_STATES: [&str; 6] = [
    "pending", "locked", "disputed", "expired", "refunded", "resolved",
];

/// Filters of which every escrow in this state matches at least one. They may match others too, so
/// the reader decides. Each has an index that gives its matches in order of creation.
pub fn may_be_in(state: &State) -> Vec<Document> {
    let in_either_field = |name: &str| {
        // `lockStatus` can decide only while `status` is not settled. Naming each value lets
        // MongoDB merge in order.
        let any = bson::bson!([null, "pending", "locked", "disputed", "expired"]);
        vec![
            doc! { "status": name },
            doc! { "lockStatus": name, "status": { "$in": any } },
        ]
    };

    match state {
        State::Released => {
            let fields = [
                doc! { "status": "released" },
                doc! { "lockStatus": "released" },
            ];
            // As a double negation, which keeps the planner from trying an index for each part.
            let any = [&fields[..], &listing(TransactionKind::Release)].concat();
            vec![doc! { "$nor": [{ "$nor": any }] }]
        }
        State::Refunded | State::Resolved => [
            in_either_field(&state.to_string()),
            listing(TransactionKind::Refund).to_vec(),
        ]
        .concat(),
        State::Expired => [in_either_field("expired"), in_either_field("resolved")].concat(),
        other => in_either_field(&other.to_string()),
    }
}

/// Only escrows that have a `status` ever get an `expiresAt`.
pub fn may_be_overdue(now: Timestamp) -> Document {
    doc! {
        "status": { "$in": ["pending", "locked", "disputed", "expired", "resolved"] },
        "expiresAt": { "$lt": now.0 },
    }
}

/// The two ways to list a transaction. A shared one is always in its hash field too.
pub fn listing(kind: TransactionKind) -> [Document; 2] {
    [
        doc! { "transactions.type": kind.name() },
        doc! { hash_field(kind).as_str(): { "$exists": true } },
    ]
}

/// Only this service derives an escrow's id from its delivery's.
pub fn has_derived_id(fields: &Fields<'_>) -> bool {
    match (fields.id("_id"), fields.id("delivery")) {
        (Ok(Some(id)), Ok(Some(delivery))) => id == Id::escrow_for_delivery(delivery),
        _ => false,
    }
}

/// The second layout's field for a transaction's hash.
pub fn hash_field(kind: TransactionKind) -> &'static CStr {
    match kind {
        TransactionKind::Fund => cstr!("lockTransactionHash"),
        TransactionKind::Release => cstr!("releaseTransactionHash"),
        TransactionKind::Refund => cstr!("refundTransactionHash"),
    }
}

pub fn time_field(kind: TransactionKind) -> &'static CStr {
    match kind {
        TransactionKind::Fund => cstr!("lockedAt"),
        TransactionKind::Release => cstr!("releasedAt"),
        TransactionKind::Refund => cstr!("refundedAt"),
    }
}

/// A filter for the escrows that have any of these hashes, spelled exactly so.
pub fn listing_any(spellings: &[impl Clone + Into<Bson>]) -> Document {
    let in_each_path = HASH_PATHS.map(|path| doc! { path: { "$in": spellings } });
    doc! { "$or": Bson::from_iter(in_each_path) }
}

/// Every hash in a document, however unreadable the rest of it is.
pub fn hashes(document: &RawDocument) -> impl Iterator<Item = &str> {
    let entries = document
        .get_array("transactions")
        .into_iter()
        .flatten()
        .flatten();
    let listed = entries.filter_map(|entry| entry.as_document()?.get_str("hash").ok());
    let in_hash_fields = TransactionKind::ALL
        .into_iter()
        .filter_map(|kind| document.get_str(hash_field(kind).as_str()).ok());

    listed.chain(in_hash_fields)
}
