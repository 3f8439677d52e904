//! Reads a transaction into what it did to one contract's escrows.
//!
//! A change to a stored record is the fact. The real token's transfers must bear it out, and each
//! transfer serves one escrow. The contract's events only tell apart payouts that look alike.

use std::{collections::BTreeMap, ops::Range};

use stellar_xdr::{
    ContractEventBody, ContractEventV0, LedgerEntryChange, LedgerEntryData, ScAddress,
};

use super::{
    announcement,
    record::{self, Record, Status},
    shares,
    token::{Network, Transfer},
    xdr::{self, Meta},
};
use crate::domain::{Amount, Deposit, Effect, Payout, Settlement};

const IMITATION: &str = "no real Stellar asset bears it out: the escrow's token is not the real contract of any, or moved nothing";

/// One escrow's record. `after` is None if it lacks an escrow's fields.
struct Change {
    is_new: bool,
    before: Option<Status>,
    after: Option<Record>,
}

/// A transfer out of the contract, with the first event that the contract emitted after it.
struct Outgoing<'a> {
    transfer: &'a Transfer,
    next_event: Option<usize>,
    is_used: bool,
}

struct Reading<'a> {
    transfers: &'a [Transfer],
    incoming: Vec<&'a Transfer>,
    outgoing: Vec<Outgoing<'a>>,
    events: Vec<&'a ContractEventV0>,
}

/// Returns what happened to each escrow, with its number. One escrow's effects are in order.
pub fn effects(meta: &Meta, contract: &ScAddress, network: &Network) -> Vec<(u64, Effect)> {
    let (mut transfers, mut events_before, mut events) = (Vec::new(), Vec::new(), Vec::new());
    for event in &meta.events {
        let ContractEventBody::V0(body) = &event.body;
        if matches!(contract, ScAddress::Contract(id) if event.contract_id.as_ref() == Some(id)) {
            events.push(body);
        } else if let Some(transfer) = network.transfer(event).filter(|it| it.units > 0) {
            transfers.push(transfer);
            events_before.push(events.len());
        }
    }
    let outgoing = transfers
        .iter()
        .zip(events_before)
        .filter(|(it, _)| it.from == *contract);
    let outgoing = outgoing.map(|(transfer, next)| {
        let next_event = (next < events.len()).then_some(next);
        Outgoing {
            transfer,
            next_event,
            is_used: false,
        }
    });
    let incoming = transfers.iter().filter(|it| it.to == *contract).collect();
    let mut reading = Reading {
        transfers: &transfers,
        incoming,
        outgoing: outgoing.collect(),
        events,
    };

    let changes = changes(meta, contract);
    let mut effects: Vec<(u64, Effect)> = Vec::new();
    for (number, change) in &changes {
        let its_effects = reading.effects_of(*number, change, &changes);
        effects.extend(its_effects.into_iter().map(|effect| (*number, effect)));
    }
    for event in reading.events {
        if announcement::name(event).is_some_and(|it| announcement::MONEY_EVENTS.contains(&it))
            && let Some(number) = announcement::number(event).filter(|it| !changes.contains_key(it))
        {
            let why = "its event says that money moved, but no record of it changed";
            effects.push((number, Effect::Unknown(why.to_owned())));
        }
    }
    effects
}

fn changes(meta: &Meta, contract: &ScAddress) -> BTreeMap<u64, Change> {
    let (mut changes, mut earlier) = (BTreeMap::new(), BTreeMap::new());
    for change in &meta.changes {
        let (LedgerEntryChange::Created(entry)
        | LedgerEntryChange::Updated(entry)
        | LedgerEntryChange::State(entry)
        | LedgerEntryChange::Restored(entry)) = change
        else {
            continue;
        };
        let LedgerEntryData::ContractData(data) = &entry.data else {
            continue;
        };
        let [name, number] = xdr::tuple(&data.key) else {
            continue;
        };
        let Some(number) = xdr::number(number).filter(|_| data.contract == *contract) else {
            continue;
        };
        let after = Record::decode(&data.val);
        if after.is_none() && xdr::symbol(name) != Some(record::KEY_NAME) {
            continue;
        }
        // An archived entry that the transaction brought back is listed as restored, in place of its state.
        if let LedgerEntryChange::State(_) | LedgerEntryChange::Restored(_) = change {
            earlier.insert(number, after.map(|record| record.status));
        } else {
            let is_new = matches!(change, LedgerEntryChange::Created(_));
            changes.insert(
                number,
                Change {
                    is_new,
                    before: earlier.remove(&number).flatten(),
                    after,
                },
            );
        }
    }
    changes
}

