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

/// For a transaction, whose snapshot is the guard.
pub fn by_id(stored: Option<&StoredEscrow>, plan: &Plan) -> Write {
    match stored {
        None => Write::Insert(insertion(plan, None)),
        Some(stored) => Write::by_id(plan.escrow.id.0, update(stored, plan, None)),
    }
}

/// For standalone MongoDB: it matches only the escrow as it was read, and adds the `pending` writes.
pub fn if_unchanged(stored: Option<&StoredEscrow>, plan: &Plan, pending: &RawDocument) -> Write {
    let Some(stored) = stored else {
        return Write::Insert(insertion(plan, Some(pending)));
    };
    let mut filter = unchanged(stored, &plan.escrow);
    filter.append(PENDING_WRITES, rawdoc! { "$exists": false });
    Write::or_fail(filter, update(stored, plan, Some(pending)))
}

/// Adds the fields of [`Layout::Synced`] that the document lacks, unless it has changed since it was read.
pub fn migration(stored: &StoredEscrow, escrow: &Escrow) -> Write {
    let document = &stored.document;
    // A `status` of the newest backend's own stays, and must go on counting as a change.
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

/// Stores the corrections and the asset as they are written today, unless the escrow has changed since it was read.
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
    for name in every_field(escrow, Layout::Synced)
        .into_iter()
        .map(|(name, _)| name)
        .chain(others)
    {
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

    let old = before
        .map(|before| fields(before, if is_correction { layout } else { stored.layout }))
        .unwrap_or_default();
    let mut set = RawDocumentBuf::new();
    let (new, mut unset) = (fields(escrow, layout), RawDocumentBuf::new());
    for (name, _) in old
        .iter()
        .filter(|(name, _)| new.iter().all(|(kept, _)| kept != name))
    {
        unset.append(name, "");
    }
    // Text that was cut when it was read must stay whole where it is stored.
    let is_cut = |(name, value): &(&CStr, RawBson)| {
        let stored = Fields::of("escrow", &stored.document);
        value
            .as_str()
            .is_some_and(|text| stored.was_cut_to(name.as_str(), text))
    };
    for field in new {
        if !old.contains(&field) || (is_correction && !is_cut(&field)) {
            set.append(field.0, field.1);
        }
    }
    put(&mut set, PENDING_WRITES, pending.map(ToOwned::to_owned));
    if is_correction {
        relist(&mut set, &stored.document, plan);
    }

    let is_new =
        |entry: &&Transaction| before.is_none_or(|before| !before.transactions.contains(entry));
    let push = escrow
        .transactions
        .last()
        .filter(|entry| !is_correction && is_new(entry))
        .and_then(|new| list(&mut set, &stored.document, list_name(plan), new));
    // No index covers the shared list, so the first layout borrows the second's field for the hash.
    if plan.is_hash_shared
        && layout == Layout::First
        && let Some(new) = escrow.transactions.last()
    {
        for kind in TransactionKind::ALL
            .into_iter()
            .filter(|kind| new.is(*kind))
        {
            set.append(layout::hash_field(kind), new.hash.as_str());
        }
    }
    let can_raise_version = has_usable_version(&stored.document);
    put(&mut set, VERSION, (!can_raise_version).then_some(1));
    let mut update = rawdoc! { "$set": set };
    put(
        &mut update,
        cstr!("$inc"),
        can_raise_version.then(|| rawdoc! { VERSION: 1 }),
    );
    put(
        &mut update,
        cstr!("$unset"),
        Some(unset).filter(|unset| !unset.is_empty()),
    );
    put(&mut update, cstr!("$push"), push);
    update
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
    let mut unlisted: Vec<&Transaction> = plan.escrow.transactions.iter().collect();
    let mut lists = [cstr!("transactions"), SHARED_TRANSACTIONS].map(|name| {
        let stored = document
            .get_array(name)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(RawBsonRef::as_document);
        let stays = |entry: &&RawDocument| {
            unlisted
                .iter()
                .position(|it| is_entry_of(entry, it))
                .map(|at| unlisted.remove(at))
                .is_some()
        };
        (
            name,
            stored
                .filter(stays)
                .map(ToOwned::to_owned)
                .collect::<Vec<_>>(),
        )
    });
    for (name, entries) in &mut lists {
        if *name == list_name(plan) {
            // One that only a hash field holds may stay there.
            entries.extend(
                unlisted
                    .iter()
                    .filter(|it| it.is_settlement() || it.recorded_at == plan.escrow.updated_at)
                    .map(|it| entry(it)),
            );
        }
        // The last settlement is the one that stands, so one that comes back takes its old place.
        entries.sort_by_key(|entry| {
            plan.escrow
                .transactions
                .iter()
                .position(|it| is_entry_of(entry, it))
        });
        if !entries.is_empty() || document.get_array(*name).is_ok() {
            set.append(*name, RawArrayBuf::from_iter(entries.drain(..)));
        }
    }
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
    let Some(position) = listed
        .into_iter()
        .flatten()
        .position(|it| it.as_document().is_some_and(|it| is_entry_of(it, new)))
    else {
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
