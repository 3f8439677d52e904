//! The health probes. Both name a range of ids that holds no escrow. Unlike a ping, they need the
//! login and, behind `mongos`, the shards.

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;

use super::{
    Database, DbError,
    database::ESCROWS,
    document::{UpdateMode, Write},
    statement::{self, Durability},
};

pub async fn read(db: &Database) -> Result<(), DbError> {
    db.for_each(None, ESCROWS, doc! { "_id": { "$lte": "" } }, FindOptions::default(), |_| {}).await
}

/// A write that changes nothing still waits until all earlier ones are durable.
pub async fn write(db: &Database) -> Result<(), DbError> {
    let nothing =
        Write::update(UpdateMode::ManyById, rawdoc! { "_id": { "$lte": "" } }, rawdoc! { "$set": {} });
    statement::send(db, Durability::Durable, ESCROWS, vec![nothing]).await.map(drop)
}
