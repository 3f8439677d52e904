//! The ways to name an escrow or a delivery.

use std::{fmt, str::FromStr};

use bson::oid::ObjectId;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MAX_WORD_BYTES: usize = 256;

/// A MongoDB ObjectId, as 24 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub ObjectId);

impl Id {
    /// The id of the escrow that funding this delivery creates. Deriving it lets MongoDB's own
    /// `_id` key enforce one escrow per delivery on every topology. Only the ObjectId's five
    /// random bytes are inverted, so distinct deliveries keep distinct, time-ordered ids.
    pub fn escrow_for_delivery(delivery: Id) -> Id {
        let mut bytes = delivery.0.bytes();
        for byte in &mut bytes[4..9] {
            *byte = !*byte;
        }
        Id(ObjectId::from_bytes(bytes))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Id {
    type Err = bson::error::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        ObjectId::parse_str(text.trim()).map(Id)
    }
}

// Plain hex in JSON, a real ObjectId in BSON.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?
                .parse()
                .map_err(de::Error::custom)
        } else {
            ObjectId::deserialize(deserializer).map(Id)
        }
    }
}

/// How a caller names an escrow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EscrowRef {
    Id(Id),
    Contract(String),
    Delivery(Id),
}

impl EscrowRef {
    pub fn id(&self) -> Option<Id> {
        if let Self::Id(id) = self {
            Some(*id)
        } else {
            None
        }
    }

    /// The escrow's id, as far as it is known without a look-up. A delivery's escrow has another id
    /// if the backend made it.
    pub fn likely_id(&self) -> Option<Id> {
        match self {
            Self::Delivery(delivery) => Some(Id::escrow_for_delivery(*delivery)),
            _ => self.id(),
        }
    }

    pub fn contract(&self) -> Option<&String> {
        if let Self::Contract(contract) = self {
            Some(contract)
        } else {
            None
        }
    }

    /// Reads an `escrowId`: an ObjectId in either letter case, or a contract id.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        match text.parse() {
            Ok(id) => Some(Self::Id(id)),
            Err(_) if is_contract_id(text) => Some(Self::Contract(text.to_owned())),
            Err(_) => None,
        }
    }
}

/// Starts with `C`, and is not 24 hex digits: those are always an ObjectId.
pub fn is_contract_id(text: &str) -> bool {
    text.starts_with('C') && is_word(text) && text.parse::<Id>().is_err()
}

/// 1 to 256 printable ASCII characters without spaces.
pub fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}
