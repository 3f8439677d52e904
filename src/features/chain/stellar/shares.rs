//! Who got what of a settled escrow, from the real token's transfers.
//!
//! The contract pays one escrow out with transfers in a row: to the payer, to the payee, and then
//! the fee. It leaves out whoever gets nothing. Any other pattern is refused, not guessed at.

use stellar_xdr::ScAddress;

use super::{
    record::{Record, Status},
    token::Transfer,
};

#[derive(Clone, PartialEq)]
pub struct Shares {
    pub payer: i128,
    pub payee: i128,
    pub fee: i128,
    pub paid_to: Option<ScAddress>,
}

/// `run` are transfers out of the contract, and `all` every real one in the transaction.
pub fn explain(record: &Record, run: &[&Transfer], all: &[Transfer]) -> Option<Shares> {
    let total = run
        .iter()
        .try_fold(0_i128, |sum, transfer| sum.checked_add(transfer.units))?;
    if total != record.units || run.iter().any(|transfer| transfer.token != record.token) {
        return None;
    }

    let (to_payer, rest) = run.split_at(payers_transfers(record, run)?);
    let Some(first) = rest.first() else {
        return Some(Shares {
            payer: total,
            payee: 0,
            fee: 0,
            paid_to: None,
        });
    };
    let last = rest.last()?;

    // The fee comes last, also where its collector is the payee.
    let payees_transfers = leading_transfers_to(&first.to, rest)
        .min(rest.len() - 1)
        .max(1);
    let (to_payee, fees) = rest.split_at(payees_transfers);
    let payer = sum(to_payer);
    let payee = sum(to_payee);
    let fee = sum(fees);

    let is_driver = first.to == record.driver;
    let is_plausible = match record.status {
        // A split that gives a stranger everything in one transfer could be anything.
        Status::Refunded | Status::Split if fees.is_empty() => is_driver || payer > 0,
        // The versions that store a split as a refund take no fee from it.
        Status::Refunded => false,
        // This could as well be the payer's share, out of order.
        Status::Split if payer == 0 && last.to == record.sender => false,
        // A fee is the smaller part. That tells two payouts in a row from the pair that lies
        // between them.
        _ => (is_driver || fee < payee) && fees.iter().all(|transfer| transfer.to == last.to),
    };
    if !is_plausible {
        return None;
    }

    let paid_to = payee_of(record, first, all)?;
    Some(Shares {
        payer,
        payee,
        fee,
        paid_to: Some(paid_to),
    })
}

fn sum(transfers: &[&Transfer]) -> i128 {
    transfers.iter().map(|transfer| transfer.units).sum()
}

fn leading_transfers_to(address: &ScAddress, run: &[&Transfer]) -> usize {
    run.iter()
        .take_while(|transfer| transfer.to == *address)
        .count()
}

/// How many of the first transfers are the payer's share.
fn payers_transfers(record: &Record, run: &[&Transfer]) -> Option<usize> {
    let count = leading_transfers_to(&record.sender, run);
    match record.status {
        Status::Released => Some(0),
        Status::Refunded | Status::Split if record.sender != record.driver => Some(count),
        // One address has both roles, so only the order tells in which it was paid.
        Status::Refunded => Some(count.min(1)),
        Status::Split if count == 2 => Some(1),
        _ => None,
    }
}

/// The driver, their fleet's treasury, or a swap contract that passes a real token on to the
/// driver.
fn payee_of(record: &Record, transfer: &Transfer, all: &[Transfer]) -> Option<ScAddress> {
    let is_account = matches!(transfer.to, ScAddress::Account(_));
    let is_swap = !is_account
        && all
            .iter()
            .any(|onward| onward.from == transfer.to && onward.to == record.driver);
    if transfer.to == record.driver || is_swap {
        return Some(record.driver.clone());
    }

    let may_be_treasury = record.has_fleet.unwrap_or(is_account) && transfer.to != record.sender;
    if may_be_treasury {
        Some(transfer.to.clone())
    } else {
        None
    }
}
