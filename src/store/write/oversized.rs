//! Names the field that keeps a record from being written, when MongoDB says only that it is too
//! large.

use bson::{RawDocument, doc};

use crate::{
    domain::{Id, Refusal},
    store::{
        document::Fields,
        driver::{DELIVERIES, Database, DbError, ESCROWS},
    },
};

/// Blames the largest field of the escrow and its delivery.
pub async fn refusal(db: &Database, escrow: Id) -> Result<Refusal, DbError> {
    let stored = db
        .find_one(ESCROWS, doc! { "_id": escrow.0 })
        .await?
        .ok_or(DbError::TooLarge)?;
    let delivery = match Fields::of("escrow", &stored).id("delivery") {
        Ok(Some(id)) => db.find_one(DELIVERIES, doc! { "_id": id.0 }).await?,
        _ => None,
    };

    let (record, document) = match &delivery {
        Some(delivery) if delivery.as_bytes().len() > stored.as_bytes().len() => {
            ("delivery", delivery)
        }
        _ => ("escrow", &stored),
    };
    Ok(Refusal::TooLarge {
        escrow,
        record,
        field: largest_field(document),
    })
}

fn largest_field(document: &RawDocument) -> String {
    let fields = document.iter_elements().flatten();
    let largest = fields.max_by_key(|field| field.size());
    largest
        .map(|field| field.key().to_string())
        .unwrap_or_default()
}
