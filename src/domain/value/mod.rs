//! Small values that know how they are written and when two of them are the same.

mod address;
mod amount;
mod asset;
mod hash;
mod id;
mod timestamp;

pub use self::{
    address::{chain_address, is_same_wallet},
    amount::{Amount, whole_number},
    asset::{Asset, is_same_code},
    hash::TxHash,
    id::{EscrowRef, Id, is_contract_id, is_word},
    timestamp::Timestamp,
};
