//! Assets on the Stellar network.

use std::fmt;

use serde::{Deserialize, Serialize};

const NATIVE_CODE: &str = "XLM";
const MAX_CODE_LENGTH: usize = 12;
const ADDRESS_LENGTH: usize = 56;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Asset {
    pub code: String,
    /// None for the native asset, and where a record does not say.
    pub issuer: Option<String>,
}

impl Asset {
    /// The one way in which an asset is read, from a request, a record or the chain. `CODE:ISSUER`
    /// names both, and `native` is `XLM`. The code keeps its letter case, which counts on chain.
    pub fn read(text: &str, issuer: Option<&str>) -> Self {
        let (code, joined_issuer) = text.split_once(':').unwrap_or((text, ""));
        let code = code.trim();
        let issuer = match issuer.map(str::trim) {
            None | Some("") => joined_issuer.trim(),
            Some(issuer) => issuer,
        };

        let issuer = match issuer.len() {
            0 => None,
            ADDRESS_LENGTH => Some(issuer.to_uppercase()),
            _ => Some(issuer.to_owned()),
        };
        let is_named_native = issuer.is_none() && code.eq_ignore_ascii_case("native");
        let code = if is_named_native { NATIVE_CODE } else { code };

        Self {
            code: code.to_owned(),
            issuer,
        }
    }

    /// With its code in upper case, as the backend stores it.
    pub fn canonical(text: &str, issuer: Option<&str>) -> Self {
        let Self { code, issuer } = Self::read(text, issuer);
        Self {
            code: code.to_uppercase(),
            issuer,
        }
    }

    /// Reads the asset of a request. Unlike a stored one, it must be an asset that can exist.
    pub fn requested(text: &str, issuer: Option<&str>) -> Result<Self, &'static str> {
        let asset = Self::read(text, issuer);
        let joined_issuer = Self::read(text, None).issuer;

        let has_valid_code = (1..=MAX_CODE_LENGTH).contains(&asset.code.len())
            && asset.code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let has_stray_colon = match &joined_issuer {
            Some(issuer) => issuer.contains(':'),
            None => text.contains(':'),
        };
        if !has_valid_code || has_stray_colon {
            return Err("asset must be a code of 1 to 12 letters and digits, or CODE:ISSUER");
        }

        if joined_issuer.is_some() && joined_issuer != asset.issuer {
            return Err("asset and assetIssuer name different issuers");
        }
        if asset.code.eq_ignore_ascii_case("native") {
            return Err("asset is native, which has no issuer");
        }
        Ok(asset)
    }

    /// Whether it says which token it is: it is the native one, or has an issuer.
    pub fn is_exact(&self) -> bool {
        self.issuer.is_some() || self.is_native()
    }

    /// As a filter: without an issuer, it finds every asset that has its code.
    pub fn finds(&self, other: &Self) -> bool {
        is_same_code(&self.code, &other.code)
            && (self.issuer.is_none() || self.issuer == other.issuer)
    }

    /// Anyone can issue an asset called XLM, so that code without an issuer means only the native
    /// one.
    pub fn is_native(&self) -> bool {
        self.issuer.is_none() && is_same_code(&self.code, NATIVE_CODE)
    }

    /// Whether this is what a caller or a record means. Without an issuer, `name` fits any that has
    /// its code.
    pub fn is_meant_by(&self, name: &Self) -> bool {
        is_same_code(&self.code, &name.code)
            && (self.issuer == name.issuer || (name.issuer.is_none() && !name.is_native()))
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.issuer {
            Some(issuer) => write!(f, "{}:{issuer}", self.code),
            None => f.write_str(&self.code),
        }
    }
}

/// The backend stores codes in upper case, whatever it was sent, so letter case does not count.
pub fn is_same_code(one: &str, other: &str) -> bool {
    Asset::canonical(one, None).code == Asset::canonical(other, None).code
}
