//! The escrow contract's events, and what the token transfers before each one show.

use std::collections::HashMap;

use stellar_xdr::{ContractEvent, ContractEventBody, ScVal};

use super::{
    storage::{OnChainEscrow, Status},
    token::{Network, Transfer},
    xdr,
};
use crate::{
    config::ChainConfig,
    domain::{Amount, Asset, Deposit, Effect, Payout, Settlement},
};

const DISPUTE_EVENT: &str = "delivery_disputed";
pub const RESOLUTION_EVENT: &str = "dispute_resolved";
const IMITATION: &str = "its token is not the real contract of any Stellar asset";

/// What the contract itself says.
pub enum Announcement {
    Funded {
        sender: String,
        units: i128,
    },
    Released {
        driver: String,
        units: i128,
        fee: i128,
    },
    Refunded {
        units: i128,
    },
    Disputed,
    /// It gives no outcome and no amounts.
    Resolved {
        admin: String,
    },
}

pub enum Parsed {
    Escrow(u64, Announcement),
    /// One of the escrow events, in a shape that the contract is not known to emit.
    Malformed,
    Unrelated,
}

pub fn parse(topics: &[ScVal], data: &ScVal, names: &ChainConfig) -> Parsed {
    let (address, units) = (
        |at: usize| xdr::address(xdr::tuple(data).get(at)?),
        |at: usize| xdr::units(xdr::tuple(data).get(at)?),
    );
    let announcement = match topics.first().and_then(xdr::symbol) {
        Some(name) if name == names.fund_event => {
            address(0).zip(units(2)).map(|(sender, units)| Announcement::Funded { sender, units })
        }
        Some(name) if name == names.release_event => address(0)
            .zip(units(1))
            .zip(units(2))
            .map(|((driver, units), fee)| Announcement::Released { driver, units, fee }),
        Some(name) if name == names.refund_event => units(1).map(|units| Announcement::Refunded { units }),
        Some(DISPUTE_EVENT) => Some(Announcement::Disputed),
        Some(RESOLUTION_EVENT) => address(0).map(|admin| Announcement::Resolved { admin }),
        _ => return Parsed::Unrelated,
    };
    match (topics.get(1), announcement) {
        (Some(ScVal::U64(id)), Some(announcement)) => Parsed::Escrow(*id, announcement),
        _ => Parsed::Malformed,
    }
}

/// One event of a listed contract, with the transfers to and from it since its previous event.
pub struct Call {
    pub contract: String,
    pub on_chain_id: u64,
    pub announcement: Announcement,
    transfers: Vec<Transfer>,
}

pub fn calls(events: &[ContractEvent], config: &ChainConfig, network: &Network) -> Vec<Call> {
    let mut transfers: HashMap<&str, Vec<Transfer>> =
        config.contracts.iter().map(|id| (id.as_str(), Vec::new())).collect();
    let mut calls = Vec::new();
    for event in events {
        let emitter = event.contract_id.as_ref().map(ToString::to_string).unwrap_or_default();
        if let Some(since_last) = transfers.get_mut(emitter.as_str()) {
            let ContractEventBody::V0(body) = &event.body;
            match parse(&body.topics, &body.data, config) {
                Parsed::Escrow(on_chain_id, announcement) => {
                    calls.push(Call {
                        contract: emitter,
                        on_chain_id,
                        announcement,
                        transfers: std::mem::take(since_last),
                    });
                }
                Parsed::Malformed => since_last.clear(),
                Parsed::Unrelated => {}
            }
        } else if let Some(transfer) = network.transfer(event) {
            let party = [&transfer.from, &transfer.to]
                .into_iter()
                .find(|party| transfers.contains_key(party.as_str()));
            if let Some(since_last) = party.and_then(|party| transfers.get_mut(party.as_str())) {
                since_last.push(transfer);
            }
        }
    }
    calls
}

impl Call {
    /// Only a resolution needs `stored`, to tell the payer from the payee.
    pub fn effect(&self, stored: Option<&OnChainEscrow>) -> Effect {
        match &self.announcement {
            Announcement::Funded { sender, units } => Effect::Funded(self.deposit(sender, *units)),
            Announcement::Released { driver, units, fee } => {
                Effect::Settled(self.payout([0, *units, *fee], Some(driver)))
            }
            Announcement::Refunded { units } => Effect::Settled(self.payout([*units, 0, 0], None)),
            Announcement::Disputed => Effect::Disputed,
            Announcement::Resolved { admin } => Effect::Settled(self.resolution(admin, stored)),
        }
    }

    /// The funder chooses the token, and the contract takes the money just before its event.
    fn deposit(&self, sender: &str, units: i128) -> Result<Deposit, String> {
        let transfer =
            self.transfers.iter().rfind(|transfer| transfer.to == self.contract).ok_or(IMITATION)?;
        let asset = transfer.asset.clone().ok_or(IMITATION)?;
        if transfer.from != sender || transfer.units != units {
            return Err(
                "the token's transfer is not the payer and amount that the contract reports".to_owned()
            );
        }
        Ok(Deposit { amount: Amount::from_chain_units(units), asset, payer: sender.to_owned() })
    }

    fn outgoing(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter().filter(|transfer| transfer.from == self.contract)
    }

    /// The payee's share may pass through a swap, so only the sum that left the contract is compared.
    fn payout(&self, shares: [i128; 3], payee: Option<&String>) -> Result<Payout, String> {
        let mut asset: Option<&Asset> = None;
        let mut moved = Amount::default();
        for transfer in self.outgoing() {
            let real = transfer.asset.as_ref().ok_or(IMITATION)?;
            if *asset.get_or_insert(real) != real {
                return Err("its transfers are in several assets".to_owned());
            }
            moved = &moved + &Amount::from_chain_units(transfer.units);
        }
        let [payer_amount, payee_amount, fee] = shares.map(Amount::from_chain_units);
        let shares = Settlement { payer_amount, payee_amount, fee_amount: Some(fee) };
        match asset {
            Some(asset) if moved == shares.total() => {
                let is_resolution = matches!(self.announcement, Announcement::Resolved { .. });
                Ok(Payout { shares, asset: asset.clone(), payee: payee.cloned(), is_resolution })
            }
            _ => Err(format!(
                "its transfers move {moved} out of the contract, which does not explain paying {shares}"
            )),
        }
    }

    fn resolution(&self, admin: &String, stored: Option<&OnChainEscrow>) -> Result<Payout, String> {
        let stored = stored
            .ok_or("the contract's storage does not hold the escrow, so its payer and payee are unknown")?;
        // Payer, payee and fee. One address may have two roles; the stored status then rules one out.
        let roles =
            [(&stored.sender, Status::Released), (&stored.driver, Status::Locked), (admin, Status::Refunded)];
        let mut shares = [0_i128; 3];
        for transfer in self.outgoing() {
            let mut fitting: Vec<usize> =
                (0..roles.len()).filter(|role| *roles[*role].0 == transfer.to).collect();
            if fitting.len() > 1 {
                fitting.retain(|role| roles[*role].1 != stored.status);
            }
            let [role] = fitting[..] else {
                return Err(format!(
                    "it pays {}, who cannot be told to be the payer, the payee or the admin",
                    transfer.to
                ));
            };
            shares[role] = shares[role].saturating_add(transfer.units);
        }
        self.payout(shares, (shares[1] > 0).then_some(&stored.driver))
    }
}
