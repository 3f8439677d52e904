//! Reads that lead to no write: escrows by name, and a user's account.

use bson::doc;
use mongodb::options::FindOptions;

use super::{
    Database, DbError,
    database::{ESCROWS, USERS},
    document::{Fields, escrow, id_of, reference_spellings},
};
use crate::domain::{Account, Escrow, EscrowRef, Id, Role, State, Unreadable};

/// Enough to tell that a contract id is ambiguous, and usually whether the caller has a part in it.
const MAX_MATCHES: i64 = 50;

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
        EscrowRef::Delivery(id) => doc! { "delivery": id.0 },
    };
    let mut found = Vec::new();
    db.for_each(None, ESCROWS, filter, FindOptions::builder().limit(MAX_MATCHES).build(), |document| {
        let stored = escrow::read(document);
        let is_durable = stored.pending.is_none();
        found.extend(id_of(document).map(|id| Found {
            id,
            delivery: stored.delivery,
            escrow: stored.escrow,
            is_durable,
        }));
    })
    .await?;
    if let EscrowRef::Delivery(_) = name {
        // Old data may give a delivery several. Its escrow is the newest that has held money.
        let is_pending = |it: &Found| it.escrow.as_ref().is_ok_and(|escrow| escrow.state == State::Pending);
        return Ok(found.into_iter().max_by_key(|it| (!is_pending(it), it.id)).into_iter().collect());
    }
    Ok(found)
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
