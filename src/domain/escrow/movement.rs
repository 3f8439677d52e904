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
    /// A hash that only one of them has is no difference, since proof may add it later.
    pub fn is_same_money(&self, other: &Self) -> bool {
        let hashes = self.hash.as_deref().zip(other.hash.as_deref());
        (self.kind, &self.amount, &self.asset) == (other.kind, &other.amount, &other.asset)
            && hashes.is_none_or(|(one, other)| TxHash::key_of(one) == TxHash::key_of(other))
    }
}

/// What a record says has moved. It is not whole if the record lacks a date, or who got what.
pub struct Standing {
    pub movements: Vec<Movement>,
    pub is_whole: bool,
}

impl Escrow {
    /// The asset under which it is added up, also if it names none.
    pub fn booked_asset(&self) -> Asset {
        self.named_asset()
            .unwrap_or_else(|| Asset::canonical("", None))
    }

    /// The backend resets `lockedAt` when it locks an escrow again, a proved funding is recorded after
    /// its ledger closed, and no money leaves before it came. So the earliest time is right.
    pub fn funded_at(&self) -> Option<Timestamp> {
        let recorded_at = self
            .latest(TransactionKind::Fund)
            .and_then(|entry| entry.recorded_at);
        let at = recorded_at
            .into_iter()
            .chain(self.locked_at)
            .min()
            .or(self.guessed(self.created_at))?;
        Some(
            self.settled_at()
                .map_or(at, |settled_at| at.min(settled_at)),
        )
    }

    /// If the backend has recorded the same settlement twice, the first counts.
    pub fn settled_at(&self) -> Option<Timestamp> {
        let (named, kind) = match self.state {
            State::Released => (self.released_at, TransactionKind::Release),
            State::Refunded => (self.refunded_at, TransactionKind::Refund),
            State::Resolved => (self.resolved_at, TransactionKind::Refund),
            _ => return None,
        };
        let recorded = self
            .transactions
            .iter()
            .filter(|it| it.is(kind))
            .filter_map(|it| it.recorded_at);
        recorded
            .chain(named)
            .min()
            .or(self.guessed(self.resolved_at.or(self.updated_at)))
    }

    /// A nearby time stands in for one that was never stored, but not for one that cannot be read.
    fn guessed(&self, nearby: Option<Timestamp>) -> Option<Timestamp> {
        nearby.filter(|_| !self.has_unreadable_time)
    }

    /// The backend can mark an escrow `resolved` after its money has left one way, which moves nothing.
    fn settled_before_resolution(&self) -> Option<State> {
        let entry = self
            .settling_transaction()
            .filter(|_| self.state == State::Resolved)?;
        match &self.settlement {
            Some(shares) => Some(shares.state()).filter(|it| *it != State::Resolved),
            None if entry.is(TransactionKind::Release) => Some(State::Released),
            // A split is listed as a refund too, but has no `refundedAt`.
            None => self.refunded_at.map(|_| State::Refunded),
        }
    }

    pub fn standing(&self) -> Standing {
        if let Some(state) = self.settled_before_resolution() {
            return Self {
                state,
                ..self.clone()
            }
            .standing();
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
        let movement = |kind, at, amount, entry: Option<&Transaction>| Movement {
            kind,
            at,
            amount,
            asset: self.booked_asset(),
            hash: entry.map(|it| it.hash.clone()),
            people: if kind == MovementKind::Funded {
                &self.funded_for
            } else {
                &self.settled_for
            }
            .clone(),
            payee_address: self
                .payee_address
                .clone()
                .filter(|_| kind == MovementKind::Released),
            overruled_at: None,
        };
        let funding = self.latest(TransactionKind::Fund);
        movements.push(movement(
            MovementKind::Funded,
            self.funded_at()?,
            self.amount.clone(),
            funding,
        ));
        if self.is_held() {
            return Some(());
        }
        let (at, payer_amount) = (self.settled_at()?, self.payer_share()?);
        let mut shares = self
            .settlement
            .clone()
            .unwrap_or_else(|| Settlement::split(&self.amount, payer_amount));
        let [released, refunded] = [Amount::default(), self.amount.clone()]
            .map(|payers| Settlement::split(&self.amount, payers));
        let (whole, other_way, mut overruled, named_at) = match self.state {
            State::Released => (
                released,
                TransactionKind::Refund,
                refunded,
                self.refunded_at,
            ),
            _ => (
                refunded,
                TransactionKind::Release,
                released,
                self.released_at,
            ),
        };
        if let Some(entry) = self
            .latest(other_way)
            .filter(|_| self.state != State::Resolved)
            && let Some(earlier) = entry
                .recorded_at
                .into_iter()
                .chain(named_at)
                .min()
                .filter(|it| *it < at)
        {
            // The backend leaves the shares of the settlement that it overrules.
            if shares.state() != self.state {
                overruled = std::mem::replace(&mut shares, whole);
            }
            let paid = self
                .paid_out(overruled)
                .map(|(kind, amount)| movement(kind, earlier, amount, Some(entry)));
            movements.extend(paid.map(|it| Movement {
                overruled_at: Some(at),
                ..it
            }));
        }
        let paid = self.paid_out(shares);
        movements.extend(
            paid.map(|(kind, amount)| movement(kind, at, amount, self.settling_transaction())),
        );
        Some(())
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
