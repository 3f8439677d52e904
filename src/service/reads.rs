//! Reading one escrow.

use tokio::time::Instant;

use super::Error;
use crate::{
    cache::Cache,
    domain::{Caller, Escrow, EscrowRef, Id, Refusal},
    store::{Found, Store},
};

pub struct Reads {
    pub(super) store: Store,
    pub(super) cache: Cache,
}

impl Reads {
    pub async fn escrow(&self, caller: &Caller, name: EscrowRef, deadline: Instant) -> Result<Escrow, Error> {
        if let Some(escrow) = self.cache.get(&name).await {
            self.check_may_read(caller, escrow.delivery, deadline).await?;
            return Ok(escrow);
        }
        let found = self.find_one(name.clone(), caller, deadline).await?;
        self.check_may_read(caller, found.delivery, deadline).await?;
        let escrow = found.escrow?;
        if found.is_durable {
            self.cache.fill(&name, &escrow).await;
        }
        Ok(escrow)
    }

    pub(super) async fn find_one(
        &self,
        name: EscrowRef,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Found, Error> {
        let mut matches = self.store.find(name, deadline).await?;
        if matches.len() > 1 {
            let deliveries: Vec<Id> = matches.iter().filter_map(|found| found.delivery).collect();
            self.check_may_read(caller, deliveries, deadline).await?;
            return Err(Refusal::AmbiguousContract.into());
        }
        Ok(matches.pop().ok_or(Refusal::EscrowNotFound)?)
    }

    /// Always against the deliveries as they are now: their people can change after settlement.
    async fn check_may_read(
        &self,
        caller: &Caller,
        deliveries: impl IntoIterator<Item = Id>,
        deadline: Instant,
    ) -> Result<(), Error> {
        if caller.is_staff() {
            return Ok(());
        }
        let deliveries = self.store.deliveries(deliveries.into_iter().collect(), deadline).await?;
        Ok(caller.may_read(deliveries.iter().find(|delivery| caller.may_read(Some(delivery)).is_ok()))?)
    }
}
