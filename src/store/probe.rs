//! The health probes. Both name a range of ids that holds no escrow. Unlike a ping, they need the
//! login and, behind `mongos`, the shards.

use bson::{doc, rawdoc};
use mongodb::options::FindOptions;

use super::{
    Database, Fault,
    database::ESCROWS,
    document::{Reach, Write},
    statement::{self, Via},
};

pub async fn read(db: &Database) -> Result<(), Fault> {
    db.visit(None, ESCROWS, doc! { "_id": { "$lte": "" } }, FindOptions::default(), |_| {}).await
}

/// A write that changes nothing still waits until all earlier ones are durable.
pub async fn write(db: &Database) -> Result<(), Fault> {
    let nothing = Write::update(Reach::AmongIds, rawdoc! { "_id": { "$lte": "" } }, rawdoc! { "$set": {} });
    statement::send(db, Via::Durable, ESCROWS, vec![nothing]).await.map(drop)
}
