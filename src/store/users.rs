//! The backend's `users`, which are only read.

use bson::{Document, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::{
    Database, StoreError,
    document::{Fields, reference_spellings},
    driver::{DbError, Runner, USERS},
};
use crate::domain::{Account, Role, Wallets};

/// The caller under each spelling of their id, and one other user.
const MAX_WALLETS: i64 = 5;

#[derive(Clone)]
pub struct Users(pub(in crate::store) Runner);

impl Users {
    pub async fn wallets(
        &self,
        user_id: &str,
        payer: String,
        deadline: Instant,
    ) -> Result<Wallets, StoreError> {
        let ids = reference_spellings(user_id);
        let filter = doc! { "$or": [{ "_id": { "$in": &ids } }, { "walletAddress": payer }] };
        let options =
            FindOptions::builder().projection(doc! { "walletAddress": 1 }).limit(MAX_WALLETS).build();
        let users: Vec<Document> =
            self.0.run(deadline, |db| async move { db.find_all(USERS, filter, options).await }).await?;
        let is_caller = |user: &&Document| user.get("_id").is_some_and(|id| ids.contains(id));
        let own = users.iter().filter(is_caller).find_map(|user| user.get_str("walletAddress").ok());
        Ok(Wallets {
            callers_own: own.map(str::trim).filter(|address| !address.is_empty()).map(str::to_owned),
            is_payer_someone_elses: users.iter().any(|user| !is_caller(&user)),
        })
    }

    pub async fn account(&self, user_id: String, deadline: Instant) -> Result<Account, StoreError> {
        self.0.run(deadline, |db| async move { account(&db, &user_id).await }).await
    }
}

/// A user whom `users` does not hold is whoever their token says.
async fn account(db: &Database, user_id: &str) -> Result<Account, DbError> {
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
