//! The routes of this feature: each handler reads a request, calls the service and shapes the reply.

pub mod discrepancies;
pub mod prepare;
pub mod records;
pub mod status;
