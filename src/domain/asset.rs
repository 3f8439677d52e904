//! Assets on the Stellar network.

use std::fmt;

use serde::{Deserialize, Serialize};

const NATIVE_CODE: &str = "XLM";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asset {
    pub code: String,
    /// None for the native asset.
    pub issuer: Option<String>,
}

impl Asset {
    /// Reads `CODE:ISSUER`, and `native` or `XLM`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some((code, issuer)) => {
                Some(Self { code: code.trim().to_owned(), issuer: Some(issuer.trim().to_owned()) })
            }
            None => is_native(text).then(|| Self { code: NATIVE_CODE.to_owned(), issuer: None }),
        }
    }

    /// Whether this is what a caller or a record means. Anyone can issue an asset called XLM, so
    /// that code without an issuer means only the native one.
    pub fn is_named(&self, code: &str, issuer: Option<&str>) -> bool {
        match (issuer, &self.issuer) {
            (None, None) => is_native(code),
            (None, Some(_)) => !is_native(code) && is_same_asset(code, &self.code),
            (Some(_), own) => own.as_deref() == issuer && is_same_asset(code, &self.code),
        }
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
    is_same_asset(code, NATIVE_CODE) || is_same_asset(code, "native")
}

/// The backend stores codes in upper case, whatever it was sent, so letter case does not count.
pub fn is_same_asset(one: &str, other: &str) -> bool {
    one.trim().to_uppercase() == other.trim().to_uppercase()
}
