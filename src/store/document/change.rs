//! A change to an escrow as a write. Only the fields that differ are set, in the layout found.

use bson::{
    RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf,
    raw::{CStr, CString, cstr},
    rawdoc,
};

use super::{
    encode::{entry, every_field, fields},
    escrow::StoredEscrow,
    fields::{Fields, VERSION, has_usable_version},
    layout::{self, Layout, PENDING_WRITES, SECOND_STATE, SHARED_TRANSACTIONS, SYNCED_STATE},
    put,
};
use crate::{
    domain::{Escrow, Plan, State, Transaction, TransactionKind, TxHash},
    store::driver::{UpdateMode, Write},
};

/// A larger escrow is compared field by field, so that it still fits into a command.
const MAX_BYTES_COMPARED_WHOLE: usize = 16 << 10;

/// For a transaction, whose snapshot is the guard.
pub fn by_id(stored: Option<&StoredEscrow>, plan: &Plan) -> Write {
    match stored {
        None => Write::Insert(insertion(plan, None)),
        Some(stored) => Write::by_id(plan.escrow.id.0, update(stored, plan, None)),
    }
}

/// For standalone MongoDB: matches only the escrow as it was read, and adds the `pending` writes.
pub fn if_unchanged(stored: Option<&StoredEscrow>, plan: &Plan, pending: &RawDocument) -> Write {
    let Some(stored) = stored else {
        return Write::Insert(insertion(plan, Some(pending)));
    };
    let is_small = stored.document.as_bytes().len() <= MAX_BYTES_COMPARED_WHOLE;
    let filter = if is_small && stored.pending.is_none() {
        // MongoDB plans one condition far faster than one for each field. An upsert may not use
        // `$expr`, so a schema says that the document equals this one.
        rawdoc! { "_id": plan.escrow.id.0, "$jsonSchema": { "enum": [stored.document.clone()] } }
    } else {
        let mut filter = unchanged(stored, &plan.escrow);
        filter.append(PENDING_WRITES, rawdoc! { "$exists": false });
        filter
    };
    Write::or_fail(filter, update(stored, plan, Some(pending)))
}

/// Adds the fields of [`Layout::Synced`] that the document lacks, unless it has changed since it
/// was read.
pub fn migration(stored: &StoredEscrow, escrow: &Escrow) -> Write {
    let document = &stored.document;
    // Keep a `status` that the newest backend wrote. It must still count as a change afterwards.
    let keeps_status = !matches!(document.get_str(SECOND_STATE), Err(_) | Ok("pending"));
    let mut set = RawDocumentBuf::new();
    for (name, value) in fields(escrow, Layout::Synced) {
        let is_missing = matches!(document.get(name), Ok(None | Some(RawBsonRef::Null)));
        if name == SYNCED_STATE && keeps_status {
            set.append(name, State::Locked.to_string());
        } else if is_missing || (name == SECOND_STATE && !keeps_status) {
            set.append(name, value);
        }
    }
    Write::update(
        UpdateMode::ManyById,
        unchanged(stored, escrow),
        rawdoc! { "$set": set },
    )
}

/// Stores the corrections and the asset as they are written today, unless the escrow has changed
/// since it was read.
pub fn rewrite(stored: &StoredEscrow, escrow: &Escrow) -> Write {
    let is_rewritten =
        |name: &CStr| ["corrections", "asset", "assetCode", "assetIssuer"].contains(&name.as_str());
    let set: RawDocumentBuf = fields(escrow, stored.layout)
        .into_iter()
        .filter(|(name, _)| is_rewritten(name))
        .collect();
    Write::update(
        UpdateMode::ManyById,
        unchanged(stored, escrow),
        rawdoc! { "$set": set },
    )
}

/// A filter that matches while every field that was read still has its value.
fn unchanged(stored: &StoredEscrow, escrow: &Escrow) -> RawDocumentBuf {
    let mut filter = rawdoc! { "_id": escrow.id.0 };
    let others = [
        cstr!("transactions"),
        SHARED_TRANSACTIONS,
        cstr!("expiredAt"),
    ];
    let names = every_field(escrow, Layout::Synced)
        .into_iter()
        .map(|(name, _)| name)
        .chain(others);

    for name in names {
        let condition = match stored.document.get(name).ok().flatten() {
            None => rawdoc! { "$exists": false },
            // MongoDB refuses to compare with this type.
            Some(RawBsonRef::Undefined) => rawdoc! { "$type": "undefined" },
            Some(value) => rawdoc! { "$eq": RawBson::from(value) },
        };
        filter.append(name, condition);
    }
    filter
}

fn list_name(plan: &Plan) -> &'static CStr {
    if plan.is_hash_shared {
        SHARED_TRANSACTIONS
    } else {
        cstr!("transactions")
    }
}

fn insertion(plan: &Plan, pending: Option<&RawDocument>) -> RawDocumentBuf {
    let escrow = &plan.escrow;
    let mut document = rawdoc! { "_id": escrow.id.0, VERSION: 0 };
    for (name, value) in fields(escrow, Layout::Synced) {
        document.append(name, value);
    }
    document.append(
        list_name(plan),
        RawArrayBuf::from_iter(escrow.transactions.iter().map(entry)),
    );
    put(
        &mut document,
        PENDING_WRITES,
        pending.map(ToOwned::to_owned),
    );
    document
}

