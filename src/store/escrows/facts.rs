//! Reads what a list of commands needs, and decides each from it.
//!
//! Escrows and deliveries are read inside the transaction, whose snapshot makes a later write to
//! them conflict. Other escrows' hashes are only read, which no snapshot guards, so they are fetched
//! alongside and as fresh as the primary has them.

use std::collections::HashMap;

use bson::{RawDocument, doc};
use mongodb::ClientSession;

use super::{
    lookup::rank_for_delivery,
    records::{Records, latest},
};
use crate::{
    domain::{
        Actor, ChainEvent, Command, Decision, Escrow, Facts, Id, Refusal, Stamp, TxHash, decide,
    },
    store::{
        document::{
            escrow::{self, StoredEscrow},
            id_of,
            layout::{self, UNDONE_HASH_PATHS},
        },
        driver::{Database, DbError, ESCROWS, HASH_PATHS},
        users,
    },
};

/// For each hash key, up to two escrows that list it, which is enough to find one that is not ours.
type Holders = HashMap<String, Vec<Option<Id>>>;

/// This finds the hashes that the backend stored. Those that we stored are also held by a unique key.
async fn holders(db: &Database, hashes: &[&TxHash]) -> Result<Holders, DbError> {
    let mut spellings: Vec<String> = hashes.iter().flat_map(|hash| hash.spellings()).collect();
    // MongoDB would otherwise sort the list again for each path, and more slowly.
    spellings.sort_unstable();
    let options = latest(
        HASH_PATHS
            .into_iter()
            .map(|path| (path.to_owned(), 1.into()))
            .collect(),
    );
    let mut holders = Holders::new();
    db.for_each(
        None,
        ESCROWS,
        layout::listing_any(&spellings),
        options,
        |document| {
            let (holder, keys) = (
                id_of(document),
                layout::hashes(document).map(TxHash::key_of),
            );
            for key in keys.filter(|key| hashes.iter().any(|hash| hash.key() == key)) {
                let known = holders.entry(key).or_default();
                known.extend((known.len() < 2 && !known.contains(&holder)).then_some(holder));
            }
        },
    )
    .await?;
    Ok(holders)
}

/// The escrows from which a correction took one of these proved payments.
async fn undoers(db: &Database, commands: &[&Command]) -> Result<Vec<Escrow>, DbError> {
    let payments = commands.iter().filter_map(|command| command.proof());
    let spellings: Vec<String> = payments
        .flat_map(ChainEvent::hashes)
        .flat_map(TxHash::spellings)
        .collect();
    if spellings.is_empty() {
        return Ok(Vec::new());
    }

    let any = UNDONE_HASH_PATHS.map(|path| doc! { path: { "$in": &spellings } });
    let read = |document: &RawDocument| escrow::parse(document).ok();
    db.find_map(ESCROWS, doc! { "$or": any.to_vec() }, latest(doc! {}), read)
        .await
}

/// What was read for a list of commands.
pub struct FactsBatch {
    records: Records,
    hash_holders: Holders,
    undoers: Vec<Escrow>,
    /// The drivers' wallets, by user id.
    wallets: HashMap<String, String>,
}

impl FactsBatch {
    pub async fn read(
        db: &Database,
        session: Option<&mut ClientSession>,
        commands: &[&Command],
    ) -> Result<Self, DbError> {
        let escrows = commands.iter().map(|command| command.escrow_id).collect();
        let deliveries = commands
            .iter()
            .filter_map(|command| command.named_delivery())
            .collect();
        let hashes: Vec<&TxHash> = commands
            .iter()
            .flat_map(|command| command.hashes())
            .collect();
        // `join!`, not `try_join!`, which would drop the driver's other future midway.
        let (records, hash_holders, undoers) = tokio::join!(
            Records::read(db, session, escrows, deliveries),
            holders(db, &hashes),
            undoers(db, commands)
        );
        let mut batch = Self {
            records: records?,
            hash_holders: hash_holders?,
            undoers: undoers?,
            wallets: HashMap::new(),
        };
        let paid = commands
            .iter()
            .filter(|it| it.payout().is_some())
            .filter_map(|it| batch.stored(it)?.delivery);
        let drivers = paid
            .filter_map(|id| batch.records.deliveries.get(&id))
            .flat_map(|it| it.people.drivers.clone());
        batch.wallets = users::wallets_of(db, drivers.collect()).await?;
        Ok(batch)
    }

    pub fn decide(&self, command: &Command) -> Result<Decision, Refusal> {
        decide(command, &self.facts(command)?, Stamp::now())
    }

    pub fn facts(&self, command: &Command) -> Result<Facts, Refusal> {
        if let Some(other) = self
            .escrow_of_named_delivery(command)
            .filter(|id| *id != command.escrow_id)
        {
            return Err(Refusal::DeliveryHasEscrow(other));
        }
        let stored = self.stored(command);
        let delivery = command.named_delivery().or_else(|| stored?.delivery);
        let mut holders = command
            .hashes()
            .filter_map(|hash| self.hash_holders.get(hash.key()))
            .flatten();
        let record = delivery.and_then(|id| self.records.deliveries.get(&id));
        let drivers = record
            .filter(|_| !self.wallets.is_empty())
            .into_iter()
            .flat_map(|it| it.people.drivers.clone());
        Ok(Facts {
            escrow: stored.map(|stored| stored.escrow.clone()).transpose(),
            delivery: record.cloned(),
            driver_wallets: drivers
                .filter_map(|id| self.wallets.get(&id).cloned())
                .collect(),
            has_open_dispute: delivery.is_some_and(|id| self.records.disputed.contains(&id)),
            hash_used_elsewhere: holders.any(|holder| *holder != Some(command.escrow_id)),
            undone_at: command.proof().and_then(|payment| {
                self.undoers
                    .iter()
                    .filter_map(|escrow| escrow.payment_undone_at(payment))
                    .max()
            }),
        })
    }

    pub fn stored(&self, command: &Command) -> Option<&StoredEscrow> {
        self.records.escrows.get(&command.escrow_id)
    }

    pub fn misversioned_deliveries(&self) -> &[Id] {
        &self.records.misversioned
    }

    /// What must still be written before the command's escrow counts as up to date and durable.
    pub fn pending_writes(&self, command: &Command) -> Option<&RawDocument> {
        self.stored(command)?.pending.as_deref()
    }

    /// A caller's funding names only a delivery, for which the backend may have made an escrow already.
    fn escrow_of_named_delivery(&self, command: &Command) -> Option<Id> {
        let delivery = command
            .named_delivery()
            .filter(|_| matches!(command.actor, Actor::Caller(_)))?;
        let candidates = self
            .records
            .escrows
            .iter()
            .filter(|(_, stored)| stored.delivery == Some(delivery));
        candidates
            .max_by_key(|(id, stored)| rank_for_delivery(**id, &stored.escrow))
            .map(|(id, _)| *id)
    }
}
