//! Reading escrows: one by its name, or a page of the list.

use std::slice;

use tokio::time::Instant;

use super::{
    admission::{Share, Turns},
    call::Call,
    error::Error,
};
use crate::{
    domain::{
        Caller, Deliveries, Escrow, EscrowFilter, EscrowRef, Id, ListCursor, ListPage, Parties,
        Refusal,
    },
    redis::Cache,
    store::{Found, Store},
};

const OPERATORS_LISTS: Share = Share {
    in_all: 8,
    per_caller: 4,
};
const PUBLIC_LISTS: Share = Share {
    in_all: 8,
    per_caller: 1,
};

pub struct Reads {
    store: Store,
    pub cache: Cache,
    lists: Turns,
}

impl Reads {
    pub fn new(store: Store, cache: Cache) -> Self {
        Self {
            store,
            cache,
            lists: Turns::new(OPERATORS_LISTS, PUBLIC_LISTS),
        }
    }

    /// Drivers and customers see only their own.
    pub async fn list(
        &self,
        call: &Call,
        caller: &Caller,
        mut filter: EscrowFilter,
        cursor: Option<ListCursor>,
        limit: u16,
    ) -> Result<ListPage, Error> {
        if !caller.sees_every_escrow() {
            filter.parties.caller = Some(caller.user_id.clone());
        }

        let _turn = self.lists.take(call).await?;
        let page = self
            .store
            .escrows
            .list(filter, cursor, limit, call.deadline)
            .await?;
        Ok(page)
    }

    /// The deliveries of these escrows, for a caller who sees every escrow.
    pub async fn deliveries_of(
        &self,
        caller: &Caller,
        escrows: &[Escrow],
        deadline: Instant,
    ) -> Result<Option<Deliveries>, Error> {
        if !caller.sees_every_escrow() {
            return Ok(None);
        }

        let ids = escrows
            .iter()
            .filter_map(|escrow| escrow.delivery)
            .collect();
        Ok(Some(self.store.escrows.deliveries(ids, deadline).await?))
    }

    pub async fn escrow(
        &self,
        caller: &Caller,
        name: EscrowRef,
        deadline: Instant,
    ) -> Result<Escrow, Error> {
        if let Some(escrow) = self.cache.get(&name).await {
            self.check_may_read(caller, escrow.delivery, deadline)
                .await?;
            return Ok(escrow);
        }

        let found = self.find_one(name.clone(), caller, deadline).await?;
        self.check_may_read(caller, found.delivery, deadline)
            .await?;

        let mut escrow = found.escrow?;
        if found.is_durable {
            self.cache.fill(&name, &escrow).await;
        }

        self.explain_corrections(caller, slice::from_mut(&mut escrow), deadline)
            .await?;
        Ok(escrow)
    }

    /// Shows who made each correction and why, but only to those who see every escrow.
    pub async fn explain_corrections(
        &self,
        caller: &Caller,
        escrows: &mut [Escrow],
        deadline: Instant,
    ) -> Result<(), Error> {
        if !caller.sees_every_escrow() {
            for escrow in escrows {
                for correction in &mut escrow.corrections {
                    correction.explanation = None;
                }
            }
            return Ok(());
        }

        let corrected: Vec<Id> = escrows
            .iter()
            .filter(|escrow| !escrow.corrections.is_empty())
            .map(|escrow| escrow.id)
            .collect();
        if corrected.is_empty() {
            return Ok(());
        }

        let mut audited = self.store.audit.explanations(corrected, deadline).await?;
        for escrow in escrows {
            for correction in &mut escrow.corrections {
                if let Some(explanation) = audited.remove(&(escrow.id, correction.at)) {
                    correction.explanation = Some(explanation);
                }
            }
        }
        Ok(())
    }

    pub async fn find_one(
        &self,
        name: EscrowRef,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<Found, Error> {
        let mut matches = self.store.escrows.find(name.clone(), deadline).await?;

        if let EscrowRef::Contract(contract) = name
            && matches.len() > 1
        {
            self.check_is_party_to(contract, caller, deadline).await?;
            return Err(Refusal::AmbiguousContract.into());
        }
        Ok(matches.pop().ok_or(Refusal::EscrowNotFound)?)
    }

    /// A caller who has none of a contract's escrows is not told that it holds several.
    async fn check_is_party_to(
        &self,
        contract: String,
        caller: &Caller,
        deadline: Instant,
    ) -> Result<(), Error> {
        if caller.sees_every_escrow() {
            return Ok(());
        }

        let parties = Parties {
            caller: Some(caller.user_id.clone()),
            ..Parties::default()
        };
        let filter = EscrowFilter {
            contract_id: Some(contract),
            parties,
            ..EscrowFilter::default()
        };
        let own = self.store.escrows.list(filter, None, 1, deadline).await?;

        if own.escrows.is_empty() && own.unreadable.is_empty() && own.next.is_none() {
            caller.may_read(None)?;
        }
        Ok(())
    }

    /// Reads the delivery afresh each time, because its people can change after settlement.
    pub async fn check_may_read(
        &self,
        caller: &Caller,
        delivery: Option<Id>,
        deadline: Instant,
    ) -> Result<(), Error> {
        if caller.sees_every_escrow() {
            return Ok(());
        }

        let ids = Vec::from_iter(delivery);
        let deliveries = self.store.escrows.deliveries(ids, deadline).await?;
        Ok(caller.may_read(deliveries.values().next())?)
    }
}

pub struct Page<T, Cursor> {
    pub items: Vec<T>,
    /// None on the last page.
    pub next_cursor: Option<Cursor>,
}

impl<T, Cursor> Page<T, Cursor> {
    /// `items` were read with a limit of one more, which tells whether there is another page.
    pub fn of(mut items: Vec<T>, limit: u16, cursor_of: impl Fn(&T) -> Cursor) -> Self {
        let has_more = items.len() > usize::from(limit);
        items.truncate(limit.into());

        let next_cursor = if has_more {
            items.last().map(cursor_of)
        } else {
            None
        };
        Self { items, next_cursor }
    }
}
