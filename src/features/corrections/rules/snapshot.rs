//! The values of an escrow that a correction can change.

use crate::domain::{Amount, Escrow, Settlement, State, Timestamp, Transaction, TransactionKind};

/// Every value that a correction can change or take away.
///
/// A field is None if the escrow has no such value. A correction stores only the values that it
/// changed, so a snapshot that is read from its `before` or `after` also lacks the others.
#[derive(Debug)]
pub struct Snapshot {
    pub state: Option<State>,
    pub amount: Option<Amount>,
    pub asset: Option<String>,
    pub asset_issuer: Option<String>,
    pub contract_id: Option<String>,
    pub on_chain_id: Option<u64>,
    pub funded_by: Option<String>,
    pub payee_address: Option<String>,

    pub funding_hash: Option<String>,
    pub funding_ledger: Option<u64>,
    /// Of the settlement that the state rests on.
    pub settlement_hash: Option<String>,
    pub settlement_ledger: Option<u64>,
    /// The hashes of its other settlements, oldest first. The backend could settle an escrow twice.
    pub earlier_settlements: Vec<String>,

    pub payer_amount: Option<Amount>,
    pub payee_amount: Option<Amount>,
    pub fee_amount: Option<Amount>,

    pub locked_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub released_at: Option<Timestamp>,
    pub refunded_at: Option<Timestamp>,
    pub resolved_at: Option<Timestamp>,
    pub resolved_by: Option<String>,
    pub resolution_notes: Option<String>,

    /// It is kept on the delivery, so [`Snapshot::apply_to`] leaves it out.
    pub delivery_status: Option<String>,
}

impl Snapshot {
    pub fn of(escrow: &Escrow, delivery_status: Option<&str>) -> Self {
        let shares = escrow.settlement.as_ref();
        let funding = escrow.latest(TransactionKind::Fund);
        let settlement = escrow.settling_transaction();
        let earlier_settlements = escrow
            .transactions
            .iter()
            .filter(|entry| entry.is_settlement() && Some(*entry) != settlement)
            .map(|entry| entry.hash.clone())
            .collect();

        Self {
            state: Some(escrow.state.clone()),
            amount: Some(escrow.amount.clone()),
            asset: escrow.asset.clone(),
            asset_issuer: escrow.asset_issuer.clone(),
            contract_id: escrow.contract_id.clone(),
            on_chain_id: escrow.on_chain_id,
            funded_by: escrow.funded_by.clone(),
            payee_address: escrow.payee_address.clone(),
            funding_hash: funding.map(|entry| entry.hash.clone()),
            funding_ledger: funding.and_then(|entry| entry.ledger),
            settlement_hash: settlement.map(|entry| entry.hash.clone()),
            settlement_ledger: settlement.and_then(|entry| entry.ledger),
            earlier_settlements,
            payer_amount: shares.map(|shares| shares.payer_amount.clone()),
            payee_amount: shares.map(|shares| shares.payee_amount.clone()),
            fee_amount: shares.and_then(|shares| shares.fee_amount.clone()),
            locked_at: escrow.locked_at,
            expires_at: escrow.expires_at,
            released_at: escrow.released_at,
            refunded_at: escrow.refunded_at,
            resolved_at: escrow.resolved_at,
            resolved_by: escrow.resolved_by.clone(),
            resolution_notes: escrow.resolution_notes.clone(),
            delivery_status: delivery_status.map(str::to_owned),
        }
    }

    /// The escrow with these values. A transaction that comes back is recorded `now`.
    pub fn apply_to(self, escrow: &Escrow, now: Timestamp) -> Escrow {
        let transactions = self.transactions(escrow, now);
        let settlement = self.shares();

        Escrow {
            state: self.state.unwrap_or(State::Pending),
            amount: self.amount.unwrap_or_else(|| escrow.amount.clone()),
            asset: self.asset,
            asset_issuer: self.asset_issuer,
            contract_id: self.contract_id,
            on_chain_id: self.on_chain_id,
            funded_by: self.funded_by,
            payee_address: self.payee_address,
            transactions,
            settlement,
            locked_at: self.locked_at,
            expires_at: self.expires_at,
            released_at: self.released_at,
            refunded_at: self.refunded_at,
            resolved_at: self.resolved_at,
            resolved_by: self.resolved_by,
            resolution_notes: self.resolution_notes,
            ..escrow.clone()
        }
    }

    fn shares(&self) -> Option<Settlement> {
        Some(Settlement {
            payer_amount: self.payer_amount.clone()?,
            payee_amount: self.payee_amount.clone()?,
            fee_amount: self.fee_amount.clone(),
        })
    }

    /// The transactions that it names, in order.
    fn transactions(&self, escrow: &Escrow, now: Timestamp) -> Vec<Transaction> {
        let fund = TransactionKind::Fund;
        let mut transactions = Vec::new();

        if let Some(hash) = &self.funding_hash {
            // The backend may have listed earlier fundings. They stay while there is a funding.
            let latest = escrow.latest(fund);
            for entry in &escrow.transactions {
                if entry.is(fund) && Some(entry) != latest {
                    transactions.push(entry.clone());
                }
            }
            transactions.push(transaction(escrow, hash, fund, self.funding_ledger, now));
        }

        for hash in &self.earlier_settlements {
            let kind = self.earlier_settlement_kind();
            transactions.push(transaction(escrow, hash, kind, None, now));
        }

        if let Some(hash) = &self.settlement_hash {
            let kind = self.settlement_kind();
            transactions.push(transaction(escrow, hash, kind, self.settlement_ledger, now));
        }

        transactions
    }

    fn settlement_kind(&self) -> TransactionKind {
        match self.state {
            Some(State::Released) => TransactionKind::Release,
            // The backend can mark a released escrow `resolved`.
            Some(State::Resolved) if self.released_at > self.refunded_at => {
                TransactionKind::Release
            }
            _ => TransactionKind::Refund,
        }
    }

    /// A release and a refund each leave their time, which shows whether the escrow had both.
    fn earlier_settlement_kind(&self) -> TransactionKind {
        match self.settlement_kind() {
            TransactionKind::Release if self.refunded_at.is_some() => TransactionKind::Refund,
            TransactionKind::Refund if self.released_at.is_some() => TransactionKind::Release,
            same => same,
        }
    }
}

/// The entry for a hash, completed from what the escrow still lists about that hash.
fn transaction(
    escrow: &Escrow,
    hash: &str,
    kind: TransactionKind,
    ledger: Option<u64>,
    now: Timestamp,
) -> Transaction {
    let with_hash = || {
        escrow
            .transactions
            .iter()
            .filter(|entry| entry.hash == hash)
    };
    let of_same_kind = with_hash().find(|entry| entry.is(kind));
    let listed = of_same_kind.or_else(|| with_hash().next());

    Transaction {
        hash: hash.to_owned(),
        kind: kind.name().to_owned(),
        ledger: ledger.or(listed.and_then(|entry| entry.ledger)),
        recorded_at: match of_same_kind {
            Some(entry) => entry.recorded_at,
            None => Some(now),
        },
    }
}
