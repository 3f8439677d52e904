//! The routes of the books. Each handler reads a request, calls the service and shapes the reply.

pub mod csv;
pub mod exceptions;
pub mod export;
mod figures;
pub mod periods;
pub mod statements;
pub mod totals;
