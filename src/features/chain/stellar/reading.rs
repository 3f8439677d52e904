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
    shares::{self, Shares},
    token::{Network, Transfer},
    xdr::{self, Meta},
};
use crate::domain::{Amount, Deposit, Effect, Payout, Settlement};

const IMITATION: &str = "no real Stellar asset bears it out: the escrow's token is not the real \
                         contract of any, or moved nothing";

/// How one escrow's record changed.
struct Change {
    is_new: bool,
    before: Option<Status>,
    /// None if the record lacks an escrow's fields.
    after: Option<Record>,
}

impl Change {
    fn ends_settled(&self) -> bool {
        self.after
            .as_ref()
            .is_some_and(|record| record.status.is_settled())
    }
}

/// Changed records, by escrow number.
type RecordChanges = BTreeMap<u64, Change>;

/// A transfer out of the contract, with the first event that the contract emitted after it.
struct Outgoing<'a> {
    transfer: &'a Transfer,
    next_event: Option<usize>,
    is_used: bool,
}

/// A run of outgoing transfers that could be one escrow's payout.
struct Candidate {
    run: Range<usize>,
    shares: Shares,
    /// Whether the event after the run names the escrow.
    is_named: bool,
}

/// One transaction's real transfers, and the events that the contract itself emitted.
struct Reading<'a> {
    transfers: &'a [Transfer],
    /// The transfers into the contract that no funding has used yet.
    incoming: Vec<&'a Transfer>,
    outgoing: Vec<Outgoing<'a>>,
    events: Vec<&'a ContractEventV0>,
}

/// Returns what happened to each escrow, with its number. One escrow's effects are in order.
pub fn effects(meta: &Meta, contract: &ScAddress, network: &Network) -> Vec<(u64, Effect)> {
    let mut events = Vec::new();
    let mut transfers = Vec::new();
    let mut events_before = Vec::new();
    for event in &meta.events {
        let ContractEventBody::V0(body) = &event.body;
        if matches!(contract, ScAddress::Contract(id) if event.contract_id.as_ref() == Some(id)) {
            events.push(body);
        } else if let Some(transfer) = network.transfer(event)
            && transfer.units > 0
        {
            transfers.push(transfer);
            events_before.push(events.len());
        }
    }
    let mut reading = Reading::new(contract, &transfers, events_before, events);

    let changes = record_changes(meta, contract);
    let mut effects = Vec::new();
    for (&number, change) in &changes {
        for effect in reading.effects_of(number, change, &changes) {
            effects.push((number, effect));
        }
    }

    for event in reading.events {
        if announcement::says_money_moved(event)
            && let Some(number) = announcement::number(event)
            && !changes.contains_key(&number)
        {
            let why = "its event says that money moved, but no record of it changed";
            effects.push((number, Effect::Unknown(why.to_owned())));
        }
    }
    effects
}

