//! From people to their escrows. An escrow names only its delivery, and the delivery names the
//! people.

use bson::{Document, RawDocument, doc};
use mongodb::options::FindOptions;

use super::records::object_ids;
use crate::{
    domain::{Id, Parties},
    store::{
        document::{
            any_reference_to,
            delivery::{self, CUSTOMER_FIELDS, DRIVER_FIELDS, PARTY_FIELDS},
            id_of, reference_spellings,
        },
        driver::{DELIVERIES, Database, DbError, ESCROWS},
    },
};

/// A tracking number names one delivery, unless old data repeats it.
const MAX_WITH_ONE_TRACKING_NUMBER: i64 = 1000;

/// A filter for the deliveries that name these people.
pub fn deliveries_of(parties: &Parties) -> Document {
    let all: Vec<Document> = alternatives(parties)
        .map(|any| doc! { "$or": any })
        .collect();
    doc! { "$and": all }
}

/// For each person, the ways in which a delivery can name them.
fn alternatives(parties: &Parties) -> impl Iterator<Item = Vec<Document>> {
    let wanted = [
        (&parties.customer, &CUSTOMER_FIELDS[..]),
        (&parties.driver, &DRIVER_FIELDS),
        (&parties.caller, &PARTY_FIELDS),
    ];
    wanted.into_iter().filter_map(|(user, fields)| {
        let spellings = reference_spellings(user.as_ref()?);
        let in_field = |field: &&str| doc! { *field: { "$in": &spellings } };
        Some(fields.iter().map(in_field).collect())
    })
}

/// A condition on an escrow's `delivery`, unless each of the people has more than `most`
/// deliveries.
pub async fn if_few(
    db: &Database,
    parties: &Parties,
    most: u64,
) -> Result<Option<Document>, DbError> {
    for any in alternatives(parties) {
        if has_more_deliveries_than(db, &any, most).await? {
            continue;
        }

        let options = FindOptions::builder()
            .projection(delivery::projection())
            .build();
        let id_if_theirs = |document: &RawDocument| {
            if parties.are_among(&delivery::read(document).people) {
                id_of(document)
            } else {
                None
            }
        };
        let ids: Vec<Id> = db
            .find_map(DELIVERIES, doc! { "$or": any }, options, id_if_theirs)
            .await?;
        return Ok(Some(references_to(db, &ids).await?));
    }
    Ok(None)
}

/// A condition on an escrow's `delivery`, for the deliveries that have this tracking number.
pub async fn tracked_as(db: &Database, tracking_number: &str) -> Result<Document, DbError> {
    let filter = doc! { "trackingNumber": tracking_number };
    let options = FindOptions::builder()
        .projection(doc! { "_id": 1 })
        .limit(MAX_WITH_ONE_TRACKING_NUMBER)
        .build();

    let ids: Vec<Id> = db.find_map(DELIVERIES, filter, options, id_of).await?;
    references_to(db, &ids).await
}

/// Counts filter by filter, so that only indexes are read.
async fn has_more_deliveries_than(
    db: &Database,
    filters: &[Document],
    most: u64,
) -> Result<bool, DbError> {
    let deliveries = db.collection(DELIVERIES);
    let mut count = 0;
    for filter in filters {
        let matches = deliveries.count_documents(filter.clone()).limit(most + 1);
        count += db.bounded(matches).await?;
        if count > most {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Text spellings make the query five times as large, so they are added only where they can match.
pub async fn references_to(db: &Database, ids: &[Id]) -> Result<Document, DbError> {
    let has_text = db
        .find_one(ESCROWS, doc! { "delivery": { "$gte": "" } })
        .await?
        .is_some();
    Ok(if has_text {
        any_reference_to(ids)
    } else {
        doc! { "$in": object_ids(ids) }
    })
}
