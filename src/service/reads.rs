//! Reading one escrow.

use tokio::time::Instant;

use super::{Error, cached::CachedEscrows};
use crate::{
    domain::{Caller, Escrow, EscrowFilter, EscrowRef, Id, Parties, Refusal},
    store::{Found, Store},
};

pub struct Reads {
    pub store: Store,
    pub cached: CachedEscrows,
}

impl Reads {
    pub async fn escrow(&self, caller: &Caller, name: EscrowRef, deadline: Instant) -> Result<Escrow, Error> {
        let generation = match self.cached.get(&name).await {
            Ok(escrow) => {
                return self.check_may_read(caller, escrow.delivery, deadline).await.map(|()| escrow);
            }
            Err(generation) => generation,
        };
        let found = self.find_one(name.clone(), caller, deadline).await?;
        self.check_may_read(caller, found.delivery, deadline).await?;
        let escrow = found.escrow?;
        if let Some(generation) = generation.filter(|_| found.is_durable) {
            self.cached.fill(&name, &escrow, &generation).await;
        }
        Ok(escrow)
    }

    pub async fn find_one(
        &self,
        name: EscrowRef,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Found, Error> {
        let mut matches = self.store.escrows.find(name.clone(), deadline).await?;
        if let (EscrowRef::Contract(contract), 2..) = (name, matches.len()) {
            if !caller.sees_every_escrow() {
                let parties = Parties { caller: Some(caller.user_id.clone()), ..Parties::default() };
                let filter = EscrowFilter { contract_id: Some(contract), parties, ..EscrowFilter::default() };
                let own = self.store.escrows.list(filter, None, 1, deadline).await?;
                if own.escrows.is_empty() && own.unreadable.is_empty() {
                    caller.may_read(None)?;
                }
            }
            return Err(Refusal::AmbiguousContract.into());
        }
        Ok(matches.pop().ok_or(Refusal::EscrowNotFound)?)
    }

    /// Always against the delivery as it is now: its people can change after settlement.
    pub async fn check_may_read(
        &self,
        caller: &Caller,
        delivery: Option<Id>,
        deadline: Instant,
    ) -> Result<(), Error> {
        if caller.sees_every_escrow() {
            return Ok(());
        }
        Ok(caller.may_read(
            self.store.escrows.deliveries(Vec::from_iter(delivery), deadline).await?.values().next(),
        )?)
    }
}
