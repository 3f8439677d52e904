//! The operations on an escrow. Each has a file with its rules, and `decide` applies them.

mod action;
mod annotate;
mod decide;
mod fund;
mod plan;
mod refund;
mod refusal;
mod release;
mod request;
mod resolve;
mod rules;

use std::sync::Arc;

pub use self::{
    action::Action,
    annotate::Annotate,
    decide::{Screened, decide, screen},
    fund::Fund,
    plan::{Decision, Event, Facts, Plan},
    refund::Refund,
    refusal::{Refusal, Unreadable},
    release::Release,
    request::{Actor, Command, Policy, Request},
    resolve::Resolve,
    rules::{Case, Planner, Rules},
};

#[derive(Clone, Debug)]
pub enum Operation {
    Fund(Box<Fund>),
    Release(Release),
    Refund(Refund),
    Resolve(Resolve),
    Annotate(Annotate),
    /// A feature's own operation, such as a correction.
    Custom(Arc<dyn Planner>),
}

impl Operation {
    pub fn action(&self) -> Action {
        match self {
            Self::Fund(_) => Action::Fund,
            Self::Release(_) => Action::Release,
            Self::Refund(_) => Action::Refund,
            Self::Resolve(_) => Action::Resolve,
            Self::Annotate(_) => Action::Annotate,
            Self::Custom(planner) => planner.action(),
        }
    }
}
