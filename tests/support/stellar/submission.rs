//! What the node does for a wallet: accounts, `simulateTransaction` and `sendTransaction`.
//!
//! It takes one contract call to a transaction, authorised by the transaction's own account.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, get_current_timestamp};
use stellar_xdr::*;

use super::{ChainTransaction, Ledger, Node, calls::carry_out, network_id, success, v4};
use crate::support::{Value, json};

const INVALID_PARAMS: i32 = -32602;

/// A transaction with one contract call.
pub struct Submission {
    envelope: TransactionV1Envelope,
    hash: [u8; 32],
    source: Uint256,
    call: InvokeContractArgs,
    is_authorised: bool,
}

impl Submission {
    fn read(params: &Value) -> Option<Self> {
        let text = params["transaction"].as_str()?;
        let whole = TransactionEnvelope::from_xdr_base64(text, Limits::none()).ok()?;
        let hash = whole.hash(network_id()).ok()?;
        let TransactionEnvelope::Tx(envelope) = whole else {
            return None;
        };
        let MuxedAccount::Ed25519(source) = envelope.tx.source_account.clone() else {
            return None;
        };

        let [operation] = envelope.tx.operations.as_slice() else {
            return None;
        };
        let OperationBody::InvokeHostFunction(invocation) = operation.body.clone() else {
            return None;
        };
        let HostFunction::InvokeContract(call) = invocation.host_function else {
            return None;
        };

        Some(Self {
            is_authorised: invocation.auth.contains(&authorisation(&call)),
            envelope,
            hash,
            source,
            call,
        })
    }

    fn account(&self) -> AccountId {
        AccountId(PublicKey::PublicKeyTypeEd25519(self.source.clone()))
    }

    fn is_signed(&self) -> bool {
        // EdDSA in a JWT is plain Ed25519, which is how Stellar signs a transaction's hash.
        let key = DecodingKey::from_ed_der(&self.source.0);
        self.envelope.signatures.iter().any(|signed| {
            let signature = URL_SAFE_NO_PAD.encode(signed.signature.as_slice());
            jsonwebtoken::crypto::verify(&signature, &self.hash, &key, Algorithm::EdDSA)
                .unwrap_or(false)
        })
    }

    fn is_too_late(&self) -> bool {
        let Preconditions::Time(bounds) = &self.envelope.tx.cond else {
            return false;
        };
        (1..get_current_timestamp()).contains(&bounds.max_time.0)
    }
}

impl Node {
    /// Does nothing if the account exists.
    pub fn open_account(&self, account: &AccountId) {
        let mut ledger = self.ledger.lock().unwrap();
        if ledger.sequence(account).is_none() {
            ledger.set_sequence(account, 1);
        }
    }

    /// Carries out the transactions that wallets have sent.
    pub fn close_ledger(&self) {
        let mut ledger = self.ledger.lock().unwrap();
        for submission in std::mem::take(&mut ledger.queue) {
            ledger.apply(submission);
        }
    }
}

impl Ledger {
    pub(super) fn simulate(&self, params: &Value) -> Result<Value, i32> {
        let submission = Submission::read(params).ok_or(INVALID_PARAMS)?;
        if let Err(cause) = self.outcome(&submission) {
            let error = format!("HostError: {cause}");
            return Ok(json!({ "error": error, "latestLedger": self.latest }));
        }

        let result = json!({
            "auth": [encoded(&authorisation(&submission.call))],
            "xdr": encoded(&ScVal::Void),
        });
        Ok(json!({
            "results": [result],
            "transactionData": encoded(&SorobanTransactionData::default()),
            "minResourceFee": "0",
            "latestLedger": self.latest,
        }))
    }

