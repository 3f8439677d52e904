//! A delivery: the few fields that are read, and the updates that follow its escrow.

use bson::{Document, RawArrayBuf, RawBsonRef, RawDocument, doc, raw::cstr, rawdoc};

use super::{Fields, UpdateMode, Write, fields::is_null};
use crate::domain::{Delivery, DeliveryStep, Id, NewDelivery, Terms, Timestamp, Unreadable};

/// The people whose money it is.
pub const CUSTOMER_FIELDS: [&str; 3] = ["userId", "sender", "recipient"];
pub const PARTY_FIELDS: [&str; 4] = ["userId", "sender", "recipient", "driverId"];

pub fn projection() -> Document {
    doc! { "status": 1, "userId": 1, "sender": 1, "recipient": 1, "driverId": 1, "isDeleted": 1, "proofOfDelivery": 1,
    "escrowAmount": 1, "escrowAsset": 1 }
}

pub fn read(document: &RawDocument) -> Result<Delivery, Unreadable> {
    let fields = Fields::of("delivery", document);
    Ok(Delivery {
        status: fields.text("status")?,
        customers: CUSTOMER_FIELDS.into_iter().filter_map(|name| fields.person(name)).collect(),
        driver: fields.person("driverId"),
        is_deleted: fields.flag("isDeleted")?.unwrap_or(false),
        has_proof: fields.get("proofOfDelivery").is_some_and(holds_something),
        terms: terms(&fields),
    })
}

fn terms(fields: &Fields<'_>) -> Result<Terms, Unreadable> {
    let asset = fields.text("escrowAsset")?.filter(|asset| !asset.trim().is_empty());
    Ok(Terms { amount: fields.amount("escrowAmount")?, asset })
}

/// Mongoose saves an untouched nested field as `{}` or `{photos: []}`, which proves nothing.
fn holds_something(value: RawBsonRef<'_>) -> bool {
    match value {
        RawBsonRef::Document(nested) => {
            nested.iter().flatten().any(|(name, value)| name.as_str() != "_id" && holds_something(value))
        }
        RawBsonRef::Array(items) => items.into_iter().flatten().any(holds_something),
        RawBsonRef::String(text) => !text.trim().is_empty(),
        RawBsonRef::Boolean(flag) => flag,
        other => !is_null(other),
    }
}

/// The writes that take these deliveries one step. Running one again, however late,
/// never takes a delivery backwards.
pub fn writes(step: &DeliveryStep, ids: &[Id], now: Timestamp) -> Vec<Write> {
    let only_if = match step {
        DeliveryStep::CreateFunded(new) => return ids.iter().map(|id| creation(*id, new, now)).collect(),
        DeliveryStep::Fund => Some(rawdoc! { "$eq": "pending" }),
        DeliveryStep::Complete | DeliveryStep::CancelRegardless => None,
        DeliveryStep::Cancel => Some(rawdoc! { "$nin": RawArrayBuf::from_iter(Delivery::FINISHED) }),
    };
    let mut filter = rawdoc! { "_id": { "$in": RawArrayBuf::from_iter(ids.iter().map(|id| id.0)) } };
    if let Some(condition) = only_if {
        filter.append(cstr!("status"), condition);
    }
    vec![Write::update(
        UpdateMode::ManyById,
        filter,
        rawdoc! { "$set": { "status": step.status(), "updatedAt": now.0 } },
    )]
}

/// A write that only takes hold of these deliveries for a transaction. MongoDB skips one that changes nothing.
pub fn claim(ids: &[Id]) -> Vec<Write> {
    let filter = rawdoc! { "_id": { "$in": RawArrayBuf::from_iter(ids.iter().map(|id| id.0)) } };
    let touch =
        Write::update(UpdateMode::ManyById, filter, rawdoc! { "$set": { "updatedAt": Timestamp::now().0 } });
    if ids.is_empty() { Vec::new() } else { vec![touch] }
}

fn creation(id: Id, new: &NewDelivery, now: Timestamp) -> Write {
    let mut fields =
        rawdoc! { "status": "funded", "isDeleted": false, "createdAt": now.0, "updatedAt": now.0 };
    for (name, person) in [(cstr!("userId"), &new.user_id), (cstr!("driverId"), &new.driver_id)] {
        if let Some(person) = person {
            fields.append(name, person.as_str());
        }
    }
    if let Some(recipient) = new.recipient {
        fields.append(cstr!("recipient"), recipient.0);
    }
    Write::update(UpdateMode::Upsert, rawdoc! { "_id": id.0 }, rawdoc! { "$setOnInsert": fields })
}
