//! Who got what of a settled escrow, from the real token's transfers.
//!
//! The contract pays one escrow out with transfers in a row: to the payer, to the payee, and then the fee.
//! It leaves out whoever gets nothing. Any other pattern explains nothing, and nothing is guessed.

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
    let Some((last, _)) = rest.split_last() else {
        return Some(Shares {
            payer: total,
            payee: 0,
            fee: 0,
            paid_to: None,
        });
    };
    let first = rest.first()?;
    // The fee comes last, also where its collector is the payee.
    let payees = rest
        .iter()
        .take_while(|it| it.to == first.to)
        .count()
        .min(rest.len() - 1)
        .max(1);
    let (to_payee, fees) = rest.split_at(payees);
    let [payer, payee, fee] =
        [to_payer, to_payee, fees].map(|part| part.iter().map(|it| it.units).sum());
    let is_driver = first.to == record.driver;
    let is_plausible = match record.status {
        // A split that gives a stranger everything in one transfer could be anything.
        Status::Refunded | Status::Split if fees.is_empty() => is_driver || payer > 0,
        // The versions that store a split as a refund take no fee from it.
        Status::Refunded => false,
        // This could as well be the payer's share, out of order.
        Status::Split if payer == 0 && last.to == record.sender => false,
        // A fee is the smaller part. That tells two payouts in a row from the pair that lies between them.
        _ => (is_driver || fee < payee) && fees.iter().all(|it| it.to == last.to),
    };
    is_plausible.then_some(Shares {
        payer,
        payee,
        fee,
        paid_to: Some(payee_of(record, first, all)?),
    })
}

/// How many of the first transfers are the payer's share.
fn payers_transfers(record: &Record, run: &[&Transfer]) -> Option<usize> {
    let count = run.iter().take_while(|it| it.to == record.sender).count();
    match record.status {
        Status::Released => Some(0),
        Status::Refunded | Status::Split if record.sender != record.driver => Some(count),
        // One address has both roles, so only the order tells in which it was paid.
        Status::Refunded => Some(count.min(1)),
        Status::Split => (count == 2).then_some(1),
        _ => None,
    }
}

/// The driver, their fleet's treasury, or a swap contract that passes a real token on to the driver.
fn payee_of(record: &Record, transfer: &Transfer, all: &[Transfer]) -> Option<ScAddress> {
    let is_account = matches!(transfer.to, ScAddress::Account(_));
    let is_swap = !is_account
        && all
            .iter()
            .any(|onward| onward.from == transfer.to && onward.to == record.driver);
    if transfer.to == record.driver || is_swap {
        return Some(record.driver.clone());
    }
    (record.has_fleet.unwrap_or(is_account) && transfer.to != record.sender)
        .then(|| transfer.to.clone())
}
