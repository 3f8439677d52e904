//! Where a feature checks a command before its lock is taken, as the chain does to prove a payment.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::error::Error;
use crate::{
    domain::{Command, Escrow},
    store::Applied,
};

pub trait Verifier: Send + Sync {
    /// Refuses the command, or completes it with what was found. No lock is held, so this may be
    /// slow.
    fn verify<'a>(
        &'a self,
        command: &'a Command,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<Verified, Error>>;

    /// Is told how a verified command ended. An error here becomes the caller's answer.
    fn follow_up<'a>(
        &'a self,
        written: Written<'a>,
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// For a dry run that names no transaction and that the rules allow: the call that would move the money.
    /// `escrow` is as the command would leave it.
    fn call_to_sign<'a>(
        &'a self,
        _command: &'a Command,
        _escrow: &'a Escrow,
        _deadline: Instant,
    ) -> BoxFuture<'a, Result<Option<ContractCall>, Error>> {
        Box::pin(async { Ok(None) })
    }
}

/// A call to the escrow contract, for a wallet to sign.
pub struct ContractCall {
    pub contract_id: String,
    pub network_passphrase: String,
    pub function: &'static str,
    pub arguments: BTreeMap<&'static str, Option<String>>,
}

pub enum Verified {
    /// The command to apply, and its escrow as the verifier read it.
    Proceed {
        command: Box<Command>,
        before: Option<Box<Escrow>>,
    },
    /// The escrow already shows the command, so nothing had to be verified.
    Replay(Box<Escrow>),
}

pub struct Written<'a> {
    pub command: &'a Command,
    pub before: Option<&'a Escrow>,
    pub result: &'a Result<Applied, Error>,
}

impl<'a> Written<'a> {
    /// The escrow, if the command changed it.
    pub fn after(&self) -> Option<&'a Escrow> {
        match self.result {
            Ok(applied) if !applied.is_replay => Some(&applied.escrow),
            _ => None,
        }
    }
}
