//! The backend's `users`, which are only read, and the names whose tokens have been revoked.

use std::collections::HashMap;

use bson::{Bson, doc, rawdoc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::{
    audit,
    document::{Fields, reference_spellings},
    driver::{AUDIT, Database, DbError, Runner, STATE, StoreError, USERS, Write, commands},
};
use crate::domain::{Account, AuditEntry, Id, Role, Timestamp, canonical_user_id};

#[derive(Clone)]
pub struct Users(pub Runner);

impl Users {
    pub async fn account(&self, user_id: String, deadline: Instant) -> Result<Account, StoreError> {
        self.0
            .run(deadline, |db| async move { account(&db, &user_id).await })
            .await
    }

    pub async fn wallets(
        &self,
        user_ids: Vec<String>,
        deadline: Instant,
    ) -> Result<HashMap<String, String>, StoreError> {
        self.0
            .run(
                deadline,
                |db| async move { wallets_of(&db, user_ids).await },
            )
            .await
    }
}

fn address(stored: &str) -> Option<String> {
    match stored.trim() {
        "" => None,
        address => Some(address.to_uppercase()),
    }
}

/// The wallet of each of these users who has one.
pub async fn wallets_of(
    db: &Database,
    user_ids: Vec<String>,
) -> Result<HashMap<String, String>, DbError> {
    if user_ids.is_empty() {
        return Ok(HashMap::new());
    }

    let ids: Vec<Bson> = user_ids
        .iter()
        .flat_map(|id| reference_spellings(id))
        .collect();
    let options = FindOptions::builder()
        .projection(doc! { "walletAddress": 1 })
        .build();
    db.find_map(USERS, doc! { "_id": { "$in": ids } }, options, |document| {
        let user = Fields::of("user", document);
        let wallet = user.text("walletAddress").ok()??;
        Some((canonical_user_id(&user.person("_id")?), address(&wallet)?))
    })
    .await
}

fn revocation_id(user_id: &str) -> String {
    format!("revoked {}", canonical_user_id(user_id))
}

/// Ends every token that was issued to this name before `valid_from`.
pub async fn revoke_tokens(
    db: &Database,
    user_id: &str,
    valid_from: Timestamp,
    entry: &AuditEntry,
) -> Result<(), StoreError> {
    let change = rawdoc! { "$max": { "validFrom": valid_from.0 } };
    commands::send_one(db, STATE, Write::upsert(&revocation_id(user_id), change)).await?;
    commands::send_one(db, AUDIT, audit::upsert(entry, None)?).await?;
    Ok(())
}

async fn account(db: &Database, user_id: &str) -> Result<Account, DbError> {
    let (record, revocation) = tokio::join!(
        record(db, user_id),
        db.find_one(STATE, doc! { "_id": revocation_id(user_id) })
    );
    let valid_from = revocation?
        .and_then(|revocation| revocation.get_datetime("validFrom").ok())
        .map(Timestamp);

    let account = match record? {
        Some(account) => account,
        // A machine goes by a name and not an id, so it has no record.
        None if user_id.parse::<Id>().is_err() => Account::default(),
        // A user without a record is gone, unless the backend keeps no users at all.
        None => Account {
            is_gone: has_any_user(db).await?,
            ..Account::default()
        },
    };
    Ok(Account {
        valid_from,
        ..account
    })
}

async fn has_any_user(db: &Database) -> Result<bool, DbError> {
    let users = db.collection(USERS);
    let anyone = users.find_one(doc! {}).projection(doc! { "_id": 1 });
    Ok(db.bounded(anyone).await?.is_some())
}

async fn record(db: &Database, user_id: &str) -> Result<Option<Account>, DbError> {
    let filter = doc! { "_id": { "$in": reference_spellings(user_id) } };
    let options = FindOptions::builder()
        .projection(doc! { "role": 1, "status": 1, "isActive": 1, "isDeleted": 1 })
        .build();

    let mut found: Option<Account> = None;
    db.for_each(None, USERS, filter, options, |document| {
        let user = Fields::of("user", document);
        let account = found.get_or_insert_default();
        account.role = user
            .get("role")
            .map(|role| Role::or_user(role.as_str().unwrap_or_default()));
        // A flag that cannot be read blocks, too.
        account.is_blocked |= matches!(document.get_str("status"), Ok("suspended" | "banned"))
            || !matches!(user.flag("isActive"), Ok(None | Some(true)))
            || !matches!(user.flag("isDeleted"), Ok(None | Some(false)));
    })
    .await?;
    Ok(found)
}
