//! The collections, and the paths that the driver must recognise in an error.

pub const ESCROWS: &str = "escrows";
pub const DELIVERIES: &str = "deliveries";
pub const DISPUTES: &str = "disputes";
pub const USERS: &str = "users";
pub const AUDIT: &str = "escrow_audit";
pub const DISCREPANCIES: &str = "escrow_discrepancies";
pub const EVENTS: &str = "escrow_events";
/// A few small documents that instances share.
pub const STATE: &str = "escrow_state";

/// Every place where an escrow may store a hash.
pub const HASH_PATHS: [&str; 4] = [
    "transactions.hash",
    "lockTransactionHash",
    "releaseTransactionHash",
    "refundTransactionHash",
];
