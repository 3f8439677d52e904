//! `insert` and `update` as plain commands: many statements in one round trip, on MongoDB 7 too,
//! where the driver's bulk write does not exist.

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, raw::cstr, rawdoc};
use mongodb::ClientSession;

use crate::store::{
    Database, Fault,
    database::{AUDIT, durable},
    error::DUPLICATE_KEY,
};

/// When a write counts as done.
pub enum Via<'a> {
    /// When the session's transaction commits.
    Transaction(&'a mut ClientSession),
    /// When it is on disk.
    Durable,
    /// At once. The journal is one sequence, so the next durable write takes it to disk too.
    Buffered,
}

/// Returns how many documents were inserted.
pub async fn insert(
    db: &Database,
    via: Via<'_>,
    collection: &str,
    documents: Vec<RawDocumentBuf>,
) -> Result<usize, Fault> {
    if documents.is_empty() {
        return Ok(0);
    }
    run(db, via, collection, rawdoc! { "insert": collection, "documents": RawArrayBuf::from_iter(documents) })
        .await
}

/// Returns how many documents were matched or upserted.
pub async fn update(
    db: &Database,
    via: Via<'_>,
    collection: &str,
    statements: Vec<RawDocumentBuf>,
) -> Result<usize, Fault> {
    if statements.is_empty() {
        return Ok(0);
    }
    run(db, via, collection, rawdoc! { "update": collection, "updates": RawArrayBuf::from_iter(statements) })
        .await
}

async fn run(
    db: &Database,
    via: Via<'_>,
    collection: &str,
    mut command: RawDocumentBuf,
) -> Result<usize, Fault> {
    match via {
        Via::Transaction(_) => {}
        Via::Durable => {
            command.append(cstr!("writeConcern"), bson::serialize_to_raw_document_buf(&durable())?)
        }
        Via::Buffered => command.append(cstr!("writeConcern"), rawdoc! { "w": 1 }),
    }
    let reply = match via {
        Via::Transaction(session) => db.handle.run_raw_command(command).session(session).as_raw().await?,
        Via::Durable | Via::Buffered => db.handle.run_raw_command(command).as_raw().await?,
    };
    // A write command reports its failures inside a successful reply.
    if let Ok(error) = reply.get_array("writeErrors").and_then(|errors| errors.get_document(0)) {
        return Err(classify(collection, error));
    }
    if let Ok(error) = reply.get_document("writeConcernError") {
        return Err(Fault::Unconfirmed(error.get_str("errmsg").unwrap_or_default().to_owned()));
    }
    Ok(usize::try_from(reply.get_i32("n")?).unwrap_or_default())
}

fn classify(collection: &str, error: &RawDocument) -> Fault {
    let message = error.get_str("errmsg").unwrap_or_default();
    if error.get_i32("code").ok() != Some(DUPLICATE_KEY) {
        return Fault::Rejected(message.to_owned());
    }
    let field = error.get_document("keyPattern").ok().and_then(|keys| keys.iter().next()?.ok());
    match field.map_or("", |(name, _)| name.as_str()) {
        _ if collection == AUDIT => Fault::HashTaken,
        field if crate::store::document::layout::HASH_PATHS.contains(&field) => Fault::HashTaken,
        "contractId" => Fault::ContractTaken,
        // Someone else has just funded this delivery.
        "_id" | "delivery" => Fault::Stale,
        _ => Fault::Rejected(message.to_owned()),
    }
}
