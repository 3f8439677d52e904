//! Reads what a list of commands needs, and decides each from it.
//!
//! Escrows and deliveries are read inside the transaction, whose snapshot makes a later write to
//! them conflict. Other escrows' hashes are only read, which no snapshot guards, so they are
//! fetched alongside and as fresh as the primary has them.

use std::collections::HashMap;

use bson::{RawDocument, doc};
use mongodb::ClientSession;

use super::{
    lookup::rank_for_delivery,
    records::{Records, latest},
};
use crate::{
    domain::{
        Actor, ChainEvent, Command, Decision, Escrow, Facts, Id, Refusal, Stamp, Timestamp, TxHash,
        decide,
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

/// This finds the hashes that the backend stored. Those that we stored are also held by a unique
/// key.
async fn holders(db: &Database, hashes: &[&TxHash]) -> Result<Holders, DbError> {
    let mut spellings: Vec<String> = hashes.iter().flat_map(|hash| hash.spellings()).collect();
    // MongoDB would otherwise sort the list again for each path, and more slowly.
    spellings.sort_unstable();
    let filter = layout::listing_any(&spellings);
    let projection = HASH_PATHS
        .into_iter()
        .map(|path| (path.to_owned(), 1.into()))
        .collect();

    let mut holders = Holders::new();
    db.for_each(None, ESCROWS, filter, latest(projection), |document| {
        let holder = id_of(document);
        for key in layout::hashes(document).map(TxHash::key_of) {
            if !hashes.iter().any(|hash| hash.key() == key) {
                continue;
            }
            let known = holders.entry(key).or_default();
            if known.len() < 2 && !known.contains(&holder) {
                known.push(holder);
            }
        }
    })
    .await?;
    Ok(holders)
}

/// The escrows from which a correction took one of these proved payments.
async fn undoers(db: &Database, commands: &[&Command]) -> Result<Vec<Escrow>, DbError> {
    let payments = commands.iter().filter_map(|command| command.proof());
    let mut spellings: Vec<String> = payments
        .flat_map(ChainEvent::hashes)
        .flat_map(TxHash::spellings)
        .collect();
    if spellings.is_empty() {
        return Ok(Vec::new());
    }

    spellings.sort_unstable();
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

        batch.wallets = users::wallets_of(db, batch.drivers_to_pay(commands)).await?;
        Ok(batch)
    }

    /// The drivers of the deliveries whose escrows these commands pay out.
    fn drivers_to_pay(&self, commands: &[&Command]) -> Vec<String> {
        commands
            .iter()
            .filter(|command| command.proof().and_then(ChainEvent::payout).is_some())
            .filter_map(|command| self.stored(command)?.delivery)
            .filter_map(|id| self.records.deliveries.get(&id))
            .flat_map(|delivery| delivery.people.drivers.iter().cloned())
            .collect()
    }

    /// Runs the domain's rules on the command and its facts.
    pub fn decide(&self, command: &Command) -> Result<Decision, Refusal> {
        decide(command, &self.facts(command)?, Stamp::now())
    }

    pub fn facts(&self, command: &Command) -> Result<Facts, Refusal> {
        if let Some(other) = self.escrow_of_named_delivery(command)
            && other != command.escrow_id
        {
            return Err(Refusal::DeliveryHasEscrow(other));
        }

        let stored = self.stored(command);
        let delivery_id = command.named_delivery().or_else(|| stored?.delivery);
        let delivery = delivery_id.and_then(|id| self.records.deliveries.get(&id));

        Ok(Facts {
            escrow: stored.map(|stored| stored.escrow.clone()).transpose(),
            delivery: delivery.cloned(),
            driver_wallets: delivery
                .into_iter()
                .flat_map(|delivery| &delivery.people.drivers)
                .filter_map(|driver| self.wallets.get(driver).cloned())
                .collect(),
            has_open_dispute: delivery_id.is_some_and(|id| self.records.disputed.contains(&id)),
            hash_used_elsewhere: self.is_hash_used_elsewhere(command),
            undone_at: self.undone_at(command),
        })
    }

    fn is_hash_used_elsewhere(&self, command: &Command) -> bool {
        command
            .hashes()
            .filter_map(|hash| self.hash_holders.get(hash.key()))
            .flatten()
            .any(|holder| *holder != Some(command.escrow_id))
    }

    /// When a correction last took the command's proved payment off an escrow.
    fn undone_at(&self, command: &Command) -> Option<Timestamp> {
        let payment = command.proof()?;
        self.undoers
            .iter()
            .filter_map(|escrow| escrow.payment_undone_at(payment))
            .max()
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

    /// A caller's funding names only a delivery, for which the backend may have made an escrow
    /// already.
    fn escrow_of_named_delivery(&self, command: &Command) -> Option<Id> {
        if !matches!(command.actor, Actor::Caller(_)) {
            return None;
        }
        let delivery = command.named_delivery()?;

        self.records
            .escrows
            .iter()
            .filter(|(_, stored)| stored.delivery == Some(delivery))
            .max_by_key(|(id, stored)| rank_for_delivery(**id, &stored.escrow))
            .map(|(id, _)| *id)
    }
}
