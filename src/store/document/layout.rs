//! The two layouts of `escrows`, and what each calls its fields.

use bson::{
    RawDocument,
    raw::{CStr, cstr},
};

use super::Fields;
use crate::domain::Action;

pub const FIRST_STATE: &CStr = cstr!("lockStatus");
pub const SECOND_STATE: &CStr = cstr!("status");
/// On standalone MongoDB, for a moment: the writes that a committed change still owes.
pub const OWED: &CStr = cstr!("owedWrites");
/// Every place where a hash may be stored.
pub const HASH_PATHS: [&str; 4] =
    ["transactions.hash", "lockTransactionHash", "releaseTransactionHash", "refundTransactionHash"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    First,
    Second,
    /// Both state fields: `status` decides, and both are written.
    Both,
}

impl Layout {
    pub fn of(fields: &Fields<'_>) -> Self {
        match (fields.get(SECOND_STATE.as_str()), fields.get(FIRST_STATE.as_str())) {
            (None, _) => Self::First,
            (Some(_), None) => Self::Second,
            (Some(_), Some(_)) => Self::Both,
        }
    }

    pub fn deciding_state(self) -> &'static CStr {
        if self == Self::First { FIRST_STATE } else { SECOND_STATE }
    }

    /// Which of a field's two names this layout writes.
    pub fn names(self, first: &'static CStr, second: &'static CStr) -> impl Iterator<Item = &'static CStr> {
        [(self != Self::Second).then_some(first), (self != Self::First).then_some(second)]
            .into_iter()
            .flatten()
    }
}

/// What a write must know of the stored document.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub layout: Layout,
    pub listing: Listing,
}

/// How a new transaction gets into `transactions`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    /// The list is absent or null, on which `$push` fails.
    Start,
    Append,
    /// A pending escrow has it at this position already, as the funding that it awaits.
    Complete(usize),
}

impl Shape {
    pub const NEW: Self = Self { layout: Layout::First, listing: Listing::Start };

    pub fn of(fields: &Fields<'_>) -> Self {
        let listing = if fields.get("transactions").is_some() { Listing::Append } else { Listing::Start };
        Self { layout: Layout::of(fields), listing }
    }
}

/// The second layout's field for an action's hash.
pub fn hash_field(action: Action) -> &'static CStr {
    match action {
        Action::Fund => cstr!("lockTransactionHash"),
        Action::Release => cstr!("releaseTransactionHash"),
        Action::Refund => cstr!("refundTransactionHash"),
    }
}

pub fn time_field(action: Action) -> &'static CStr {
    match action {
        Action::Fund => cstr!("lockedAt"),
        Action::Release => cstr!("releasedAt"),
        Action::Refund => cstr!("refundedAt"),
    }
}

/// Every hash in a document, however unreadable the rest of it is.
pub fn hashes(document: &RawDocument) -> impl Iterator<Item = &str> {
    let entries = document.get_array("transactions").into_iter().flatten().flatten();
    let listed = entries.filter_map(|entry| entry.as_document()?.get_str("hash").ok());
    listed.chain(
        Action::ALL.into_iter().filter_map(|action| document.get_str(hash_field(action).as_str()).ok()),
    )
}
