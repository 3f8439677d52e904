//! The API's types. They are public promises, so they are kept apart from what is stored or cached.

mod audit;
mod correction;
pub mod csv;
mod discrepancy;
mod escrow;
mod event;
mod figures;
mod lock;
mod schemas;

pub use self::{
    audit::AuditEntry,
    discrepancy::Discrepancy,
    escrow::Escrow,
    event::{Event, render_event},
    figures::AssetFigures,
    lock::{HeldLock, HeldLocks},
};
