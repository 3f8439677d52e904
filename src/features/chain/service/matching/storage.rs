//! Searching a contract's storage for the records that no escrow has.
//!
//! Storage cannot be listed, but a delivery contract gives out its numbers from a counter. So the
//! numbers are tried in order, until a whole stretch has no record.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::{search::Search, unread::unread_fundings};
use crate::{
    domain::{Asset, ChainEvent, Escrow},
    features::chain::{
        service::error::WorkError,
        stellar::{MAX_KEYS, StoredRecord, background_deadline},
        store::Obstacle,
    },
    service::step_deadline,
};

const STRETCH: u64 = 1000;
const MAX_STRETCHES: u64 = 2000;

/// A contract's stored records, by their number.
pub type Records = BTreeMap<u64, StoredRecord>;

impl Search<'_> {
    /// The records that no escrow has, whose funding the node has forgotten, and whose money is
    /// still held or has only just left.
    pub(super) async fn free_records(
        &self,
        reported: Option<u64>,
        is_any_held: bool,
    ) -> Result<Records, WorkError> {
        let mut records = match reported {
            Some(number) => self.around(number).await?,
            None if is_any_held => self.all_held().await?,
            None => Records::new(),
        };

        // Read the unread events before the kept ones, so that an event which the follower reads
        // meanwhile shows in at least one.
        let mut newly_funded = BTreeSet::new();
        if is_any_held {
            let unread = unread_fundings(self.store, self.chain, self.contract).await?;
            newly_funded.extend(unread.iter().map(|funding| funding.on_chain_id));
        }
        let mut changed = BTreeSet::new();
        for event in self.kept_events().await? {
            if event.is_funding() {
                newly_funded.insert(event.on_chain_id);
            } else {
                changed.insert(event.on_chain_id);
            }
        }
        records.extend(self.stored(&changed - &newly_funded).await?);
        records.retain(|number, _| !newly_funded.contains(number));

        for escrow in self.numbered(records.keys().copied().collect()).await? {
            if let Some(number) = escrow.on_chain_id {
                records.remove(&number);
            }
        }
        Ok(records)
    }

    /// The records that hold this asset, and that no unsettled escrow or kept funding explains.
    pub async fn unexplained_records(&self, asset: &Asset) -> Result<Records, WorkError> {
        let mut records = self.all_held().await?;
        records.retain(|_, record| record.is_in(asset));

        for escrow in self.numbered(records.keys().copied().collect()).await? {
            if let Some(number) = escrow.on_chain_id
                && escrow.is_held()
            {
                records.remove(&number);
            }
        }
        for funding in self
            .kept_events()
            .await?
            .iter()
            .filter(|event| event.is_funding())
        {
            records.remove(&funding.on_chain_id);
        }

        let mut untied = self.awaiting_number().await?;
        untied.retain(Escrow::is_held);
        for candidate in self.candidates(untied).await? {
            records.retain(|_, record| !candidate.may_have(record));
        }
        Ok(records)
    }

    /// The reported record, and the unsettled ones in the stretch around it.
    async fn around(&self, reported: u64) -> Result<Records, WorkError> {
        let first = reported.saturating_sub(STRETCH / 2);
        let last = reported.saturating_add(STRETCH / 2);

        let mut records = self.stored(first..=last).await?;
        records.retain(|number, record| !record.is_settled() || *number == reported);
        Ok(records)
    }

    async fn all_held(&self) -> Result<Records, WorkError> {
        let mut held = Records::new();

        for stretch in 0..MAX_STRETCHES {
            let first = stretch * STRETCH;
            let stored = self.stored(first..first + STRETCH).await?;
            if stored.is_empty() {
                break;
            }
            held.extend(
                stored
                    .into_iter()
                    .filter(|(_, record)| !record.is_settled()),
            );
        }
        Ok(held)
    }

    /// The records that the contract has under these numbers.
    async fn stored(&self, numbers: impl IntoIterator<Item = u64>) -> Result<Records, WorkError> {
        let names: Vec<(&str, u64)> = numbers
            .into_iter()
            .map(|number| (self.contract, number))
            .collect();

        let mut reads = Vec::new();
        for chunk in names.chunks(MAX_KEYS) {
            reads.push(self.chain.records(chunk, background_deadline()));
        }
        let replies = try_join_all(reads).await?;

        let answers = replies.into_iter().flat_map(|(records, _ledger)| records);
        let mut records = Records::new();
        for ((_, number), answer) in names.iter().zip(answers) {
            if let Some(record) = answer {
                records.insert(*number, record);
            }
        }
        Ok(records)
    }

    /// The escrows that have these numbers.
    pub(super) async fn numbered(&self, numbers: Vec<u64>) -> Result<Vec<Escrow>, WorkError> {
        let mut escrows = Vec::new();
        for chunk in numbers.chunks(STRETCH as usize) {
            let found = self
                .store
                .chain_escrows
                .find_on_chain(self.contract.to_owned(), chunk.to_vec(), step_deadline())
                .await?;
            escrows.extend(found.into_iter().flat_map(|found| found.escrow));
        }
        Ok(escrows)
    }

    /// This contract's events that the follower has read, and that no escrow has taken yet.
    async fn kept_events(&self) -> Result<Vec<ChainEvent>, WorkError> {
        let mut events = Vec::new();
        let mut page = Vec::new();

        loop {
            page = self
                .store
                .inbox
                .page_after(page.last(), step_deadline())
                .await?;
            if page.is_empty() {
                return Ok(events);
            }

            for entry in &page {
                if entry.contract_id == self.contract && entry.obstacle != Obstacle::Contradicted {
                    events.extend(entry.events());
                }
            }
        }
    }
}
