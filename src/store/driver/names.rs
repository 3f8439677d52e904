//! The collections, and the paths that the driver must recognise in an error.

pub const ESCROWS: &str = "escrows";
pub const DELIVERIES: &str = "deliveries";
pub const DISPUTES: &str = "disputes";
pub const USERS: &str = "users";
pub const AUDIT: &str = "escrow_audit";
pub const DISCREPANCIES: &str = "escrow_discrepancies";
pub const NUMBERS: &str = "escrow_numbers";
pub const WAITING: &str = "escrow_waiting_fundings";
pub const PERIODS: &str = "escrow_periods";
pub const ROWS: &str = "escrow_period_rows";
pub const DRAFTS: &str = "escrow_drafts";
pub const EVENTS: &str = "escrow_events";
pub const WEBHOOK_RETRIES: &str = "escrow_webhook_retries";
/// A few small documents that instances share.
pub const STATE: &str = "escrow_state";

/// Every place where an escrow may store a hash.
pub const HASH_PATHS: [&str; 4] =
    ["transactions.hash", "lockTransactionHash", "releaseTransactionHash", "refundTransactionHash"];
