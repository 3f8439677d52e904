//! The contract calls that a wallet is given to sign.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::Prover;
use crate::{
    domain::{Action, Command, ErrorCode, Escrow, Refusal},
    features::chain::{
        service::payees::wrong_payees,
        stellar::{Status, StoredRecord},
    },
    service::{ContractCall, Error},
};

impl Prover {
    /// The escrow's latest prepared call.
    pub async fn funding_call(
        &self,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Option<ContractCall>, Error> {
        let Some((contract, call)) = escrow
            .contract_id
            .as_ref()
            .zip(escrow.prepared_calls.last())
        else {
            return Ok(None);
        };

        let arguments = [
            ("sender", Some(call.payer.clone())),
            ("recipient", Some(call.recipient.clone())),
            ("driver", Some(call.payee.clone())),
            ("delivery_id", Some(call.on_chain_id.to_string())),
            ("token", Some(call.token.clone())),
            ("amount", Some(call.amount.in_chain_units().to_string())),
            // Later versions of the contract want this argument, and the SDK leaves it out for earlier ones.
            ("fleet_id", None),
        ];
        Ok(Some(ContractCall {
            contract_id: contract.clone(),
            network_passphrase: self.chain.known_passphrase(deadline).await?,
            function: "create_escrow",
            arguments: BTreeMap::from(arguments),
        }))
    }

    /// The call that releases or refunds the escrow. There is none if its record on chain is unknown.
    pub(super) async fn settling_call(
        &self,
        command: &Command,
        escrow: &Escrow,
        deadline: Instant,
    ) -> Result<Option<ContractCall>, Error> {
        let action = command.action();
        let name = escrow
            .name_on_chain()
            .filter(|(contract, _)| self.chain.config.lists(contract));
        let (Action::Release | Action::Refund, Some((contract, number))) = (action, name) else {
            return Ok(None);
        };
        let Some(record) = self.chain.stored(contract, number, deadline).await? else {
            return Ok(None);
        };

        let (function, caller) = match (action, record.status()) {
            (Action::Release, Status::Locked) => ("release_escrow", record.recipient()),
            (Action::Release, Status::Holdback) => ("release_holdback_escrow", record.recipient()),
            (Action::Refund, Status::Locked | Status::Holdback | Status::Paused) => {
                ("refund_escrow", Some(record.payer()))
            }
            // The books are behind the contract.
            (_, Status::Released) => return Err(Refusal::AlreadyReleased.into()),
            (_, status) => {
                let done = action.past_tense();
                let message =
                    format!("Escrow cannot be {done}: the contract stores it as {status}");
                return Err(Refusal::other(ErrorCode::InvalidState, message).into());
            }
        };
        if action == Action::Release {
            self.check_payee(escrow, record, deadline).await?;
        }

        let arguments = [
            ("caller", caller),
            ("delivery_id", Some(number.to_string())),
        ];
        Ok(Some(ContractCall {
            contract_id: contract.to_owned(),
            network_passphrase: self.chain.known_passphrase(deadline).await?,
            function,
            arguments: BTreeMap::from(arguments),
        }))
    }

    async fn check_payee(
        &self,
        escrow: &Escrow,
        record: StoredRecord,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut wrong =
            wrong_payees(&self.store, &self.chain, &[(escrow, &record)], deadline).await?;
        match wrong.pop() {
            Some(discrepancy) => {
                Err(Refusal::other(ErrorCode::WrongPayee, discrepancy.detail).into())
            }
            None => Ok(()),
        }
    }
}
