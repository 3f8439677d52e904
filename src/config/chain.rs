//! Verification on the Stellar network.

use url::Url;

use super::{ConfigError, Source};

const MAX_SYMBOL_BYTES: usize = 32;

#[derive(Clone)]
#[cfg_attr(test, derive(Debug))]
pub struct ChainConfig {
    /// Providers put API keys in the URL, so it is never shown.
    pub rpc_url: Url,
    pub fund_event: String,
    pub release_event: String,
    pub refund_event: String,
}

impl ChainConfig {
    pub fn read(source: &Source) -> Result<Option<Self>, ConfigError> {
        let Some(text) = source.text("STELLAR_RPC_URL") else {
            return Ok(None);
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
        }))
    }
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