/// No value is ever an expression, so a hash such as `$amount` stays text.
fn update(stored: &StoredEscrow, plan: &Plan, pending: Option<&RawDocument>) -> RawDocumentBuf {
    let escrow = &plan.escrow;
    let before = stored.escrow.as_ref().ok();

    // The newest backend would take a first-layout escrow for unfunded, so funding adds its fields.
    let was_pending = before.is_some_and(|before| !before.is_funded());
    // A correction writes every field for both generations, whatever either has left in its own.
    let is_correction =
        before.is_some_and(|before| before.corrections.len() < escrow.corrections.len());
    let layout = if is_correction || (was_pending && stored.layout == Layout::First) {
        Layout::Synced
    } else {
        stored.layout
    };

    let old_layout = if is_correction { layout } else { stored.layout };
    let old = match before {
        Some(before) => fields(before, old_layout),
        None => Vec::new(),
    };
    let new = fields(escrow, layout);

    let mut unset = RawDocumentBuf::new();
    for (name, _) in &old {
        if new.iter().all(|(kept, _)| kept != name) {
            unset.append(name, "");
        }
    }

    let mut set = RawDocumentBuf::new();
    for field in new {
        let is_changed = !old.contains(&field);
        let (name, value) = field;
        // Text that was cut when it was read must stay whole where it is stored.
        if is_changed || (is_correction && !was_cut(&stored.document, name, &value)) {
            set.append(name, value);
        }
    }
    put(&mut set, PENDING_WRITES, pending.map(ToOwned::to_owned));

    let mut push = None;
    if is_correction {
        relist(&mut set, &stored.document, plan);
    } else if let Some(last) = escrow.transactions.last()
        && before.is_none_or(|before| !before.transactions.contains(last))
    {
        push = list(&mut set, &stored.document, list_name(plan), last);
    }

    // No index covers the shared list, so the first layout borrows the second's field for the hash.
    if plan.is_hash_shared
        && layout == Layout::First
        && let Some(last) = escrow.transactions.last()
    {
        for kind in TransactionKind::ALL {
            if last.is(kind) {
                set.append(layout::hash_field(kind), last.hash.as_str());
            }
        }
    }

    let mut update = if has_usable_version(&stored.document) {
        rawdoc! { "$set": set, "$inc": { VERSION: 1 } }
    } else {
        set.append(VERSION, 1);
        rawdoc! { "$set": set }
    };
    if !unset.is_empty() {
        update.append(cstr!("$unset"), unset);
    }
    put(&mut update, cstr!("$push"), push);
    update
}

/// Whether `value` is only the start of the text that the document holds in this field.
fn was_cut(document: &RawDocument, name: &CStr, value: &RawBson) -> bool {
    value
        .as_str()
        .is_some_and(|text| Fields::of("escrow", document).was_cut_to(name.as_str(), text))
}

fn is_entry_of(stored: &RawDocument, transaction: &Transaction) -> bool {
    let stored = Fields::of("escrow", stored);
    let text = |name| stored.text(name).ok().flatten();

    text("type").is_some_and(|kind| kind == transaction.kind)
        && text("hash")
            .is_some_and(|hash| TxHash::key_of(&hash) == TxHash::key_of(&transaction.hash))
}

/// Sets both lists to the transactions that stand. An entry that stays is kept as it is stored.
fn relist(set: &mut RawDocumentBuf, document: &RawDocument, plan: &Plan) {
    let standing = &plan.escrow.transactions;
    let mut unlisted: Vec<&Transaction> = standing.iter().collect();
    let lists = [cstr!("transactions"), SHARED_TRANSACTIONS]
        .map(|name| (name, entries_that_stay(document, name, &mut unlisted)));

    for (name, mut entries) in lists {
        if name == list_name(plan) {
            for transaction in &unlisted {
                // Any other transaction is held only by a hash field, and may stay there.
                if transaction.is_settlement() || transaction.recorded_at == plan.escrow.updated_at
                {
                    entries.push(entry(transaction));
                }
            }
        }

        // The last settlement is the one that stands, so one that comes back takes its old place.
        entries.sort_by_key(|entry| {
            standing
                .iter()
                .position(|transaction| is_entry_of(entry, transaction))
        });
        if !entries.is_empty() || document.get_array(name).is_ok() {
            set.append(name, RawArrayBuf::from_iter(entries));
        }
    }
}

/// The entries of a stored list whose transactions are in `unlisted`. Takes those out of it.
fn entries_that_stay(
    document: &RawDocument,
    name: &CStr,
    unlisted: &mut Vec<&Transaction>,
) -> Vec<RawDocumentBuf> {
    let Ok(listed) = document.get_array(name) else {
        return Vec::new();
    };

    let mut staying = Vec::new();
    for entry in listed
        .into_iter()
        .flatten()
        .filter_map(RawBsonRef::as_document)
    {
        let position = unlisted
            .iter()
            .position(|transaction| is_entry_of(entry, transaction));
        if let Some(position) = position {
            unlisted.remove(position);
            staying.push(entry.to_owned());
        }
    }
    staying
}

/// Adds a transaction to `set`, or returns what to `$push`.
fn list(
    set: &mut RawDocumentBuf,
    document: &RawDocument,
    name: &CStr,
    new: &Transaction,
) -> Option<RawDocumentBuf> {
    let Ok(listed) = document.get_array(name) else {
        // The list is absent or null, on which `$push` fails.
        set.append(name, RawArrayBuf::from_iter([entry(new)]));
        return None;
    };

    // A pending escrow may already list its funding.
    let position = listed.into_iter().flatten().position(|value| {
        value
            .as_document()
            .is_some_and(|stored| is_entry_of(stored, new))
    });
    let Some(position) = position else {
        return Some(RawDocumentBuf::from_iter([(name, entry(new))]));
    };

    // Field by field, so that the stored entry keeps any others.
    for (field, value) in entry(new).iter().flatten() {
        if let Ok(path) = CString::try_from(format!("{name}.{position}.{field}")) {
            set.append(path, value);
        }
    }
    None
}
