//! How one escrow differs from what its contract stores.

use super::follower_wait::FOLLOWER_WAIT;
use crate::{
    domain::{Discrepancy, DiscrepancyKind, Escrow, TransactionKind},
    features::chain::{stellar::StoredRecord, store::UnreadableEscrow},
};

pub fn difference(escrow: &Escrow, record: Option<&StoredRecord>) -> Option<String> {
    let Some(record) = record else {
        if escrow.is_funded() {
            return Some("the contract has no escrow with its number".to_owned());
        }
        return None;
    };

    if let Some(difference) = record.difference(escrow) {
        return Some(difference);
    }

    if let Some(shares) = &escrow.settlement
        && escrow.is_settled()
        && shares.total() != escrow.amount
    {
        return Some(format!(
            "its shares add up to {}, not {}",
            shares.total(),
            escrow.amount
        ));
    }
    None
}

/// Whether the books have just recorded something from a ledger that the answering node has yet to
/// see.
pub fn is_ahead(escrow: &Escrow, record: Option<&StoredRecord>, ledger: u32) -> bool {
    let unseen = match record {
        None => escrow.latest(TransactionKind::Fund),
        Some(record) if escrow.is_proved() && !record.is_settled() => escrow.settling_transaction(),
        Some(_) => None,
    };
    let Some(transaction) = unseen else {
        return false;
    };

    let is_in_later_ledger = transaction.ledger > Some(ledger.into());
    let is_recent = transaction
        .recorded_at
        .is_some_and(|at| at.elapsed() < FOLLOWER_WAIT);
    is_in_later_ledger && is_recent
}

/// It is another finding, and so is raised again, once either side's state or terms have changed.
pub fn differs(
    escrow: &Escrow,
    (contract, number): (&str, u64),
    record: Option<&StoredRecord>,
    why: &str,
) -> Discrepancy {
    let in_books = format!(
        "{} {} {}",
        escrow.state,
        escrow.amount,
        escrow.booked_asset()
    );
    let on_chain = record
        .map(|record| record.status().to_string())
        .unwrap_or_default();

    Discrepancy {
        escrow_id: Some(escrow.id),
        occasion: Some(format!("{} {in_books} {on_chain}", escrow.id)),
        ..contradiction(
            contract,
            Some(number),
            format!("Escrow {} differs: {why}", escrow.id),
        )
    }
}

pub fn missing(contract: &str, number: u64, record: &StoredRecord) -> Discrepancy {
    let detail = format!(
        "The contract has escrow number {number}, of {}, and the books no longer have it. \
         Restore its document, or report its funding again",
        record.amount()
    );
    Discrepancy {
        occasion: Some("missing".to_owned()),
        ..contradiction(contract, Some(number), detail)
    }
}

pub fn unreadable(
    escrow: &UnreadableEscrow,
    contract: &str,
    record: Option<&StoredRecord>,
) -> Discrepancy {
    let held = match record {
        Some(record) => format!("The contract holds {} for it", record.amount()),
        None => "The contract may hold its money".to_owned(),
    };
    let detail = format!(
        "Escrow {} cannot be read, because of its field {}. {held}, and nothing can be \
         recorded until that field is mended",
        escrow.id, escrow.field
    );

    Discrepancy {
        escrow_id: Some(escrow.id),
        occasion: Some(format!("{} unreadable", escrow.id)),
        ..contradiction(contract, escrow.on_chain_id, detail)
    }
}

fn contradiction(contract: &str, number: Option<u64>, detail: String) -> Discrepancy {
    Discrepancy {
        on_chain_id: number.map(|number| number.to_string()),
        ..Discrepancy::in_contract(DiscrepancyKind::ContradictsRecord, contract, detail)
    }
}
