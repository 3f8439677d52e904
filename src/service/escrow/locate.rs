//! From the name that a caller gave an escrow to its id.

use tokio::time::Instant;

use super::EscrowService;
use crate::{
    domain::{Caller, Escrow, EscrowRef, Evidence, Id, Refusal, TxHash},
    service::error::Error,
    store::Found,
};

impl EscrowService {
    /// Every name for an escrow must lead to the same lock.
    pub(super) async fn locate(
        &self,
        target: EscrowRef,
        evidence: Option<&Evidence>,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Id, Error> {
        match target {
            EscrowRef::Id(id) => Ok(id),
            EscrowRef::Contract(contract) => {
                self.locate_by_contract(&contract, evidence, caller, deadline)
                    .await
            }
            // A guess, which saves a round trip. The store says so if the delivery has another
            // escrow.
            EscrowRef::Delivery(delivery) => Ok(Id::escrow_for_delivery(delivery)),
        }
    }

    /// A request may be repeated after its contract has gained more escrows, or after proof has
    /// replaced the contract's id. Its hash then still tells which escrow it settled.
    async fn locate_by_contract(
        &self,
        contract: &str,
        evidence: Option<&Evidence>,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Id, Error> {
        let name = EscrowRef::Contract(contract.to_owned());
        let refusal = match self.reads.find_one(name, caller, deadline).await {
            Ok(found) => return Ok(found.id),
            Err(Error::Refused(
                refusal @ (Refusal::AmbiguousContract | Refusal::EscrowNotFound),
            )) => refusal,
            Err(error) => return Err(error),
        };

        if let Some(evidence) = evidence
            && let Some(found) = self.settled_by(&evidence.hash, contract, deadline).await?
        {
            let allowed = self
                .reads
                .check_may_read(caller, found.delivery, deadline)
                .await;
            if allowed.is_ok() {
                return Ok(found.id);
            }
        }
        Err(refusal.into())
    }

    /// The contract's escrow that this transaction settled, if there is exactly one.
    async fn settled_by(
        &self,
        hash: &TxHash,
        contract: &str,
        deadline: Instant,
    ) -> Result<Option<Found>, Error> {
        let listing = self
            .store
            .escrows
            .find_by_hash(vec![hash], deadline)
            .await?;

        let is_settled_by =
            |escrow: &Escrow| escrow.has_contract_id(contract) && escrow.is_settled_by(hash);
        let mut settled = listing
            .into_iter()
            .filter(|found| found.escrow.as_ref().is_ok_and(is_settled_by));

        let first = settled.next();
        if settled.next().is_some() {
            return Ok(None);
        }
        Ok(first)
    }
}
