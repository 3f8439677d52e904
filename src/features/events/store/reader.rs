//! Reads that never go back in time.
//!
//! For a moment after an election, a majority read on the new primary can show older data than one
//! on the old primary did. The feed compares one read with the next, so it would skip a number or
//! take a batch for expired. A causally consistent session makes the new primary catch up first.

use bson::{Document, RawDocument};
use mongodb::{ClientSession, options::FindOptions};
use serde::de::DeserializeOwned;

use crate::store::driver::{Database, DbError};

pub struct Reader {
    db: Database,
    session: ClientSession,
}

impl Reader {
    pub async fn start(db: &Database) -> Result<Self, DbError> {
        let start = db.handle.client().start_session().causal_consistency(true);
        let session = db.bounded(start).await?;

        Ok(Self {
            db: db.clone(),
            session,
        })
    }

    pub async fn find_all<T: DeserializeOwned>(
        &mut self,
        collection: &str,
        filter: Document,
        options: FindOptions,
    ) -> Result<Vec<T>, DbError> {
        let mut found = Vec::new();
        let parse =
            |document: &RawDocument| found.push(bson::deserialize_from_slice(document.as_bytes()));
        self.db
            .for_each(Some(&mut self.session), collection, filter, options, parse)
            .await?;

        Ok(found.into_iter().collect::<Result<_, _>>()?)
    }
}
