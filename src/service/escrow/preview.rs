//! A dry run: what a request would store. It takes no lock and leaves no audit entry.

use std::slice;

use tokio::time::Instant;

use super::EscrowService;
use crate::{
    domain::{Action, Command, Decision, Refusal, Request},
    service::{
        call::Call,
        error::Error,
        verifier::{ContractCall, Verified},
    },
    store::Applied,
};

pub struct Preview {
    pub applied: Applied,
    /// What a wallet must sign to make it so, if payments are proved on chain.
    pub call: Option<ContractCall>,
}

impl EscrowService {
    pub async fn preview(
        &self,
        call: &Call,
        action: Action,
        request: Result<Request, Error>,
    ) -> Result<Preview, Error> {
        let caller = self.access.admit(call).await?;
        let mut command = self.command(call, caller.clone(), action, request).await?;

        let mut result = self.verify_and_decide(&command, call.deadline).await;
        if let Err(Error::Refused(Refusal::DeliveryHasEscrow(other))) = result {
            command.escrow_id = other;
            result = self.verify_and_decide(&command, call.deadline).await;
        }

        let mut applied = result?;
        self.reads
            .explain_corrections(&caller, slice::from_mut(&mut applied.escrow), call.deadline)
            .await?;

        let call = match &self.verifier {
            Some(verifier) if command.evidence.is_none() => {
                verifier
                    .call_to_sign(&command, &applied.escrow, call.deadline)
                    .await?
            }
            _ => None,
        };
        Ok(Preview { applied, call })
    }

    async fn verify_and_decide(
        &self,
        command: &Command,
        deadline: Instant,
    ) -> Result<Applied, Error> {
        let command = match &self.verifier {
            None => command.clone(),
            Some(verifier) => match self.verify(verifier, command, deadline).await? {
                Verified::Proceed { command, .. } => *command,
                Verified::Replay(escrow) => return Ok(Applied::replay(*escrow)),
            },
        };

        match self.decide_without_lock(&command, deadline).await? {
            Decision::Apply(plan) => Ok(Applied::change(*plan)),
            Decision::Replay(escrow) => Ok(Applied::replay(*escrow)),
        }
    }
}
