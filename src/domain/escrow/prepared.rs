//! What a pending escrow waits for, and whom it was meant to pay.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, skip_serializing_none};

use super::record::Escrow;
use crate::domain::{
    proof::{ChainEvent, Effect},
    value::{Amount, is_same_wallet},
};

/// An escrow remembers this many of its calls. A wallet may still hold any of them.
pub const MAX_PREPARED_CALLS: usize = 20;

/// The arguments of one `create_escrow` call that a wallet was given to sign.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreparedCall {
    /// Stored as text, because BSON has no unsigned 64-bit number.
    #[serde(with = "As::<DisplayFromStr>")]
    pub on_chain_id: u64,
    pub payer: String,
    pub recipient: String,
    /// The address that the contract will pay.
    pub payee: String,
    /// The driver whose wallet that was. None if it is the platform's own account.
    pub driver_id: Option<String>,
    pub token: String,
    #[serde(with = "As::<DisplayFromStr>")]
    pub amount: Amount,
}

/// A delivery's drivers, and the wallets that they have now.
#[derive(Clone, Copy)]
pub struct Drivers<'a> {
    pub ids: &'a [String],
    pub wallets: &'a [String],
}

impl Escrow {
    pub fn was_prepared(&self) -> bool {
        !self.prepared_calls.is_empty()
    }

    /// Whether the escrow is unfunded, and this payment has its contract, number, amount, asset and payer.
    pub fn awaits(&self, payment: &ChainEvent) -> bool {
        let Effect::Funded(Ok(deposit)) = &payment.effect else {
            return false;
        };
        let is_its_payer = self
            .funded_by
            .as_ref()
            .is_none_or(|payer| is_same_wallet(payer, &deposit.payer));

        !self.is_funded()
            && self.asset.is_some()
            && is_its_payer
            && payment.is_about(self)
            && payment.check_terms(self).is_ok()
    }

    /// Why the address that the contract pays is not that of the delivery's driver, if that is known.
    pub fn wrong_payee(&self, payee: &str, drivers: Drivers<'_>) -> Option<String> {
        let is_wallet_now = drivers
            .wallets
            .iter()
            .any(|wallet| is_same_wallet(wallet, payee));
        // A driver may change wallets after the payment, and the contract cannot follow.
        let was_wallet_then = self.prepared_calls.iter().any(|call| {
            let driver = call.driver_id.as_ref();
            call.payee == payee && driver.is_none_or(|id| drivers.ids.contains(id))
        });
        if is_wallet_now || was_wallet_then {
            return None;
        }

        match drivers.wallets.first() {
            Some(wallet) => Some(format!("the delivery's driver has the wallet {wallet}")),
            None if self.was_prepared() => Some(
                "the payment was not prepared for that address and the delivery's present driver"
                    .to_owned(),
            ),
            // Nothing says which address would be right.
            None => None,
        }
    }
}
