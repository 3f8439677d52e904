//! The health probes. Unlike a ping, they need the login and, behind `mongos`, the shards.

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;

use super::{
    Database, DbError,
    database::{ESCROWS, STATE},
    document::{UpdateMode, Write},
    statement::{self, Durability},
};

/// Asks for a range of ids that holds no escrow.
pub async fn read(db: &Database) -> Result<(), DbError> {
    db.for_each(None, ESCROWS, doc! { "_id": { "$lte": "" } }, FindOptions::default(), |_| {}).await
}

/// The update of nothing reaches every shard, and waits until its earlier writes are durable. Only
/// a real write notices that writes are blocked, as Atlas does on a full disk.
pub async fn write(db: &Database) -> Result<(), DbError> {
    let nothing =
        Write::update(UpdateMode::ManyById, rawdoc! { "_id": { "$lte": "" } }, rawdoc! { "$set": {} });
    let touch = Write::update(
        UpdateMode::Upsert,
        rawdoc! { "_id": "probe" },
        rawdoc! { "$currentDate": { "at": true } },
    );
    let (everywhere, for_real) = tokio::join!(
        statement::send(db, Durability::Durable, ESCROWS, vec![nothing]),
        statement::send(db, Durability::Durable, STATE, vec![touch]),
    );
    everywhere.and(for_real).map(drop)
}
