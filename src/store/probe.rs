//! The health probes. Unlike a ping, they need the login and, behind `mongos`, the shards.

use std::time::Duration;

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::driver::{
    Database, DbError, ESCROWS, Runner, STATE, StoreError, Topology, UpdateMode, Write,
    commands::{self, Durability},
};

const PROBE_TIMEOUT: Duration = Duration::from_millis(700);
/// Longer, or a moment of replication lag would take every instance out of service at once.
const WRITE_PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Makes a real write, since nothing else notices that writes are blocked, as they are on Atlas
/// with a full disk.
pub async fn write(db: &Database) -> Result<(), DbError> {
    let touch = Write::upsert("probe", rawdoc! { "$currentDate": { "at": true } });

    // An update that matches nothing reaches every shard, and waits until each one's earlier
    // writes are durable.
    let mut for_every_shard = Vec::new();
    if db.topology == Topology::Sharded {
        for_every_shard.push(Write::update(
            UpdateMode::ManyById,
            rawdoc! { "_id": { "$lte": "" } },
            rawdoc! { "$set": {} },
        ));
    }

    let (reached, touched) = tokio::join!(
        commands::send(db, Durability::Durable, ESCROWS, for_every_shard),
        commands::send_one(db, STATE, touch),
    );
    reached?;
    touched?;
    Ok(())
}

#[derive(Clone)]
pub struct Probes(pub Runner);

impl Probes {
    /// Whether the primary answers a query.
    pub async fn read(&self) -> Result<(), StoreError> {
        let no_escrow = doc! { "_id": { "$lte": "" } };
        let options = FindOptions::default();
        let read = |db: Database| async move {
            db.for_each(None, ESCROWS, no_escrow, options, |_| {}).await
        };
        self.0.run(Instant::now() + PROBE_TIMEOUT, read).await
    }

    /// Whether a write would be confirmed: a primary without a majority still answers queries.
    pub async fn write(&self) -> Result<(), StoreError> {
        self.0
            .run(Instant::now() + WRITE_PROBE_TIMEOUT, |db| async move {
                write(&db).await
            })
            .await
    }
}
