//! Stored data that cannot be used.

/// A stored field that is missing, or of a type that it cannot have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("The stored {record} has an unreadable field: {field}")]
pub struct Unreadable {
    pub record: &'static str,
    pub field: String,
}
