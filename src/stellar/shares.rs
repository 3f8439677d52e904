//! Who got what of a settled escrow, from the real token's transfers.
//!
//! The contract pays one escrow out with one or two transfers in a row: the payee and then the fee, or
//! the payer and then the payee. Any other pattern explains nothing, and nothing is guessed.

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
    let total = run.iter().try_fold(0_i128, |sum, transfer| sum.checked_add(transfer.units))?;
    if total != record.units || run.iter().any(|transfer| transfer.token != record.token) {
        return None;
    }
    let to_payer = |transfer: &Transfer| (transfer.to == record.sender).then_some(transfer.units);
    let paying = |payer, payee: &Transfer, fee| {
        Some(Shares { payer, payee: payee.units, fee, paid_to: Some(payee_of(record, payee, all)?) })
    };
    match (&record.status, run) {
        (Status::Released, [payee]) => paying(0, payee, 0),
        // A fee is the smaller part. That tells two releases in a row from the pair that lies between them.
        (Status::Released, [payee, fee]) if payee.to == record.driver || fee.units < payee.units => {
            paying(0, payee, fee.units)
        }
        // One address has both roles, and the status does not say in which it was paid.
        (Status::Split, [_]) if record.sender == record.driver => None,
        (Status::Refunded | Status::Split, [only]) => match to_payer(only) {
            Some(payer) => Some(Shares { payer, payee: 0, fee: 0, paid_to: None }),
            None => paying(0, only, 0).filter(|_| only.to == record.driver),
        },
        (Status::Refunded | Status::Split, [payer, payee]) => paying(to_payer(payer)?, payee, 0),
        _ => None,
    }
}

/// The driver, their fleet's treasury, or a swap contract that passes a real token on to the driver.
fn payee_of(record: &Record, transfer: &Transfer, all: &[Transfer]) -> Option<ScAddress> {
    let is_account = matches!(transfer.to, ScAddress::Account(_));
    let is_swap =
        !is_account && all.iter().any(|onward| onward.from == transfer.to && onward.to == record.driver);
    if transfer.to == record.driver || is_swap {
        return Some(record.driver.clone());
    }
    (record.has_fleet.unwrap_or(is_account) && transfer.to != record.sender).then(|| transfer.to.clone())
}
