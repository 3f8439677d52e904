//! Proof on the Stellar network. Where our own variables for the node and the contracts are unset,
//! the backend's are used.

use std::{collections::HashSet, time::Duration};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use stellar_xdr::{AccountId, ContractId};
use url::Url;

use super::{
    error::ConfigError,
    source::{Source, web_url},
};
use crate::domain::{Asset, Escrow, chain_address};

const BACKENDS_CONTRACT_NAMES: [&str; 2] = ["ESCROW_CONTRACT_ID", "SOROBAN_ESCROW_CONTRACT_ID"];

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct ChainConfig {
    /// Providers put API keys in the URL, so it is never shown.
    pub rpc_url: Url,
    pub headers: HeaderMap,
    /// The real escrow contracts. There is at least one.
    pub contracts: Vec<String>,
    /// The only assets that may fund an escrow, unless it is empty.
    pub assets: Vec<Asset>,
    /// The account from which the platform pays drivers itself.
    pub payout_address: Option<String>,
    pub poll_interval: Duration,
    /// Zero turns reconciliation off.
    pub reconcile_interval: Duration,
}

impl ChainConfig {
    pub fn lists(&self, contract: &str) -> bool {
        self.contracts.iter().any(|listed| listed == contract)
    }

    /// Where there is only one contract, an escrow that names none can only be in that one.
    pub fn only_contract(&self) -> Option<&str> {
        if let [only] = &self.contracts[..] {
            Some(only)
        } else {
            None
        }
    }

    /// The contract in which the escrow is looked for.
    pub fn contract_of<'a>(&'a self, escrow: &'a Escrow) -> Option<&'a str> {
        match self.only_contract() {
            Some(only) if escrow.names_no_contract() => Some(only),
            _ => escrow.contract_id.as_deref(),
        }
    }

    /// None if payments are not to be proved on chain.
    pub fn read(source: &Source) -> Result<Option<Self>, ConfigError> {
        let contracts = contracts(source)?;
        let assets = assets(source)?;

        let (name, url) = match node_setting(source) {
            Some(setting) if !contracts.is_empty() => setting,
            _ => {
                check_none_is_wanted(source)?;
                return Ok(None);
            }
        };
        let Some(rpc_url) = web_url(url) else {
            return Err(ConfigError::setting(
                name,
                "must be an http:// or https:// URL",
            ));
        };

        let mut headers = HeaderMap::new();
        if let Some(text) = source.text("STELLAR_RPC_HEADER") {
            let (name, value) = header(text)?;
            headers.insert(name, value);
        }

        Ok(Some(Self {
            rpc_url,
            headers,
            contracts,
            assets,
            payout_address: payout_address(source)?,
            poll_interval: source.millis("STELLAR_POLL_INTERVAL_MS", 5000, 10..=600_000)?,
            reconcile_interval: source.millis("RECONCILE_INTERVAL_MS", 600_000, 0..=604_800_000)?,
        }))
    }
}

/// Whoever sets one of our variables wants proof, so an incomplete set is an error. The backend's
/// variables are not checked, because its sample file fills in only some of them.
fn check_none_is_wanted(source: &Source) -> Result<(), ConfigError> {
    let needs = [
        (
            "STELLAR_RPC_URL",
            "needs STELLAR_CONTRACT_IDS: set that, or the backend's ESCROW_CONTRACT_ID, \
             to the id of the escrow contract",
        ),
        (
            "STELLAR_CONTRACT_IDS",
            "needs STELLAR_RPC_URL, or the backend's SOROBAN_RPC_URL",
        ),
        (
            "STELLAR_PAYOUT_ADDRESS",
            "needs STELLAR_CONTRACT_IDS and STELLAR_RPC_URL",
        ),
        (
            "STELLAR_ASSETS",
            "needs STELLAR_CONTRACT_IDS and STELLAR_RPC_URL",
        ),
    ];

    for (name, problem) in needs {
        if source.text(name).is_some() {
            return Err(ConfigError::setting(name, problem));
        }
    }
    Ok(())
}

/// The name and the value of the variable that holds the node's URL.
fn node_setting(source: &Source) -> Option<(&'static str, &str)> {
    if let Some(url) = source.text("STELLAR_RPC_URL") {
        return Some(("STELLAR_RPC_URL", url));
    }

    let url = source.foreign("SOROBAN_RPC_URL")?;
    Some(("SOROBAN_RPC_URL", url))
}

fn contracts(source: &Source) -> Result<Vec<String>, ConfigError> {
    let is_valid = |id: &String| id.parse::<ContractId>().is_ok();

    let listed = source.list("STELLAR_CONTRACT_IDS");
    let mut contracts: Vec<String> = listed.into_iter().map(str::to_uppercase).collect();
    if !contracts.iter().all(is_valid) {
        return Err(ConfigError::setting(
            "STELLAR_CONTRACT_IDS",
            "must list contract ids, with commas: 56 characters that start with C",
        ));
    }

    // A bad value in one of the backend's variables is ignored, and is no error.
    if contracts.is_empty() {
        contracts = BACKENDS_CONTRACT_NAMES
            .into_iter()
            .filter_map(|name| source.foreign(name))
            .map(str::to_uppercase)
            .filter(is_valid)
            .collect();
    }

    // The order stays, since a payment is prepared for the first.
    let mut seen = HashSet::new();
    contracts.retain(|id| seen.insert(id.clone()));
    Ok(contracts)
}

fn payout_address(source: &Source) -> Result<Option<String>, ConfigError> {
    let Some(text) = source.text("STELLAR_PAYOUT_ADDRESS") else {
        return Ok(None);
    };

    // A muxed address would lose its sub-account, since the contract stores only the account.
    match chain_address(text) {
        Some(address) if address.eq_ignore_ascii_case(text) => Ok(Some(address)),
        _ => Err(ConfigError::setting(
            "STELLAR_PAYOUT_ADDRESS",
            "must be a Stellar address: 56 characters that start with G or C",
        )),
    }
}

fn assets(source: &Source) -> Result<Vec<Asset>, ConfigError> {
    source
        .list("STELLAR_ASSETS")
        .into_iter()
        .map(asset)
        .collect()
}

fn asset(text: &str) -> Result<Asset, ConfigError> {
    let is_valid = |asset: &Asset| match &asset.issuer {
        Some(issuer) => issuer.parse::<AccountId>().is_ok(),
        None => asset.is_native(),
    };

    match Asset::requested(text, None) {
        Ok(asset) if is_valid(&asset) => Ok(asset),
        _ => Err(ConfigError::setting(
            "STELLAR_ASSETS",
            "must list XLM or CODE:ISSUER, with commas; an issuer starts with G",
        )),
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), ConfigError> {
    let malformed =
        || ConfigError::setting("STELLAR_RPC_HEADER", "must look like X-Api-Key: secret");

    let (name, value) = text.split_once(':').ok_or_else(malformed)?;
    let name: HeaderName = name.trim().parse().map_err(|_| malformed())?;
    let mut value: HeaderValue = value.trim().parse().map_err(|_| malformed())?;

    value.set_sensitive(true);
    Ok((name, value))
}
