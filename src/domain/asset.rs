//! Assets on the Stellar network.

use std::fmt;

use serde::{Deserialize, Serialize};

const NATIVE_CODE: &str = "XLM";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Asset {
    pub code: String,
    /// None for the native asset, and where a record does not say.
    pub issuer: Option<String>,
}

impl Asset {
    /// The one spelling that the backend stores: in upper case, and `XLM` for the native asset.
    pub fn canonical(code: &str, issuer: Option<&str>) -> Self {
        let issuer = issuer.map(str::trim).filter(|issuer| !issuer.is_empty());
        let code = if issuer.is_none() && is_native(code) { NATIVE_CODE } else { code.trim() };
        Self { code: code.to_uppercase(), issuer: issuer.map(str::to_owned) }
    }

    /// Reads `CODE:ISSUER`, and `native` or `XLM`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some((code, issuer)) => {
                Some(Self { code: code.trim().to_owned(), issuer: Some(issuer.trim().to_owned()) })
            }
            None => is_native(text).then(|| Self::canonical(text, None)),
        }
    }

    /// Anyone can issue an asset called XLM, so that code without an issuer means only the native one.
    pub fn is_native(&self) -> bool {
        self.issuer.is_none() && is_native(&self.code)
    }

    /// Whether this is what a caller or a record means. Without an issuer, `name` fits any that has its code.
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

fn is_native(code: &str) -> bool {
    [NATIVE_CODE, "native"].iter().any(|name| code.trim().eq_ignore_ascii_case(name))
}

/// The backend stores codes in upper case, whatever it was sent, so letter case does not count.
pub fn is_same_code(one: &str, other: &str) -> bool {
    Asset::canonical(one, None) == Asset::canonical(other, None)
}
