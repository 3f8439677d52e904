//! From one name of an escrow to all under which attempts on it are on record.

use tokio::time::Instant;

use super::Admin;
use crate::{
    domain::{EscrowFilter, EscrowNames, EscrowRef, Id, Refusal},
    service::error::Error,
    store::Found,
};

impl Admin {
    pub(super) async fn all_names(
        &self,
        name: EscrowRef,
        deadline: Instant,
    ) -> Result<EscrowNames, Error> {
        // Attempts on an id that names no escrow are on record too.
        let mut names = EscrowNames {
            ids: Vec::from_iter(name.likely_id()),
            contracts: Vec::new(),
        };
        let Some(found) = self.find_named(name, deadline).await? else {
            return Ok(names);
        };

        names.ids.push(found.id);
        names
            .ids
            .extend(found.delivery.map(Id::escrow_for_delivery));

        let Ok(escrow) = found.escrow else {
            return Ok(names);
        };
        let contracts = [escrow.contract_id, escrow.former_contract_id];
        for contract in contracts.into_iter().flatten() {
            // A contract that holds several escrows is the name of none of them.
            if self.holders_of(&contract, deadline).await? == [found.id] {
                names.contracts.push(contract);
            }
        }
        Ok(names)
    }

    /// A contract id, which may be a former one, must name exactly one escrow.
    async fn find_named(&self, name: EscrowRef, deadline: Instant) -> Result<Option<Found>, Error> {
        let escrows = &self.store.escrows;
        let mut matches = escrows.find(name.clone(), deadline).await?;
        let EscrowRef::Contract(contract) = name else {
            return Ok(matches.pop());
        };

        if matches.is_empty() {
            for id in self.holders_of(&contract, deadline).await? {
                matches.extend(escrows.find(EscrowRef::Id(id), deadline).await?);
            }
        }
        match matches.len() {
            0 => Err(Refusal::EscrowNotFound.into()),
            1 => Ok(matches.pop()),
            _ => Err(Refusal::AmbiguousContract.into()),
        }
    }

    /// Up to two escrows that have this contract id, or had it.
    async fn holders_of(&self, contract: &str, deadline: Instant) -> Result<Vec<Id>, Error> {
        let filter = EscrowFilter {
            contract_id: Some(contract.to_owned()),
            ..EscrowFilter::default()
        };
        let page = self.store.escrows.list(filter, None, 2, deadline).await?;
        Ok(page.escrows.iter().map(|escrow| escrow.id).collect())
    }
}