    pub(super) fn send(&mut self, params: &Value) -> Result<Value, i32> {
        let submission = Submission::read(params).ok_or(INVALID_PARAMS)?;
        let mut reply = json!({
            "hash": hex::encode(submission.hash),
            "latestLedger": self.latest,
        });

        // The network queues one transaction for each account.
        let mut queue = self.queue.iter();
        let queued = queue.find(|other| other.source == submission.source);
        let status = match (self.fault(&submission), queued) {
            (Some(fault), _) => {
                reply["errorResultXdr"] = json!(encoded_result(fault));
                "ERROR"
            }
            (None, Some(other)) if other.hash == submission.hash => "DUPLICATE",
            (None, Some(_)) => "TRY_AGAIN_LATER",
            (None, None) => {
                self.queue.push(submission);
                "PENDING"
            }
        };
        reply["status"] = json!(status);
        Ok(reply)
    }

    fn fault(&self, submission: &Submission) -> Option<TransactionResultResult> {
        let Some(sequence) = self.sequence(&submission.account()) else {
            return Some(TransactionResultResult::TxNoAccount);
        };

        if submission.is_too_late() {
            Some(TransactionResultResult::TxTooLate)
        } else if submission.envelope.tx.seq_num.0 != sequence + 1 {
            Some(TransactionResultResult::TxBadSeq)
        } else if !submission.is_signed() {
            Some(TransactionResultResult::TxBadAuth)
        } else {
            None
        }
    }

    fn outcome(&self, submission: &Submission) -> Result<ChainTransaction, &'static str> {
        let signer = ScVal::Address(ScAddress::Account(submission.account()));
        carry_out(&submission.call, &signer, &self.storage)
    }

    /// A call that fails still uses up its sequence number.
    fn apply(&mut self, submission: Submission) {
        self.set_sequence(&submission.account(), submission.envelope.tx.seq_num.0);
        let hash = hex::encode(submission.hash);

        match self.outcome(&submission) {
            Ok(outcome) if submission.is_authorised => self.publish(&ChainTransaction {
                hash: hash.clone(),
                ledger: self.latest + 1,
                close_time: get_current_timestamp(),
                ..outcome
            }),
            _ => self.fail(&hash),
        }

        let envelope = TransactionEnvelope::Tx(submission.envelope);
        self.transactions.get_mut(&hash).unwrap()["envelopeXdr"] = json!(encoded(&envelope));
    }

    fn fail(&mut self, hash: &str) {
        self.latest += 1;
        let result = TransactionResultResult::TxFailed(VecM::default());

        let mut reply = success(&v4(Vec::new(), Vec::new()));
        reply["status"] = json!("FAILED");
        reply["ledger"] = json!(self.latest);
        reply["resultXdr"] = json!(encoded_result(result));
        self.transactions.insert(hash.to_owned(), reply);
    }

    fn sequence(&self, account: &AccountId) -> Option<i64> {
        let key = LedgerKey::Account(LedgerKeyAccount {
            account_id: account.clone(),
        });
        let stored = self.storage.get(&encoded(&key))?;
        match LedgerEntryData::from_xdr_base64(stored, Limits::none()) {
            Ok(LedgerEntryData::Account(entry)) => Some(entry.seq_num.0),
            _ => None,
        }
    }

    fn set_sequence(&mut self, account: &AccountId, sequence: i64) {
        self.store(&LedgerEntryData::Account(AccountEntry {
            account_id: account.clone(),
            seq_num: SequenceNumber(sequence),
            ..Default::default()
        }));
    }

    pub(super) fn store(&mut self, entry: &LedgerEntryData) {
        let key = encoded(&entry.to_key());
        self.storage.insert(key, encoded(entry));
    }
}

fn authorisation(call: &InvokeContractArgs) -> SorobanAuthorizationEntry {
    SorobanAuthorizationEntry {
        credentials: SorobanCredentials::SourceAccount,
        root_invocation: SorobanAuthorizedInvocation {
            function: SorobanAuthorizedFunction::ContractFn(call.clone()),
            sub_invocations: VecM::default(),
        },
    }
}

fn encoded_result(result: TransactionResultResult) -> String {
    encoded(&TransactionResult {
        result,
        ..Default::default()
    })
}

fn encoded(value: &impl WriteXdr) -> String {
    value.to_xdr_base64(Limits::none()).unwrap()
}
