//! An escrow as the contract stores it. Its fields are the one thing that every version has kept.

use stellar_xdr::{
    ContractDataDurability, LedgerKey, LedgerKeyContractData, Limits, ScAddress, ScSymbol, ScVal,
    WriteXdr,
};
use strum::{Display, EnumString};

use super::{error::ChainError, xdr};

pub const KEY_NAME: &str = "Escrow";

#[derive(Clone, Debug, PartialEq, Display, EnumString)]
pub enum Status {
    Locked,
    /// The money is still held, and there is no dispute.
    Holdback,
    /// Disputed or frozen.
    Paused,
    Released,
    /// Earlier versions store a split this way too.
    Refunded,
    Split,
    #[strum(default)]
    Unknown(String),
}

impl Status {
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Released | Self::Refunded | Self::Split)
    }
}

#[derive(Clone)]
pub struct Record {
    pub status: Status,
    pub units: i128,
    pub token: ScAddress,
    pub sender: ScAddress,
    /// Who may release it.
    pub recipient: Option<ScAddress>,
    pub driver: ScAddress,
    /// None in a version whose record does not say.
    pub has_fleet: Option<bool>,
}

impl Record {
    pub fn decode(value: &ScVal) -> Option<Self> {
        let address = |name| xdr::address(xdr::field(value, name)?);

        // The status is a symbol, by itself or at the head of a list.
        let status = xdr::field(value, "status")?;
        let status = xdr::tuple(status).first().unwrap_or(status);

        Some(Self {
            status: xdr::symbol(status)?.parse().ok()?,
            units: xdr::units(xdr::field(value, "amount")?)?,
            token: address("token")?,
            sender: address("sender")?,
            recipient: address("recipient"),
            driver: address("driver")?,
            has_fleet: xdr::field(value, "fleet_id").map(|fleet| *fleet != ScVal::Void),
        })
    }
}

/// The key is `[Escrow, [number]]`, or `[Escrow, number]` in the earliest version.
pub fn key(contract: &str, number: u64, is_wrapped: bool) -> Result<String, ChainError> {
    let number = if is_wrapped {
        list(vec![ScVal::U64(number)])?
    } else {
        ScVal::U64(number)
    };
    storage_key(contract, KEY_NAME, number)
}

pub fn storage_key(contract: &str, name: &str, argument: ScVal) -> Result<String, ChainError> {
    let key = LedgerKey::ContractData(LedgerKeyContractData {
        contract: ScAddress::Contract(contract.parse()?),
        key: list(vec![ScVal::Symbol(ScSymbol(name.try_into()?)), argument])?,
        durability: ContractDataDurability::Persistent,
    });
    Ok(key.to_xdr_base64(Limits::none())?)
}

fn list(items: Vec<ScVal>) -> Result<ScVal, stellar_xdr::Error> {
    Ok(ScVal::Vec(Some(items.try_into()?)))
}
