//! A delivery: the few fields that are read, and the updates that follow its escrow.

use bson::{
    Document, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, doc,
    raw::{CStr, cstr},
    rawdoc,
};

use super::fields::{Fields, MAX_LABEL_CHARS, VERSION, is_null};
use crate::{
    domain::{
        Delivery, DeliveryStep, Id, NewDelivery, People, Terms, Timestamp, canonical_user_id,
    },
    store::driver::{UpdateMode, Write},
};

/// The people whose money it is.
pub const CUSTOMER_FIELDS: [&str; 3] = ["userId", "sender", "recipient"];
pub const DRIVER_FIELDS: [&str; 2] = ["driverId", "driver"];
pub const PARTY_FIELDS: [&str; 5] = ["userId", "sender", "recipient", "driverId", "driver"];

/// The number of corrections that its escrow had when a correction last set the delivery's status.
const CORRECTIONS: &CStr = cstr!("escrowCorrections");

/// Every field that is read. MongoDB cuts the tracking number, which a customer can make megabytes
/// long.
pub fn projection() -> Document {
    let is_text = doc! { "$eq": [{ "$type": "$trackingNumber" }, "string"] };
    let start = doc! { "$substrCP": ["$trackingNumber", 0, MAX_LABEL_CHARS as i32 + 1] };

    let mut projection = projection_for_rules();
    projection.insert(
        "trackingNumber",
        doc! { "$cond": [is_text, start, "$$REMOVE"] },
    );
    projection
}

/// The fields on which a change to an escrow depends.
pub fn projection_for_rules() -> Document {
    let others = [
        "status",
        "isDeleted",
        "proofOfDelivery",
        "escrowAmount",
        "escrowAsset",
        "fundBy",
        "updatedAt",
        VERSION.as_str(),
    ];
    PARTY_FIELDS
        .into_iter()
        .chain(others)
        .map(|name| (name.to_owned(), 1.into()))
        .collect()
}

/// An absent field has the default that the backend's schema gives it.
pub fn read(document: &RawDocument) -> Delivery {
    let fields = Fields::of("delivery", document);
    let people = |names: &[&str]| {
        let named = names.iter().filter_map(|name| fields.person(name));
        named
            .filter(|id| !id.is_empty())
            .map(|id| canonical_user_id(&id))
            .collect()
    };
    let is_nested = |value: RawBsonRef<'_>| value.as_document().is_some();
    let terms = || {
        Ok(Terms {
            amount: fields.amount("escrowAmount")?,
            asset: fields.asset("escrowAsset")?,
        })
    };

    Delivery {
        status: fields
            .text("status")
            .map(|status| status.unwrap_or_else(|| "pending".to_owned())),
        is_deleted: fields.flag("isDeleted").map(Option::unwrap_or_default),
        people: People {
            customers: people(&CUSTOMER_FIELDS),
            drivers: people(&DRIVER_FIELDS),
        },
        recipient: fields.person("recipient").map(|id| canonical_user_id(&id)),
        tracking_number: fields.text("trackingNumber").unwrap_or_default(),
        has_proof_of_delivery: fields.get("proofOfDelivery").is_some_and(holds_something),
        proof_uploaded_at: document
            .get_document("proofOfDelivery")
            .and_then(|proof| proof.get_datetime("uploadedAt"))
            .ok()
            .map(Timestamp),
        // Its schema gives every delivery this nested document. Older ones have none, or text.
        is_from_newest_backend: fields.get("escrowAsset").is_some_and(is_nested),
        updated_at: fields.time("updatedAt").unwrap_or_default(),
        terms: terms(),
        fund_by: fields.time("fundBy"),
    }
}

