//! A transaction hash, and when two of them are the same.

use serde::{Deserialize, Serialize};

use super::id::is_word;

/// A hash as it was sent. Spellings of one 64-digit hex hash share a [`TxHash::key`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TxHash {
    sent: String,
    key: String,
}

impl TxHash {
    pub fn parse(text: &str) -> Option<Self> {
        let sent = text.trim();
        if !is_word(sent) {
            return None;
        }

        Some(Self {
            sent: sent.to_owned(),
            key: Self::key_of(sent),
        })
    }

    /// What makes a hash unique: bare lower-case digits for a hex hash, otherwise the text itself.
    pub fn key_of(text: &str) -> String {
        match hex_digits(text) {
            Some(digits) => digits.to_ascii_lowercase(),
            None => text.to_owned(),
        }
    }

    pub fn as_sent(&self) -> &str {
        &self.sent
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_hex(&self) -> bool {
        hex_digits(&self.key).is_some()
    }

    pub fn same_as(&self, stored: &str) -> bool {
        Self::key_of(stored) == self.key
    }

    /// The forms in which another program may have stored this hash.
    pub fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.sent.clone()];
        if !self.is_hex() {
            return spellings;
        }

        let lower = self.key.clone();
        let upper = self.key.to_ascii_uppercase();
        let others = [
            format!("0x{lower}"),
            format!("0x{upper}"),
            format!("0X{upper}"),
            lower,
            upper,
        ];
        spellings.extend(others.into_iter().filter(|other| *other != self.sent));
        spellings
    }
}

/// The digits of a 64-digit hex hash, without any `0x`.
fn hex_digits(text: &str) -> Option<&str> {
    let digits = text
        .strip_prefix("0x")
        .or_else(|| text.strip_prefix("0X"))
        .unwrap_or(text);

    let is_hash = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { Some(digits) } else { None }
}
