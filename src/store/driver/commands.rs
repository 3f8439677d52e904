//! Many writes in few round trips.
//!
//! These are plain commands: the driver's bulk write takes no raw BSON, and needs MongoDB 8.

use std::collections::HashMap;

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, raw::cstr, rawdoc};
use mongodb::{ClientSession, error::ErrorKind};

use super::{
    batches::BATCH_TIMEOUT,
    database::Database,
    error::DbError,
    names::{AUDIT, HASH_PATHS},
    write::{UpdateMode, Write},
};
use crate::domain::Id;

/// See [`Write::or_fail`].
const IMMUTABLE_FIELD: i32 = 66;
const DUPLICATE_KEY: i32 = 11000;
const DOCUMENT_VALIDATION_FAILURE: i32 = 121;
/// What a shard answers when its transaction lost a race or its routing was out of date:
/// WriteConflict, LockTimeout, SnapshotUnavailable, NoSuchTransaction, StaleConfig, StaleDbVersion
/// and ShardCannotRefreshDueToLocksHeld. `mongos` can report them as a write's error, with no
/// label.
const WORTH_RETRYING: [i32; 7] = [112, 24, 246, 251, 13388, 249, 343];

/// BSONObjectTooLarge, and the two codes of an update whose result would be.
const TOO_LARGE: [i32; 3] = [10334, 17419, 17420];
/// MongoDB's limit on a document, and so on a command.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// Writes share a command up to this size. A larger write goes alone.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// When a write counts as done.
pub enum Durability<'a> {
    /// When the session's transaction commits.
    Transaction(&'a mut ClientSession),
    /// When it is on disk.
    Durable,
    /// As `Durable`, for a batch that other members may take several seconds to copy.
    DurableBatch,
    /// At once. Only for what may be lost: a server that restarts may forget it, between any two
    /// steps.
    Buffered,
}

/// Returns how many documents were inserted, upserted or matched.
pub async fn send(
    db: &Database,
    mut durability: Durability<'_>,
    collection: &str,
    writes: Vec<Write>,
) -> Result<usize, DbError> {
    let mut written = 0;
    for (command, _) in commands(collection, writes) {
        let reply = reply_to(db, &mut durability, command).await?;
        if let Some(error) = write_errors(&reply).next() {
            return Err(classify(collection, error));
        }
        check_confirmed(&reply)?;
        written += count(&reply, "n")?;
    }
    Ok(written)
}

/// One write, on disk when this returns.
pub async fn send_one(db: &Database, collection: &str, write: Write) -> Result<usize, DbError> {
    send(db, Durability::Durable, collection, vec![write]).await
}

/// Makes each write durably, whatever becomes of the others. Returns how each went, in order.
pub async fn send_each(
    db: &Database,
    collection: &str,
    writes: Vec<Write>,
) -> Vec<Result<(), DbError>> {
    let mut results = vec![Ok(()); writes.len()];
    for (mut command, positions) in commands(collection, writes) {
        command.append(cstr!("ordered"), false);
        let reply = reply_to(db, &mut Durability::Durable, command).await;

        let confirmed = match &reply {
            Ok(reply) => check_confirmed(reply),
            Err(error) => Err(error.clone()),
        };
        let mut failures = HashMap::new();
        if let Ok(reply) = &reply {
            for error in write_errors(reply) {
                if let Ok(index) = count(error, "index") {
                    failures.insert(index, classify(collection, error));
                }
            }
        }

        for (index, position) in positions.into_iter().enumerate() {
            results[position] = match failures.remove(&index) {
                Some(error) => Err(error),
                None => confirmed.clone(),
            };
        }
    }
    results
}

/// The fewest commands that hold the writes, updates first. Each comes with the positions of its
/// writes.
fn commands(collection: &str, writes: Vec<Write>) -> Vec<(RawDocumentBuf, Vec<usize>)> {
    let mut updates = Vec::new();
    let mut inserts = Vec::new();
    for (position, write) in writes.into_iter().enumerate() {
        match write {
            Write::Insert(document) => add_to_batches(&mut inserts, position, document),
            Write::Update {
                filter,
                change,
                mode,
            } => {
                let statement = with_mode(rawdoc! { "q": filter, "u": change }, mode);
                add_to_batches(&mut updates, position, statement);
            }
        }
    }

    let updates = updates.into_iter().map(|batch| {
        let command = rawdoc! { "update": collection, "updates": batch.statements };
        (command, batch.positions)
    });
    let inserts = inserts.into_iter().map(|batch| {
        let command = rawdoc! { "insert": collection, "documents": batch.statements };
        (command, batch.positions)
    });
    updates.chain(inserts).collect()
}

