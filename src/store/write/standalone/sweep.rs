//! Finishes the changes that a crashed or cut-off instance left with pending writes.

use std::time::Duration;

use bson::{RawDocument, doc};
use mongodb::options::FindOptions;
use tracing::info;

use super::pending::take_over;
use crate::{
    runtime::{Round, Worker},
    store::{
        document::{escrow, id_of},
        driver::{ESCROWS, Reconnecting},
    },
};

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_PER_ROUND: i64 = 10_000;

pub struct Sweep {
    client: Reconnecting,
    /// When the last round began. Younger writes belong to requests that are still at work.
    older_than: bson::DateTime,
}

impl Sweep {
    pub fn new(client: Reconnecting) -> Self {
        Self {
            client,
            older_than: bson::DateTime::MAX,
        }
    }
}

impl Worker for Sweep {
    async fn round(&mut self) -> Round {
        let older_than = std::mem::replace(&mut self.older_than, bson::DateTime::now());
        let filter = doc! { "owedWrites.since": { "$lt": older_than } };
        let options = FindOptions::builder().limit(MAX_PER_ROUND).build();
        let read =
            |document: &RawDocument| Some((id_of(document)?, escrow::read(document).pending?));
        let found: Vec<_> = self
            .client
            .background()
            .find_map(ESCROWS, filter, options, read)
            .await?;

        // One escrow that cannot be finished must not hold up the rest.
        let mut result = Ok(INTERVAL);
        for (id, pending) in found {
            match take_over(&self.client.background(), &pending).await {
                Ok(()) => info!(escrow_id = %id, "Finished an interrupted change"),
                Err(error) => result = Err(error.into()),
            }
        }
        result
    }
}
