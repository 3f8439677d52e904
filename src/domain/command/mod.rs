//! The operations on an escrow. Each has one file, which implements [`Rules`] for it.

mod annotate;
mod caller;
mod code;
mod correct;
mod decide;
mod dispute;
mod fund;
mod link;
mod plan;
mod refund;
mod refusal;
mod release;
mod request;
mod resolve;
mod rules;

use strum::{EnumDiscriminants, EnumIter, IntoStaticStr};

use self::rules::{Case, Profile, Rules};
pub use self::{
    annotate::Annotate,
    caller::*,
    code::*,
    correct::{Correct, OnChain},
    decide::*,
    dispute::Dispute,
    fund::Fund,
    link::Link,
    plan::*,
    refund::Refund,
    refusal::*,
    release::Release,
    request::*,
    resolve::Resolve,
};

/// [`Action`] is an operation's name alone, as audit entries and metrics spell it.
#[derive(Clone, Debug, EnumDiscriminants)]
#[strum_discriminants(name(Action), derive(EnumIter, IntoStaticStr), strum(serialize_all = "lowercase"))]
pub enum Operation {
    Fund(Box<Fund>),
    Release(Release),
    Refund(Refund),
    Resolve(Resolve),
    Annotate(Annotate),
    Dispute(Dispute),
    Link(Link),
    Correct(Box<Correct>),
}

impl Operation {
    pub(in crate::domain) fn rules(&self) -> &dyn Rules {
        match self {
            Self::Fund(it) => &**it,
            Self::Release(it) => it,
            Self::Refund(it) => it,
            Self::Resolve(it) => it,
            Self::Annotate(it) => it,
            Self::Dispute(it) => it,
            Self::Link(it) => it,
            Self::Correct(it) => &**it,
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn profile(self) -> Profile {
        match self {
            Self::Fund => fund::PROFILE,
            Self::Release => release::PROFILE,
            Self::Refund => refund::PROFILE,
            Self::Resolve => resolve::PROFILE,
            Self::Annotate => annotate::PROFILE,
            Self::Dispute => dispute::PROFILE,
            Self::Link => link::PROFILE,
            Self::Correct => correct::PROFILE,
        }
    }
}
