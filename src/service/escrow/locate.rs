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
            EscrowRef::Contract(ref contract) => {
                match (
                    self.reads.find_one(target.clone(), caller, deadline).await,
                    evidence,
                ) {
                    (
                        Err(
                            unclear @ Error::Refused(
                                Refusal::AmbiguousContract | Refusal::EscrowNotFound,
                            ),
                        ),
                        Some(evidence),
                    ) => match self.settled_by(&evidence.hash, contract, deadline).await? {
                        Some(found)
                            if self
                                .reads
                                .check_may_read(caller, found.delivery, deadline)
                                .await
                                .is_ok() =>
                        {
                            Ok(found.id)
                        }
                        _ => Err(unclear),
                    },
                    (found, _) => Ok(found?.id),
                }
            }
            // A guess, which saves a round trip. The store says so if the delivery has another escrow.
            EscrowRef::Delivery(delivery) => Ok(Id::escrow_for_delivery(delivery)),
        }
    }

    /// A request that named a contract can be repeated after that contract has gained more escrows, or proof has replaced the name.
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
            |escrow: &Escrow| escrow.goes_by(contract) && escrow.is_settled_by(hash);
        let mut settled = listing
            .into_iter()
            .filter(|found| found.escrow.as_ref().is_ok_and(is_settled_by));
        Ok(settled.next().filter(|_| settled.next().is_none()))
    }
}