/// Mongoose saves an untouched nested field as `{}` or `{photos: []}`, which proves nothing.
fn holds_something(value: RawBsonRef<'_>) -> bool {
    match value {
        RawBsonRef::Document(nested) => nested
            .iter()
            .flatten()
            .any(|(name, value)| name.as_str() != "_id" && holds_something(value)),
        RawBsonRef::Array(items) => items.into_iter().flatten().any(holds_something),
        RawBsonRef::String(text) => !text.trim().is_empty(),
        RawBsonRef::Boolean(flag) => flag,
        other => !is_null(other),
    }
}

/// The writes that take these deliveries one step. Running one again, however late, never takes a
/// delivery backwards. For that, a writer that may be late says how many `corrections` their
/// escrows had then.
pub fn writes(
    step: &DeliveryStep,
    ids: &[Id],
    now: Timestamp,
    corrections: Option<i32>,
) -> Vec<Write> {
    let only_if = match step {
        DeliveryStep::CreateFunded(new) => {
            return ids.iter().map(|id| creation(*id, new, now)).collect();
        }
        DeliveryStep::Fund => Some(rawdoc! { "$in": ["pending", null] }),
        DeliveryStep::Complete | DeliveryStep::CancelRegardless | DeliveryStep::Correct { .. } => {
            None
        }
        DeliveryStep::Cancel => {
            Some(rawdoc! { "$nin": RawArrayBuf::from_iter(Delivery::FINISHED) })
        }
    };

    let mut filter = by_id(ids);
    if let Some(condition) = only_if {
        filter.append(cstr!("status"), condition);
    }
    // A correction's own step is taken once. Any other step is taken only while no later
    // correction has been made.
    if let Some(count) = corrections {
        let is_correction = matches!(step, DeliveryStep::Correct { .. });
        let at_most = if is_correction { count - 1 } else { count };
        filter.append(CORRECTIONS, rawdoc! { "$not": { "$gt": at_most } });
    }

    let mut set = rawdoc! { "status": step.status(), "updatedAt": now.0 };
    if let DeliveryStep::Correct { corrections, .. } = step {
        set.append(CORRECTIONS, *corrections);
    }
    let change = rawdoc! { "$set": set, "$inc": { VERSION: 1 } };

    vec![Write::update(UpdateMode::ManyById, filter, change)]
}

/// Goes before [`writes`], which would fail on a version that is not a number.
pub fn version_repair(ids: &[Id]) -> Option<Write> {
    if ids.is_empty() {
        return None;
    }

    let not_a_number = rawdoc! { "$exists": true, "$not": { "$type": ["int", "long", "double"] } };
    let mut filter = by_id(ids);
    filter.append(VERSION, not_a_number);
    let reset = rawdoc! { "$set": { VERSION: 0 } };
    Some(Write::update(UpdateMode::ManyById, filter, reset))
}

/// A write that only takes hold of these deliveries for a transaction. It sets `updatedAt`,
/// because MongoDB skips a write that changes nothing.
pub fn claim(ids: &[Id]) -> Option<Write> {
    if ids.is_empty() {
        return None;
    }

    let touch = rawdoc! { "$set": { "updatedAt": Timestamp::now().0 } };
    Some(Write::update(UpdateMode::ManyById, by_id(ids), touch))
}

fn by_id(ids: &[Id]) -> RawDocumentBuf {
    rawdoc! { "_id": { "$in": RawArrayBuf::from_iter(ids.iter().map(|id| id.0)) } }
}

fn creation(id: Id, new: &NewDelivery, now: Timestamp) -> Write {
    let mut fields = rawdoc! {
        "status": "funded",
        "isDeleted": false,
        "createdAt": now.0,
        "updatedAt": now.0,
        VERSION: 0,
    };
    if let Some(user) = &new.user_id {
        fields.append(cstr!("userId"), user.as_str());
    }
    if let Some(driver) = &new.driver_id {
        fields.append(cstr!("driverId"), driver.as_str());
    }
    if let Some(recipient) = new.recipient {
        fields.append(cstr!("recipient"), recipient.0);
    }

    Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": id.0 },
        rawdoc! { "$setOnInsert": fields },
    )
}
