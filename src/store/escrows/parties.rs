//! From people to their escrows. An escrow names only its delivery, and the delivery names the people.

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
        Some(
            fields
                .iter()
                .map(|field| doc! { *field: { "$in": &spellings } })
                .collect(),
        )
    })
}

/// A condition on an escrow's `delivery`, unless each of the people has more than `most` deliveries.
pub async fn if_few(
    db: &Database,
    parties: &Parties,
    most: u64,
) -> Result<Option<Document>, DbError> {
    for any in alternatives(parties) {
        // Field by field, so that only indexes are read.
        let mut count = 0;
        for one in &any {
            count += db
                .bounded(
                    db.collection(DELIVERIES)
                        .count_documents(one.clone())
                        .limit(most + 1),
                )
                .await?;
            if count > most {
                break;
            }
        }
        if count <= most {
            let options = FindOptions::builder()
                .projection(delivery::projection())
                .build();
            let theirs = |it: &RawDocument| {
                id_of(it).filter(|_| parties.are_among(&delivery::read(it).people))
            };
            let ids: Vec<Id> = db
                .find_map(DELIVERIES, doc! { "$or": any }, options, theirs)
                .await?;
            return Ok(Some(references_to(db, &ids).await?));
        }
    }
    Ok(None)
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
