//! Verification on the Stellar network.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use stellar_xdr::{AccountId, AssetCode, ContractId};
use url::Url;

use super::{ConfigError, Source};
use crate::domain::Asset;

const MAX_SYMBOL_BYTES: usize = 32;

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct ChainConfig {
    /// Providers put API keys in the URL, so it is never shown.
    pub rpc_url: Url,
    pub fund_event: String,
    pub release_event: String,
    pub refund_event: String,
    pub headers: HeaderMap,
    /// The real escrow contracts. With any, transactions are proved in full and the contracts are followed.
    pub contracts: Vec<String>,
    /// Empty allows any real asset.
    pub assets: Vec<Asset>,
    pub poll_interval: Duration,
    /// Zero is never.
    pub reconcile_interval: Duration,
}

impl ChainConfig {
    pub fn read(source: &Source) -> Result<Option<Self>, ConfigError> {
        let (contracts, assets) = (contracts(source)?, assets(source)?);
        if contracts.is_empty() && !assets.is_empty() {
            return Err(ConfigError::setting("STELLAR_ASSETS", "needs STELLAR_CONTRACT_IDS"));
        }
        let Some(text) = source.text("STELLAR_RPC_URL") else {
            let is_needed = !contracts.is_empty();
            return if is_needed {
                Err(ConfigError::setting("STELLAR_CONTRACT_IDS", "needs STELLAR_RPC_URL"))
            } else {
                Ok(None)
            };
        };
        let rpc_url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| ConfigError::setting("STELLAR_RPC_URL", "must be an http:// or https:// URL"))?;
        Ok(Some(Self {
            rpc_url,
            fund_event: symbol(source, "STELLAR_FUND_EVENT", "escrow_funded")?,
            release_event: symbol(source, "STELLAR_RELEASE_EVENT", "escrow_released")?,
            refund_event: symbol(source, "STELLAR_REFUND_EVENT", "escrow_refunded")?,
            headers: source.text("STELLAR_RPC_HEADER").map(header).transpose()?.into_iter().collect(),
            poll_interval: source.millis("STELLAR_POLL_INTERVAL_MS", 5000, 10..=600_000)?,
            reconcile_interval: source.millis("RECONCILE_INTERVAL_MS", 600_000, 0..=604_800_000)?,
            contracts,
            assets,
        }))
    }
}

fn contracts(source: &Source) -> Result<Vec<String>, ConfigError> {
    let mut contracts: Vec<String> =
        source.list("STELLAR_CONTRACT_IDS").into_iter().map(str::to_uppercase).collect();
    contracts.sort();
    contracts.dedup();
    if contracts.iter().all(|id| id.parse::<ContractId>().is_ok()) {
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
        asset.code.parse::<AssetCode>().is_ok()
            && asset.issuer.as_ref().is_none_or(|issuer| issuer.parse::<AccountId>().is_ok())
    };
    let assets: Option<_> =
        source.list("STELLAR_ASSETS").into_iter().map(|text| Asset::parse(text).filter(is_valid)).collect();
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
    let (name, mut value): (HeaderName, HeaderValue) = parsed
        .ok_or_else(|| ConfigError::setting("STELLAR_RPC_HEADER", "must look like X-Api-Key: secret"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

fn symbol(source: &Source, name: &'static str, default: &str) -> Result<String, ConfigError> {
    let text = source.text(name).unwrap_or(default);
    if text.len() <= MAX_SYMBOL_BYTES && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        Ok(text.to_owned())
    } else {
        Err(ConfigError::setting(name, "must be a Soroban symbol: up to 32 letters, digits and underscores"))
    }
}
