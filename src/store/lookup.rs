//! Reads that lead to no write: escrows by name, and a user's account.

use bson::{Bson, Document, doc};
use mongodb::options::FindOptions;

use super::{
    Database, DbError,
    database::{DELIVERIES, ESCROWS, USERS},
    document::{
        Fields, any_reference_to, change,
        delivery::PARTY_FIELDS,
        escrow::{self, StoredEscrow},
        id_of, layout, reference_spellings,
    },
};
use crate::domain::{Account, Escrow, EscrowRef, Id, Role, State, TxHash, Unreadable};

/// Enough to tell that a contract id is ambiguous.
const MAX_MATCHES: i64 = 50;
/// Their ids go into one query.
const MAX_DELIVERIES_PER_USER: i64 = 100_000;

pub struct Found {
    pub id: Id,
    pub delivery: Option<Id>,
    pub escrow: Result<Escrow, Unreadable>,
    /// On standalone MongoDB, a change with pending writes may not be on disk yet.
    pub is_durable: bool,
}

pub async fn escrows(db: &Database, name: &EscrowRef) -> Result<Vec<Found>, DbError> {
    let filter = match name {
        EscrowRef::Id(id) => doc! { "_id": id.0 },
        EscrowRef::Contract(contract) => doc! { "contractId": contract },
        EscrowRef::Delivery(id) => doc! { "delivery": any_reference_to(&[*id]) },
    };
    let found = matching(db, filter).await?;
    if let EscrowRef::Delivery(_) = name {
        return Ok(found
            .into_iter()
            .max_by_key(|it| rank_for_delivery(it.id, &it.escrow))
            .into_iter()
            .collect());
    }
    Ok(found)
}

/// Old data may give a delivery several escrows. The one that counts is the newest that has held money.
pub fn rank_for_delivery(id: Id, escrow: &Result<Escrow, Unreadable>) -> impl Ord + use<> {
    (!escrow.as_ref().is_ok_and(|escrow| escrow.state == State::Pending), id)
}

pub async fn escrows_with_hash(db: &Database, hash: &TxHash) -> Result<Vec<Found>, DbError> {
    matching(db, layout::listing_any(&hash.spellings())).await
}

pub async fn escrows_on_chain(db: &Database, contract: &str, numbers: &[u64]) -> Result<Vec<Found>, DbError> {
    let numbers: Vec<Bson> =
        numbers.iter().map(|id| change::number(id).try_into()).collect::<Result<_, _>>()?;
    // Two for each, so that a number that was recorded twice shows.
    let limit = 2 * numbers.len() as i64;
    matching_up_to(db, doc! { "contractId": contract, "onChainId": { "$in": numbers } }, limit).await
}

async fn matching(db: &Database, filter: Document) -> Result<Vec<Found>, DbError> {
    matching_up_to(db, filter, MAX_MATCHES).await
}

async fn matching_up_to(db: &Database, filter: Document, limit: i64) -> Result<Vec<Found>, DbError> {
    let mut found = Vec::new();
    db.for_each(None, ESCROWS, filter, FindOptions::builder().limit(limit).build(), |document| {
        let StoredEscrow { escrow, delivery, pending, .. } = escrow::read(document);
        found.extend(id_of(document).map(|id| Found { id, delivery, escrow, is_durable: pending.is_none() }));
    })
    .await?;
    Ok(found)
}

/// Starts from the user's deliveries, since a contract may hold any number of escrows.
pub async fn is_party(db: &Database, user_id: &str, contract: &str) -> Result<bool, DbError> {
    let deliveries = of_deliveries_naming(db, user_id, &PARTY_FIELDS).await?;
    Ok(!matching(db, doc! { "delivery": deliveries, "contractId": contract }).await?.is_empty())
}

/// A condition on an escrow's `delivery`: that it has this user in any of `fields`.
pub async fn of_deliveries_naming(
    db: &Database,
    user_id: &str,
    fields: &[&str],
) -> Result<Document, DbError> {
    let spellings = reference_spellings(user_id);
    let any_field: Vec<Document> =
        fields.iter().map(|field| doc! { *field: { "$in": &spellings } }).collect();
    let options = FindOptions::builder().projection(doc! { "_id": 1 }).limit(MAX_DELIVERIES_PER_USER).build();
    let mut ids = Vec::new();
    db.for_each(None, DELIVERIES, doc! { "$or": any_field }, options, |delivery| ids.extend(id_of(delivery)))
        .await?;
    // Text spellings make the query five times as large, so they are added only where they can match.
    let has_text = !matching_up_to(db, doc! { "delivery": { "$gte": "" } }, 1).await?.is_empty();
    Ok(if has_text {
        any_reference_to(&ids)
    } else {
        doc! { "$in": Vec::from_iter(ids.iter().map(|id| id.0)) }
    })
}

/// A user whom `users` does not hold is whoever their token says.
pub async fn account(db: &Database, user_id: &str) -> Result<Account, DbError> {
    let ids = reference_spellings(user_id);
    let options =
        FindOptions::builder().projection(doc! { "role": 1, "status": 1, "isActive": 1, "isDeleted": 1 });
    let mut account = Account::default();
    db.for_each(None, USERS, doc! { "_id": { "$in": ids } }, options.build(), |document| {
        let user = Fields::of("user", document);
        account.role = user.get("role").map(|role| Role::or_user(role.as_str().unwrap_or_default()));
        // A flag that cannot be read blocks, too.
        account.is_blocked |= matches!(document.get_str("status"), Ok("suspended" | "banned"))
            || !matches!(user.flag("isActive"), Ok(None | Some(true)))
            || !matches!(user.flag("isDeleted"), Ok(None | Some(false)));
    })
    .await?;
    Ok(account)
}