#[derive(Default)]
struct Batch {
    statements: RawArrayBuf,
    positions: Vec<usize>,
}

fn add_to_batches(batches: &mut Vec<Batch>, position: usize, statement: RawDocumentBuf) {
    let has_room = |batch: &Batch| {
        batch.statements.as_bytes().len() + statement.as_bytes().len() <= MAX_BATCH_BYTES
    };
    if !batches.last().is_some_and(has_room) {
        batches.push(Batch::default());
    }
    if let Some(batch) = batches.last_mut() {
        batch.statements.push(statement);
        batch.positions.push(position);
    }
}

/// Inserts those of the documents whose `_id` is not taken.
pub async fn insert_missing(
    db: &Database,
    mut durability: Durability<'_>,
    collection: &str,
    documents: Vec<RawDocumentBuf>,
) -> Result<(), DbError> {
    let inserts = documents.into_iter().map(Write::Insert).collect();
    for (mut command, _) in commands(collection, inserts) {
        command.append(cstr!("ordered"), false);
        let reply = reply_to(db, &mut durability, command).await?;

        let is_failure = |error: &&RawDocument| error.get_i32("code").ok() != Some(DUPLICATE_KEY);
        if let Some(error) = write_errors(&reply).find(is_failure) {
            return Err(classify(collection, error));
        }
        check_confirmed(&reply)?;
    }
    Ok(())
}

/// As [`send`], for several collections in a transaction. MongoDB 8 takes them in one round trip.
pub async fn send_all<const N: usize>(
    db: &Database,
    session: &mut ClientSession,
    lists: [(&str, Vec<Write>); N],
) -> Result<usize, DbError> {
    let bytes: usize = lists
        .iter()
        .flat_map(|(_, writes)| writes)
        .map(Write::bytes)
        .sum();
    if db.bulk_write.is_available() && (1..=MAX_BATCH_BYTES).contains(&bytes) {
        return bulk_write(db, session, lists).await;
    }

    let mut written = 0;
    for (collection, writes) in lists {
        written += send(db, Durability::Transaction(session), collection, writes).await?;
    }
    Ok(written)
}

/// A write command reports its failures inside a successful reply.
fn write_errors(reply: &RawDocument) -> impl Iterator<Item = &RawDocument> {
    reply
        .get_array("writeErrors")
        .into_iter()
        .flatten()
        .filter_map(|error| error.ok()?.as_document())
}

fn check_confirmed(reply: &RawDocument) -> Result<(), DbError> {
    match reply.get_document("writeConcernError") {
        Ok(error) => Err(DbError::Unconfirmed(message(error))),
        Err(_) => Ok(()),
    }
}

async fn reply_to(
    db: &Database,
    durability: &mut Durability<'_>,
    mut command: RawDocumentBuf,
) -> Result<RawDocumentBuf, DbError> {
    if command.as_bytes().len() > MAX_DOCUMENT_BYTES {
        return Err(DbError::TooLarge);
    }

    let concern = match durability {
        Durability::Transaction(session) => {
            let call = db.handle.run_raw_command(command).session(&mut **session);
            return db.bounded(call.as_raw()).await;
        }
        Durability::Durable => bson::serialize_to_raw_document_buf(&db.topology.durable())?,
        Durability::DurableBatch => {
            let mut concern = db.topology.durable();
            concern.w_timeout = Some(BATCH_TIMEOUT);
            bson::serialize_to_raw_document_buf(&concern)?
        }
        Durability::Buffered => rawdoc! { "w": 1 },
    };
    command.append(cstr!("writeConcern"), concern);
    db.bounded(db.handle.run_raw_command(command).as_raw())
        .await
}

