//! An escrow as the contract stores it, under the key `[Escrow, [id]]`.

use stellar_xdr::{
    ContractDataDurability, LedgerEntryData, LedgerKey, LedgerKeyContractData, Limits, ScAddress, ScVal,
    WriteXdr,
};
use strum::{Display, EnumString};

use super::{ChainError, Outage, token::Network, xdr};
use crate::domain::{Amount, Escrow, State};

/// The contract stores a split as `Refunded`.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
pub enum Status {
    Locked,
    Paused,
    Released,
    Refunded,
}

#[derive(Clone)]
pub struct OnChainEscrow {
    pub status: Status,
    pub sender: String,
    pub driver: String,
    units: i128,
    token: String,
}

pub fn key(contract: &str, on_chain_id: u64) -> Result<String, ChainError> {
    let list = |items: Vec<ScVal>| Ok::<_, stellar_xdr::Error>(ScVal::Vec(Some(items.try_into()?)));
    let name = ScVal::Symbol(stellar_xdr::ScSymbol("Escrow".try_into()?));
    let key = LedgerKey::ContractData(LedgerKeyContractData {
        contract: ScAddress::Contract(contract.parse()?),
        key: list(vec![name, list(vec![ScVal::U64(on_chain_id)])?])?,
        durability: ContractDataDurability::Persistent,
    });
    Ok(key.to_xdr_base64(Limits::none())?)
}

impl OnChainEscrow {
    pub fn decode(base64: &str) -> Result<Self, ChainError> {
        let read = |value: &ScVal| {
            let address = |name| xdr::address(xdr::field(value, name)?);
            Some(Self {
                status: xdr::symbol(xdr::tuple(xdr::field(value, "status")?).first()?)?.parse().ok()?,
                sender: address("sender")?,
                driver: address("driver")?,
                units: xdr::units(xdr::field(value, "amount")?)?,
                token: address("token")?,
            })
        };
        let escrow = if let LedgerEntryData::ContractData(entry) = xdr::decode(base64)? {
            read(&entry.val)
        } else {
            None
        };
        Ok(escrow.ok_or(Outage::Undecodable("the contract's storage entry is not an escrow".to_owned()))?)
    }

    /// Expiry and some disputes exist only in the backend, so those states agree with `Locked`.
    pub fn agrees_with(&self, escrow: &Escrow, network: &Network) -> bool {
        let state_agrees = match self.status {
            Status::Locked => escrow.state.is_held(),
            Status::Paused => escrow.state == State::Disputed,
            Status::Released => {
                escrow.is_settled() && escrow.payer_share().is_none_or(|share| share.is_zero())
            }
            Status::Refunded => matches!(escrow.state, State::Refunded | State::Resolved),
        };
        // Without its issuer, an asset's token is unknown.
        let asset = escrow.named_asset().filter(|asset| asset.issuer.is_some() || asset.is_native());
        let token_agrees = asset.is_none_or(|asset| network.is_token_of(&self.token, asset));
        state_agrees && token_agrees && Amount::from_chain_units(self.units) == escrow.amount
    }
}
