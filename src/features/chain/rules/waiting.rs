//! A funding that was reported before its transaction was on chain.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::domain::{Caller, EscrowRef, Evidence, Fund, Operation, Request, Timestamp, TxHash};

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
pub const MAX_WAITING_PER_CUSTOMER: u16 = 20;
pub const MAX_WAITING_PER_STAFF: u16 = 10_000;

/// It is one caller's own, and reserves neither its hash nor its delivery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingFunding {
    /// As their token had it. Their account is read again when the transaction appears.
    pub caller: Caller,
    pub token_issued_at: Option<Timestamp>,
    pub request_id: String,
    pub funding: Fund,
    pub hash: TxHash,
    pub ledger: Option<u32>,
    pub expires_at: Timestamp,
}

impl WaitingFunding {
    pub fn new(caller: Caller, request_id: String, funding: Fund, evidence: Evidence) -> Self {
        let (hash, ledger, expires_at) = (
            evidence.hash,
            evidence.ledger,
            Timestamp::now().plus(LIFETIME),
        );
        Self {
            caller,
            token_issued_at: None,
            request_id,
            funding,
            hash,
            ledger,
            expires_at,
        }
    }
    /// The same for every repeat of the request.
    pub fn id(&self) -> String {
        let asked = json!([
            self.caller.user_id,
            self.hash.key(),
            self.ledger,
            self.funding
        ]);
        hex::encode(Sha256::digest(asked.to_string()))
    }

    pub fn request(&self) -> Request {
        Request {
            target: EscrowRef::Delivery(self.funding.delivery),
            operation: Operation::Fund(Box::new(self.funding.clone())),
            evidence: Some(Evidence::claimed(self.hash.clone(), self.ledger)),
        }
    }
}
