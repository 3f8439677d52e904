//! Locks, commits and stored documents, on Redis and MongoDB.

mod cache;
mod crashes;
mod group_commit;
mod large_records;
mod locks;
mod orphaned_transactions;
mod standalone;
mod stored_data;

mod unsteady;