impl Reading<'_> {
    fn effects_of(
        &mut self,
        number: u64,
        change: &Change,
        all: &BTreeMap<u64, Change>,
    ) -> Vec<Effect> {
        let Some(record) = &change.after else {
            return vec![Effect::Unknown(
                "its stored record lacks an escrow's fields".to_owned(),
            )];
        };
        let funding = change.is_new.then(|| Effect::Funded(self.deposit(record)));
        let news = match &record.status {
            status if change.before.as_ref() == Some(status) => None,
            Status::Locked | Status::Holdback => None,
            Status::Paused => Some(Effect::Disputed),
            Status::Unknown(name) => Some(Effect::Unknown(format!(
                "its state {name} is not one that this service knows"
            ))),
            Status::Released | Status::Refunded | Status::Split => {
                let is_settled = |other: u64| {
                    all.get(&other)
                        .and_then(|it| it.after.as_ref())
                        .is_some_and(|it| it.status.is_settled())
                };
                Some(Effect::Settled(self.payout(
                    number,
                    record,
                    change.before.as_ref(),
                    is_settled,
                )))
            }
        };
        funding.into_iter().chain(news).collect()
    }

    fn deposit(&mut self, record: &Record) -> Result<Deposit, String> {
        let of_its_token = |transfer: &&Transfer| transfer.token == record.token;
        let is_it = |it: &&Transfer| {
            of_its_token(it) && it.from == record.sender && it.units == record.units
        };
        match self.incoming.iter().position(is_it) {
            Some(position) => Ok(Deposit {
                amount: Amount::from_chain_units(record.units),
                asset: self.incoming.remove(position).asset.clone(),
                payer: record.sender.to_string(),
            }),
            None if self.transfers.iter().any(|it| of_its_token(&it)) => {
                Err("no transfer has the payer and amount that the contract stored".to_owned())
            }
            None => Err(IMITATION.to_owned()),
        }
    }

    /// The transfers from `start` on that add up to exactly `units`, if any do.
    fn run_of(&self, units: i128, start: usize) -> Option<Range<usize>> {
        let mut total: i128 = 0;
        let last = self.outgoing.get(start..)?.iter().position(|it| {
            total = total.saturating_add(it.transfer.units);
            total >= units
        })?;
        (total == units).then_some(start..start + last + 1)
    }

    fn payout(
        &mut self,
        number: u64,
        record: &Record,
        before: Option<&Status>,
        is_settled: impl Fn(u64) -> bool,
    ) -> Result<Payout, String> {
        let event_after = |run: &[Outgoing<'_>]| self.events.get(run.last()?.next_event?).copied();
        let is_ever_named = self
            .events
            .iter()
            .any(|event| announcement::number(event) == Some(number));
        let mut fitting = Vec::new();
        for range in (0..self.outgoing.len()).filter_map(|start| self.run_of(record.units, start)) {
            let Some(run) = self.outgoing.get(range.clone()) else {
                continue;
            };
            let named = event_after(run).and_then(announcement::number);
            // If any event names this escrow, then transfers before an event that names no escrow are not its
            // payout. They may be a sweep of fees, for example.
            let is_anothers = named.map_or(is_ever_named && event_after(run).is_some(), |it| {
                it != number && is_settled(it)
            });
            let is_one_payout = run
                .iter()
                .all(|it| Some(it.next_event) == run.first().map(|it| it.next_event));
            if is_anothers || !is_one_payout || run.iter().any(|it| it.is_used) {
                continue;
            }
            let transfers: Vec<&Transfer> = run.iter().map(|it| it.transfer).collect();
            let shares = shares::explain(record, &transfers, self.transfers);
            fitting.extend(shares.map(|it| (named == Some(number), range, it)));
        }
        if fitting.iter().any(|(is_named, ..)| *is_named) {
            fitting.retain(|(is_named, ..)| *is_named);
        }
        let amount = Amount::from_chain_units(record.units);
        let (_, range, shares) = match fitting.first() {
            Some(first) if fitting.iter().all(|other| other.2 == first.2) => first.clone(),
            Some(_) => {
                return Err(format!(
                    "its transfers can be read as paying its {amount} out in several ways"
                ));
            }
            None => {
                return Err(format!(
                    "the real token's transfers do not show who got its {amount}"
                ));
            }
        };
        let run = self.outgoing.get_mut(range).unwrap_or_default();
        run.iter_mut().for_each(|outgoing| outgoing.is_used = true);
        let asset = run.first().ok_or(IMITATION)?.transfer.asset.clone();

        let is_announced_as_resolution = |event: &&ContractEventV0| {
            announcement::name(event) == Some(announcement::RESOLUTION_EVENT)
                && announcement::number(event) == Some(number)
        };
        let [payer_amount, payee_amount, fee] =
            [shares.payer, shares.payee, shares.fee].map(Amount::from_chain_units);
        Ok(Payout {
            is_resolution: before == Some(&Status::Paused)
                || record.status == Status::Split
                || self.events.iter().any(is_announced_as_resolution),
            shares: Settlement {
                payer_amount,
                payee_amount,
                fee_amount: Some(fee),
            },
            payee: shares.paid_to.map(|address| address.to_string()),
            driver: Some(record.driver.to_string()),
            asset,
        })
    }
}
