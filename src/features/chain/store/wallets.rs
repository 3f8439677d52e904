//! Whose wallet an address is, as far as the backend's `users` say.

use bson::{Document, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use crate::{
    features::chain::rules::Wallets,
    store::{
        document::reference_spellings,
        driver::{Runner, StoreError, USERS},
        users,
    },
};

/// The caller under each spelling of their id, and one other user.
const MAX_WALLETS: i64 = 5;

#[derive(Clone)]
pub struct UserWallets(pub Runner);

impl UserWallets {
    pub async fn wallets(
        &self,
        user_id: &str,
        payer: String,
        deadline: Instant,
    ) -> Result<Wallets, StoreError> {
        let ids = reference_spellings(user_id);
        let filter = doc! { "$or": [{ "_id": { "$in": &ids } }, { "walletAddress": payer }] };
        let options = FindOptions::builder()
            .projection(doc! { "walletAddress": 1 })
            .limit(MAX_WALLETS)
            .build();
        let users: Vec<Document> = self
            .0
            .run(deadline, |db| async move {
                db.find_all(USERS, filter, options).await
            })
            .await?;
        let is_caller = |user: &&Document| user.get("_id").is_some_and(|id| ids.contains(id));
        let own = users
            .iter()
            .filter(is_caller)
            .find_map(|user| user.get_str("walletAddress").ok());
        Ok(Wallets {
            callers_own: own.and_then(users::address),
            is_payer_someone_elses: users.iter().any(|user| !is_caller(&user)),
        })
    }
}
