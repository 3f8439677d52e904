//! The money that an escrow's record says has moved, as the record stands.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, skip_serializing_none};
use strum::IntoStaticStr;

use super::{
    delivery::People,
    record::{Escrow, Transaction, TransactionKind},
    settlement::Settlement,
    state::State,
};
use crate::domain::value::{Amount, Asset, Timestamp, TxHash};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MovementKind {
    Funded,
    Released,
    Refunded,
    Fee,
    /// What recorded shares pay out beyond the escrow's amount.
    Adjustment,
}

impl MovementKind {
    /// What such a movement adds to the money held.
    pub fn effect(self, amount: &Amount) -> Amount {
        match self {
            Self::Funded | Self::Adjustment => amount.clone(),
            Self::Released | Self::Refunded | Self::Fee => -amount,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Movement {
    pub kind: MovementKind,
    pub at: Timestamp,
    #[serde(with = "As::<DisplayFromStr>")]
    pub amount: Amount,
    pub asset: Asset,
    pub hash: Option<String>,
    pub people: People,
    pub payee_address: Option<String>,
    /// When the backend settled the escrow again, another way.
    pub overruled_at: Option<Timestamp>,
}

impl Movement {
    /// A hash that only one of them has is no difference, since proof may add it later. Their people
    /// make one only if proof has shown that the driver was not paid.
    pub fn is_same_money(&self, other: &Self) -> bool {
        if self.kind != other.kind || self.amount != other.amount || self.asset != other.asset {
            return false;
        }

        if self.people.names_no_driver() != other.people.names_no_driver() {
            return false;
        }

        match (&self.hash, &other.hash) {
            (Some(ours), Some(theirs)) => TxHash::key_of(ours) == TxHash::key_of(theirs),
            _ => true,
        }
    }
}

/// What a record says has moved. It is not whole if the record lacks a date, or who got what.
pub struct Standing {
    pub movements: Vec<Movement>,
    pub is_whole: bool,
}

/// A settlement that the backend later replaced with one that goes the other way.
struct Overruled<'a> {
    state: State,
    at: Timestamp,
    entry: &'a Transaction,
}

impl Escrow {
    /// The asset under which it is added up, also if it names none.
    pub fn booked_asset(&self) -> Asset {
        self.named_asset()
            .unwrap_or_else(|| Asset::canonical("", None))
    }

    /// When the money came in, which is the earliest time that the record has.
    ///
    /// The others are too late: the backend resets `lockedAt` when it locks an escrow again, a
    /// proved funding is recorded after its ledger closed, and no money leaves before it came.
    pub fn funded_at(&self) -> Option<Timestamp> {
        let funding = self.latest(TransactionKind::Fund);
        let recorded_at = funding.and_then(|entry| entry.recorded_at);
        let funded_at = earliest(recorded_at, self.locked_at).or(self.guessed(self.created_at))?;

        earliest(Some(funded_at), self.settled_at())
    }

    /// When the money left. If the backend recorded the same settlement twice, the first counts.
    pub fn settled_at(&self) -> Option<Timestamp> {
        let (named_at, kind) = match self.state {
            State::Released => (self.released_at, TransactionKind::Release),
            State::Refunded => (self.refunded_at, TransactionKind::Refund),
            State::Resolved => (self.resolved_at, TransactionKind::Refund),
            _ => return None,
        };

        let entries = self.transactions.iter().filter(|entry| entry.is(kind));
        let recorded_at = entries.filter_map(|entry| entry.recorded_at).min();
        let nearby = self.resolved_at.or(self.updated_at);

        earliest(recorded_at, named_at).or(self.guessed(nearby))
    }

    /// A nearby time stands in for one that was never stored, but not for one that cannot be read.
    fn guessed(&self, nearby: Option<Timestamp>) -> Option<Timestamp> {
        if self.has_unreadable_time {
            None
        } else {
            nearby
        }
    }

    /// The backend can mark an escrow `resolved` after all its money has left one way. That moves
    /// nothing, so this gives the state that the escrow had before.
    fn settled_before_resolution(&self) -> Option<State> {
        if self.state != State::Resolved {
            return None;
        }
        let entry = self.settling_transaction()?;

        match self.settlement.as_ref().map(Settlement::state) {
            Some(State::Resolved) => None,
            Some(state) => Some(state),
            None if entry.is(TransactionKind::Release) => Some(State::Released),
            // A split is listed as a refund too, but has no `refundedAt`.
            None if self.refunded_at.is_some() => Some(State::Refunded),
            None => None,
        }
    }

    pub fn standing(&self) -> Standing {
        if let Some(state) = self.settled_before_resolution() {
            let before_resolution = Self {
                state,
                ..self.clone()
            };
            return before_resolution.standing();
        }

        let mut movements = Vec::new();
        let is_whole = !self.is_funded() || self.add_movements(&mut movements).is_some();
        Standing {
            movements,
            is_whole,
        }
    }

    /// Stops with None at the first thing that the record does not say.
    fn add_movements(&self, movements: &mut Vec<Movement>) -> Option<()> {
        let funded_at = self.funded_at()?;
        let funding = self.latest(TransactionKind::Fund);
        movements.push(self.movement(
            MovementKind::Funded,
            funded_at,
            self.amount.clone(),
            funding,
        ));
        if self.is_held() {
            return Some(());
        }

        let settled_at = self.settled_at()?;
        let payer_amount = self.payer_share()?;
        let mut shares = match &self.settlement {
            Some(shares) => shares.clone(),
            None => Settlement::split(&self.amount, payer_amount),
        };

        if let Some(overruled) = self.overruled_settlement(settled_at) {
            // The backend leaves the shares of the settlement that it overrules. So if the stored
            // shares do not fit the state, they belong to the earlier settlement.
            let overruled_shares = if shares.state() == self.state {
                self.whole_shares(&overruled.state)
            } else {
                std::mem::replace(&mut shares, self.whole_shares(&self.state))
            };

            for (kind, amount) in self.paid_out(overruled_shares) {
                let mut movement = self.movement(kind, overruled.at, amount, Some(overruled.entry));
                movement.overruled_at = Some(settled_at);
                movements.push(movement);
            }
        }

        for (kind, amount) in self.paid_out(shares) {
            movements.push(self.movement(kind, settled_at, amount, self.settling_transaction()));
        }
        Some(())
    }

    /// The settlement that went the other way before `settled_at`, if the record lists one.
    fn overruled_settlement(&self, settled_at: Timestamp) -> Option<Overruled<'_>> {
        let (state, kind, named_at) = match self.state {
            State::Resolved => return None,
            State::Released => (State::Refunded, TransactionKind::Refund, self.refunded_at),
            _ => (State::Released, TransactionKind::Release, self.released_at),
        };

        let entry = self.latest(kind)?;
        let at = earliest(entry.recorded_at, named_at)?;
        if at >= settled_at {
            return None;
        }
        Some(Overruled { state, at, entry })
    }

    /// The shares of a plain release or refund, where one side gets everything.
    fn whole_shares(&self, state: &State) -> Settlement {
        let payer_amount = match state {
            State::Released => Amount::default(),
            _ => self.amount.clone(),
        };
        Settlement::split(&self.amount, payer_amount)
    }

    fn movement(
        &self,
        kind: MovementKind,
        at: Timestamp,
        amount: Amount,
        entry: Option<&Transaction>,
    ) -> Movement {
        let people = match kind {
            MovementKind::Funded => &self.funded_for,
            _ => &self.settled_for,
        };
        let payee_address = match kind {
            MovementKind::Released => self.payee_address.clone(),
            _ => None,
        };

        Movement {
            kind,
            at,
            amount,
            asset: self.booked_asset(),
            hash: entry.map(|entry| entry.hash.clone()),
            people: people.clone(),
            payee_address,
            overruled_at: None,
        }
    }

    fn paid_out(&self, shares: Settlement) -> impl Iterator<Item = (MovementKind, Amount)> {
        let excess = &shares.total() - &self.amount;
        let paid = [
            (MovementKind::Released, shares.payee_amount),
            (MovementKind::Refunded, shares.payer_amount),
            (MovementKind::Fee, shares.fee_amount.unwrap_or_default()),
            (MovementKind::Adjustment, excess),
        ];
        paid.into_iter().filter(|(_, amount)| !amount.is_zero())
    }
}

/// The earlier of two times, where either may be missing.
fn earliest(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}
