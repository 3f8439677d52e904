//! Tokens' transfers, and which tokens are real.
//!
//! Any contract can emit a `transfer` that names any asset. A real asset's contract id is a hash of
//! that asset and the network, so nobody else's contract can have it.

use moka::sync::Cache;
use sha2::{Digest, Sha256};
use stellar_xdr::{
    AlphaNum4, AlphaNum12, AssetCode, ContractEvent, ContractEventBody, ContractId,
    ContractIdPreimage, Hash, HashIdPreimage, HashIdPreimageContractId, Limits, ScAddress, ScVal,
    WriteXdr,
};

use super::xdr;
use crate::domain::Asset;

const MAX_REMEMBERED: u64 = 1000;
const MAX_CODE_LENGTH: usize = 12;

pub struct Network {
    pub passphrase: String,
    pub id: Hash,
    known_tokens: Cache<(String, Asset), bool>,
}

pub struct Transfer {
    pub token: ScAddress,
    pub from: ScAddress,
    pub to: ScAddress,
    pub units: i128,
    pub asset: Asset,
}

impl Network {
    pub fn new(passphrase: &str) -> Self {
        Self {
            passphrase: passphrase.to_owned(),
            id: Hash(Sha256::digest(passphrase).into()),
            known_tokens: Cache::new(MAX_REMEMBERED),
        }
    }

    /// Codes are case-sensitive on chain, and the backend stores them in upper case. So every way
    /// to write this one is tried, 4,096 at most.
    pub fn is_token_of(&self, token: &str, asset: Asset) -> bool {
        let key = (token.to_owned(), asset.clone());
        self.known_tokens
            .get_with(key, || self.is_token_of_any_spelling(token, &asset))
    }

    fn is_token_of_any_spelling(&self, token: &str, asset: &Asset) -> bool {
        if asset.code.len() > MAX_CODE_LENGTH {
            return false;
        }

        let spellings: u32 = 1 << asset.code.len();
        (0..spellings).any(|mask| {
            let spelled = Asset {
                code: with_lower_case(&asset.code, mask),
                issuer: asset.issuer.clone(),
            };
            self.token_of(&spelled)
                .is_some_and(|id| id.to_string() == token)
        })
    }

    /// The id of the asset's own contract.
    pub fn token_of(&self, asset: &Asset) -> Option<ContractId> {
        let asset = match (&asset.issuer, asset.code.parse().ok()?) {
            (None, _) => stellar_xdr::Asset::Native,
            (Some(issuer), AssetCode::CreditAlphanum4(asset_code)) => {
                stellar_xdr::Asset::CreditAlphanum4(AlphaNum4 {
                    asset_code,
                    issuer: issuer.parse().ok()?,
                })
            }
            (Some(issuer), AssetCode::CreditAlphanum12(asset_code)) => {
                stellar_xdr::Asset::CreditAlphanum12(AlphaNum12 {
                    asset_code,
                    issuer: issuer.parse().ok()?,
                })
            }
        };

        let preimage = HashIdPreimage::ContractId(HashIdPreimageContractId {
            network_id: self.id.clone(),
            contract_id_preimage: ContractIdPreimage::Asset(asset),
        });
        let bytes = preimage.to_xdr(Limits::none()).ok()?;
        Some(ContractId(Hash(Sha256::digest(bytes).into())))
    }

    /// None for an imitation. From protocol 23, a payment from the issuer is a `mint` and one to
    /// the issuer a `burn`, and the data may be a map.
    pub fn transfer(&self, event: &ContractEvent) -> Option<Transfer> {
        let ContractEventBody::V0(body) = &event.body;
        let [name, parties @ .., ScVal::String(asset)] = body.topics.as_slice() else {
            return None;
        };
        let asset = Asset::read(str::from_utf8(asset.as_slice()).ok()?, None);
        if !asset.is_exact() {
            return None;
        }

        let issuer = || asset.issuer.as_ref()?.parse().ok();
        let (from, to) = match (xdr::symbol(name)?, parties) {
            ("transfer", [from, to]) => (xdr::address(from)?, xdr::address(to)?),
            ("mint", [to]) => (issuer()?, xdr::address(to)?),
            ("burn", [from]) => (xdr::address(from)?, issuer()?),
            _ => return None,
        };
        let units = xdr::units(xdr::field(&body.data, "amount").unwrap_or(&body.data))?;

        let token = self.token_of(&asset)?;
        if event.contract_id.as_ref() != Some(&token) {
            return None;
        }

        Some(Transfer {
            token: ScAddress::Contract(token),
            from,
            to,
            units,
            asset,
        })
    }
}

/// The code, with each letter in lower case whose bit is set in `mask`.
fn with_lower_case(code: &str, mask: u32) -> String {
    let mut spelling = String::with_capacity(code.len());
    for (position, letter) in code.chars().enumerate() {
        if (mask >> position) & 1 == 1 {
            spelling.push(letter.to_ascii_lowercase());
        } else {
            spelling.push(letter);
        }
    }
    spelling
}