fn record_changes(meta: &Meta, contract: &ScAddress) -> RecordChanges {
    let mut changes = BTreeMap::new();
    let mut earlier = BTreeMap::new();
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
        if data.contract != *contract {
            continue;
        }
        let [name, number] = xdr::tuple(&data.key) else {
            continue;
        };
        let Some(number) = xdr::number(number) else {
            continue;
        };

        let after = Record::decode(&data.val);
        if after.is_none() && xdr::symbol(name) != Some(record::KEY_NAME) {
            continue;
        }

        // An archived entry that the transaction brought back is listed as restored, in place of
        // its state.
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

impl<'a> Reading<'a> {
    /// `events_before` says, for each transfer, how many of `events` came before it.
    fn new(
        contract: &ScAddress,
        transfers: &'a [Transfer],
        events_before: Vec<usize>,
        events: Vec<&'a ContractEventV0>,
    ) -> Self {
        let mut incoming = Vec::new();
        let mut outgoing = Vec::new();
        for (transfer, next) in transfers.iter().zip(events_before) {
            if transfer.to == *contract {
                incoming.push(transfer);
            }
            if transfer.from == *contract {
                let next_event = if next < events.len() {
                    Some(next)
                } else {
                    None
                };
                outgoing.push(Outgoing {
                    transfer,
                    next_event,
                    is_used: false,
                });
            }
        }

        Self {
            transfers,
            incoming,
            outgoing,
            events,
        }
    }

    fn effects_of(&mut self, number: u64, change: &Change, changes: &RecordChanges) -> Vec<Effect> {
        let Some(record) = &change.after else {
            let why = "its stored record lacks an escrow's fields";
            return vec![Effect::Unknown(why.to_owned())];
        };

        let mut effects = Vec::new();
        if change.is_new {
            effects.push(Effect::Funded(self.deposit(record)));
        }

        let before = change.before.as_ref();
        if before == Some(&record.status) {
            return effects;
        }
        match &record.status {
            Status::Locked => {}
            Status::Holdback => effects.push(Effect::HeldBack),
            Status::Paused => effects.push(Effect::Disputed),
            Status::Released | Status::Refunded | Status::Split => {
                let payout = self.payout(number, record, before, changes);
                effects.push(Effect::Settled(payout));
            }
            Status::Unknown(name) => {
                let why = format!("its state {name} is not one that this service knows");
                effects.push(Effect::Unknown(why));
            }
        }
        effects
    }

    /// Uses up the incoming transfer that funded this record.
    fn deposit(&mut self, record: &Record) -> Result<Deposit, String> {
        let position = self.incoming.iter().position(|transfer| {
            transfer.token == record.token
                && transfer.from == record.sender
                && transfer.units == record.units
        });
        if let Some(position) = position {
            return Ok(Deposit {
                amount: Amount::from_chain_units(record.units),
                asset: self.incoming.remove(position).asset.clone(),
                payer: record.sender.to_string(),
            });
        }

        let token_moved = self
            .transfers
            .iter()
            .any(|transfer| transfer.token == record.token);
        if token_moved {
            Err("no transfer has the payer and amount that the contract stored".to_owned())
        } else {
            Err(IMITATION.to_owned())
        }
    }

    /// Uses up the outgoing transfers that paid this record out.
    fn payout(
        &mut self,
        number: u64,
        record: &Record,
        before: Option<&Status>,
        changes: &RecordChanges,
    ) -> Result<Payout, String> {
        let candidates = self.candidates(number, record, changes);
        let Candidate { run, shares, .. } = choose(candidates, record)?;

        let run = self.outgoing.get_mut(run).unwrap_or_default();
        for outgoing in run.iter_mut() {
            outgoing.is_used = true;
        }
        let asset = run.first().ok_or(IMITATION)?.transfer.asset.clone();

        let is_resolution = before == Some(&Status::Paused)
            || record.status == Status::Split
            || self
                .events
                .iter()
                .any(|event| announcement::is_resolution_of(event, number));
        Ok(Payout {
            is_resolution,
            shares: Settlement {
                payer_amount: Amount::from_chain_units(shares.payer),
                payee_amount: Amount::from_chain_units(shares.payee),
                fee_amount: Some(Amount::from_chain_units(shares.fee)),
            },
            payee: shares.paid_to.map(|address| address.to_string()),
            driver: Some(record.driver.to_string()),
            is_to_platform: false,
            asset,
        })
    }

    /// Every run of unused transfers that could be this escrow's payout.
    fn candidates(&self, number: u64, record: &Record, changes: &RecordChanges) -> Vec<Candidate> {
        let is_ever_named = self
            .events
            .iter()
            .any(|event| announcement::number(event) == Some(number));

        let mut candidates = Vec::new();
        for start in 0..self.outgoing.len() {
            let Some(run) = self.run_of(record.units, start) else {
                continue;
            };
            if !is_one_payout(run) || run.iter().any(|outgoing| outgoing.is_used) {
                continue;
            }

            let next_event = self.event_after(run);
            let named = next_event.and_then(announcement::number);
            let belongs_elsewhere = match named {
                Some(other) => {
                    other != number && changes.get(&other).is_some_and(Change::ends_settled)
                }
                // If any event names this escrow, then transfers before an event that names no
                // escrow are not its payout. They may be a sweep of fees, for example.
                None => is_ever_named && next_event.is_some(),
            };
            if belongs_elsewhere {
                continue;
            }

            let transfers: Vec<&Transfer> = run.iter().map(|outgoing| outgoing.transfer).collect();
            if let Some(shares) = shares::explain(record, &transfers, self.transfers) {
                candidates.push(Candidate {
                    run: start..start + run.len(),
                    shares,
                    is_named: named == Some(number),
                });
            }
        }
        candidates
    }

    /// The transfers from `start` on that add up to exactly `units`, if any do.
    fn run_of(&self, units: i128, start: usize) -> Option<&[Outgoing<'a>]> {
        let mut total: i128 = 0;
        for (last, outgoing) in self.outgoing.iter().enumerate().skip(start) {
            total = total.saturating_add(outgoing.transfer.units);
            if total == units {
                return self.outgoing.get(start..=last);
            }
            if total > units {
                break;
            }
        }
        None
    }

    fn event_after(&self, run: &[Outgoing<'_>]) -> Option<&'a ContractEventV0> {
        let position = run.last()?.next_event?;
        self.events.get(position).copied()
    }
}

/// The contract emits no event between the transfers of one payout.
fn is_one_payout(run: &[Outgoing<'_>]) -> bool {
    let Some(first) = run.first() else {
        return true;
    };
    run.iter()
        .all(|outgoing| outgoing.next_event == first.next_event)
}

/// Prefers the candidates whose event names the escrow. Those that remain must agree on the shares.
fn choose(mut candidates: Vec<Candidate>, record: &Record) -> Result<Candidate, String> {
    if candidates.iter().any(|candidate| candidate.is_named) {
        candidates.retain(|candidate| candidate.is_named);
    }

    let amount = Amount::from_chain_units(record.units);
    let mut candidates = candidates.into_iter();
    let Some(first) = candidates.next() else {
        return Err(format!(
            "the real token's transfers do not show who got its {amount}"
        ));
    };
    if candidates.any(|other| other.shares != first.shares) {
        return Err(format!(
            "its transfers can be read as paying its {amount} out in several ways"
        ));
    }
    Ok(first)
}
