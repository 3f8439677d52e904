//! The backend's `users`, which are only read.

use bson::doc;
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::{
    Database, StoreError,
    document::{Fields, reference_spellings},
    driver::{DbError, Runner, USERS},
};
use crate::domain::{Account, Role};

#[derive(Clone)]
pub struct Users(pub(in crate::store) Runner);

impl Users {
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
