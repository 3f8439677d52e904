//! Proof on the Stellar network. Where our own names for the node and the contracts are unset, the backend's count.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use stellar_xdr::{AccountId, ContractId};
use url::Url;

use super::{error::ConfigError, source::Source};
use crate::domain::{Asset, Escrow};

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
        self.only_contract()
            .filter(|_| escrow.names_no_contract())
            .or(escrow.contract_id.as_deref())
    }

    pub fn read(source: &Source) -> Result<Option<Self>, ConfigError> {
        let (contracts, assets) = (contracts(source)?, assets(source)?);
        let our_node = source
            .text("STELLAR_RPC_URL")
            .map(|url| ("STELLAR_RPC_URL", url));
        let backends_node = source
            .foreign("SOROBAN_RPC_URL")
            .map(|url| ("SOROBAN_RPC_URL", url));
        let Some((name, url)) = our_node.or(backends_node).filter(|_| !contracts.is_empty()) else {
            return check_none_is_wanted(source).map(|()| None);
        };
        let rpc_url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| ConfigError::setting(name, "must be an http:// or https:// URL"))?;
        Ok(Some(Self {
            rpc_url,
            headers: source
                .text("STELLAR_RPC_HEADER")
                .map(header)
                .transpose()?
                .into_iter()
                .collect(),
            poll_interval: source.millis("STELLAR_POLL_INTERVAL_MS", 5000, 10..=600_000)?,
            reconcile_interval: source.millis("RECONCILE_INTERVAL_MS", 600_000, 0..=604_800_000)?,
            contracts,
            assets,
        }))
    }
}

/// Whoever sets one of our variables wants proof, so an incomplete set is an error. The backend's
/// variables are not checked, because its sample file fills in only some of them.
fn check_none_is_wanted(source: &Source) -> Result<(), ConfigError> {
    let needs = [
        (
            "STELLAR_RPC_URL",
            "needs STELLAR_CONTRACT_IDS: set that, or the backend's ESCROW_CONTRACT_ID, to the id of the escrow contract",
        ),
        (
            "STELLAR_CONTRACT_IDS",
            "needs STELLAR_RPC_URL, or the backend's SOROBAN_RPC_URL",
        ),
        (
            "STELLAR_ASSETS",
            "needs STELLAR_CONTRACT_IDS and STELLAR_RPC_URL",
        ),
    ];
    let unmet = needs
        .into_iter()
        .find(|(name, _)| source.text(name).is_some());
    unmet.map_or(Ok(()), |(name, problem)| {
        Err(ConfigError::setting(name, problem))
    })
}

fn contracts(source: &Source) -> Result<Vec<String>, ConfigError> {
    let is_valid = |id: &String| id.parse::<ContractId>().is_ok();
    let mut contracts: Vec<String> = source
        .list("STELLAR_CONTRACT_IDS")
        .into_iter()
        .map(str::to_uppercase)
        .collect();
    if contracts.is_empty() {
        let backends = BACKENDS_CONTRACT_NAMES
            .into_iter()
            .filter_map(|name| source.foreign(name));
        contracts.extend(backends.map(str::to_uppercase).filter(is_valid));
    }
    contracts.sort();
    contracts.dedup();
    if contracts.iter().all(is_valid) {
        Ok(contracts)
    } else {
        Err(ConfigError::setting(
            "STELLAR_CONTRACT_IDS",
            "must list contract ids, with commas: 56 characters that start with C",
        ))
    }
}

fn assets(source: &Source) -> Result<Vec<Asset>, ConfigError> {
    let is_valid = |asset: &Asset| {
        asset.is_native()
            || asset
                .issuer
                .as_ref()
                .is_some_and(|issuer| issuer.parse::<AccountId>().is_ok())
    };
    let assets: Option<_> = source
        .list("STELLAR_ASSETS")
        .into_iter()
        .map(|text| Asset::requested(text, None).ok().filter(is_valid))
        .collect();
    assets.ok_or_else(|| {
        ConfigError::setting(
            "STELLAR_ASSETS",
            "must list XLM or CODE:ISSUER, with commas; an issuer starts with G",
        )
    })
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), ConfigError> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    let (name, mut value): (HeaderName, HeaderValue) = parsed.ok_or_else(|| {
        ConfigError::setting("STELLAR_RPC_HEADER", "must look like X-Api-Key: secret")
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}
