//! HTTP in and out: each handler reads a request, calls the service and shapes the reply.

pub mod admin;
pub mod body;
mod case_reader;
mod codes;
pub mod deliveries;
mod error;
pub mod escrow;
mod extract;
pub mod health;
pub mod list;
mod locality;
pub mod openapi;
pub mod query;
mod reply;
pub mod view;

pub use self::{
    case_reader::CaseReader,
    error::{ApiError, not_found, wrong_method},
    extract::{Admin, App, Authenticated, BookReader, OnAuthenticated, RequestContext, Segment},
    reply::Success,
};
