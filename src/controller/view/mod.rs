//! The API's types. They are public promises, so they are kept apart from what is stored or cached.

mod audit;
mod call;
mod correction;
mod escrow;
mod lock;
mod schemas;

pub use self::{
    audit::AuditEntry,
    call::ContractCall,
    escrow::Escrow,
    lock::{HeldLock, HeldLocks},
};