async fn bulk_write<const N: usize>(
    db: &Database,
    session: &mut ClientSession,
    lists: [(&str, Vec<Write>); N],
) -> Result<usize, DbError> {
    let mut namespaces = RawArrayBuf::new();
    let mut operations = RawArrayBuf::new();
    // The collection of each operation.
    let mut targets = Vec::new();
    for (number, (collection, writes)) in (0..).zip(lists) {
        namespaces.push(rawdoc! { "ns": format!("{}.{collection}", db.handle.name()) });
        for write in writes {
            targets.push(collection);
            operations.push(match write {
                Write::Insert(document) => rawdoc! { "insert": number, "document": document },
                Write::Update {
                    filter,
                    change,
                    mode,
                } => with_mode(
                    rawdoc! { "update": number, "filter": filter, "updateMods": change },
                    mode,
                ),
            });
        }
    }

    let command =
        rawdoc! { "bulkWrite": 1, "ops": operations, "nsInfo": namespaces, "errorsOnly": true };
    let admin = db.handle.client().database("admin");
    let call = admin.run_raw_command(command).session(session).as_raw();
    let reply = match db.bounded(call).await {
        // A proxy may refuse the command, with any code, and so does version 8 midway through an
        // upgrade. If the cause lies elsewhere, the plain commands will report it.
        Err(DbError::Driver(error))
            if matches!(*error.kind, ErrorKind::Command(_)) && error.labels().is_empty() =>
        {
            db.bulk_write.pause();
            return Err(DbError::StartOver);
        }
        reply => reply?,
    };

    let errors = reply.get_document("cursor")?.get_array("firstBatch")?;
    if let Ok(error) = errors.get_document(0) {
        let collection = targets.get(count(error, "idx")?).unwrap_or(&"");
        return Err(classify(collection, error));
    }
    Ok(count(&reply, "nInserted")? + count(&reply, "nUpserted")? + count(&reply, "nMatched")?)
}

fn with_mode(mut statement: RawDocumentBuf, mode: UpdateMode) -> RawDocumentBuf {
    match mode {
        UpdateMode::One => {}
        UpdateMode::Upsert | UpdateMode::UpsertById => statement.append(cstr!("upsert"), true),
        UpdateMode::ManyById => statement.append(cstr!("multi"), true),
    }
    if matches!(mode, UpdateMode::UpsertById | UpdateMode::ManyById) {
        statement.append(cstr!("hint"), "_id_");
    }
    statement
}

fn count(reply: &RawDocument, field: &str) -> Result<usize, DbError> {
    Ok(usize::try_from(reply.get_i32(field)?).unwrap_or_default())
}

fn classify(collection: &str, error: &RawDocument) -> DbError {
    match error.get_i32("code").unwrap_or_default() {
        DUPLICATE_KEY => classify_duplicate(collection, error),
        DOCUMENT_VALIDATION_FAILURE => rejection(error),
        IMMUTABLE_FIELD => DbError::Changed,
        code if TOO_LARGE.contains(&code) => DbError::TooLarge,
        code if WORTH_RETRYING.contains(&code) => DbError::Changed,
        _ => DbError::WriteFailed(message(error)),
    }
}

/// What a duplicate key means depends on the index that refused it.
fn classify_duplicate(collection: &str, error: &RawDocument) -> DbError {
    if collection == AUDIT {
        return DbError::DuplicateKey;
    }

    let first_key = error
        .get_document("keyPattern")
        .ok()
        .and_then(|keys| keys.iter().next()?.ok());
    match first_key.map_or("", |(name, _)| name.as_str()) {
        // Another escrow has just listed this hash. Deciding again tells whether that is reuse.
        field if HASH_PATHS.contains(&field) => DbError::Changed,
        "contractId" => DbError::DuplicateContract,
        // Someone else has just created this document, funded this delivery, given out this number
        // or stored this event.
        "_id" | "delivery" | "number" | "events.id" => DbError::AlreadyExists,
        _ => rejection(error),
    }
}

fn rejection(error: &RawDocument) -> DbError {
    let document = error
        .get_document("errInfo")
        .and_then(|info| info.get_object_id("failingDocumentId"));
    DbError::Rejected {
        cause: message(error),
        document: document.ok().map(Id),
    }
}

fn message(error: &RawDocument) -> String {
    error.get_str("errmsg").unwrap_or_default().to_owned()
}
