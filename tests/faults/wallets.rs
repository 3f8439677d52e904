//! The customers' wallets, which sign the call that they are given.

use std::sync::Mutex;

use stellar_xdr::{AccountId, Limits, PublicKey, ReadXdr, ScVal, WriteXdr};

use crate::{
    history::Payment,
    support::{
        ObjectId, Value,
        stellar::{AUGUST, ChainTransaction, MAY, Node, RECORDING, address, recorded_in, symbol},
    },
};

/// What each escrow on chain holds, as in the recordings.
pub const AMOUNT: i64 = 100;
const UNITS: i64 = AMOUNT * 10_000_000;

pub fn versions() -> [&'static Value; 3] {
    [&MAY, &RECORDING, &AUGUST]
}

/// A recorded transaction for this escrow, in a ledger that has just closed.
pub fn just_now(version: &Value, name: &str, number: u64) -> ChainTransaction {
    let close_time = bson::DateTime::now().timestamp_millis().unsigned_abs() / 1000;
    ChainTransaction {
        close_time,
        ..recorded_in(version, name).for_number(number)
    }
}

/// The call that `prepare` returned.
pub struct Call {
    pub version: &'static Value,
    pub number: u64,
    pub payer: String,
}

impl Call {
    /// Only the number and the payer can differ from the recording's, so the other terms must agree.
    pub fn read(call: &Value) -> Self {
        let version = versions()
            .into_iter()
            .find(|version| version["addresses"]["escrowContract"] == call["contractId"])
            .unwrap_or_else(|| panic!("no listed contract is in {call}"));
        let addresses = &version["addresses"];
        let arguments = &call["arguments"];

        assert_eq!(call["function"], "create_escrow");
        assert_eq!(arguments["recipient"], addresses["recipient"]);
        assert_eq!(arguments["driver"], addresses["driver"]);
        assert_eq!(arguments["token"], addresses["usdcToken"]);
        assert_eq!(arguments["amount"], UNITS.to_string());

        Self {
            version,
            number: arguments["delivery_id"].as_str().unwrap().parse().unwrap(),
            payer: arguments["sender"].as_str().unwrap().to_owned(),
        }
    }

    /// The recorded transaction of this name, for this call's escrow.
    pub fn transaction(&self, name: &str) -> ChainTransaction {
        let mut transaction = just_now(self.version, name, self.number);
        for event in &mut transaction.events {
            *event = self.with_payer(event);
        }
        for (before, after) in &mut transaction.entries {
            *before = before.as_ref().map(|entry| self.with_payer(entry));
            *after = self.with_payer(after);
        }
        transaction
    }

    /// Each version has the sender in other places, so its key is replaced wherever it is.
    fn with_payer<T: ReadXdr + WriteXdr>(&self, value: &T) -> T {
        let recorded = hex::encode(value.to_xdr(Limits::none()).unwrap());
        let changed = recorded.replace(&key_of(address("sender")), &key_of(&self.payer));
        T::from_xdr(hex::decode(changed).unwrap(), Limits::none()).unwrap()
    }
}

fn key_of(account: &str) -> String {
    let AccountId(PublicKey::PublicKeyTypeEd25519(key)) = account.parse().unwrap();
    hex::encode(key.0)
}

#[derive(Default)]
pub struct Wallets {
    payments: Mutex<Vec<Payment>>,
}

impl Wallets {
    /// Gives the hash, unless the contract has the number already.
    pub fn pay(&self, node: &Node, delivery: ObjectId, call: &Call) -> Option<String> {
        let funding = call.transaction("fund-1");

        // While this is held, no other wallet can take the number.
        let mut payments = self.payments.lock().unwrap();
        if has_its_record(node, &funding) {
            return None;
        }

        node.publish_next(&funding);
        payments.push(Payment {
            delivery,
            number: call.number.to_string(),
            hash: funding.hash.clone(),
        });
        Some(funding.hash)
    }

    pub fn payments(&self) -> Vec<Payment> {
        self.payments.lock().unwrap().clone()
    }
}

fn has_its_record(node: &Node, funding: &ChainTransaction) -> bool {
    let is_record =
        |key: &ScVal| matches!(key, ScVal::Vec(Some(key)) if key[0] == symbol("Escrow"));
    let mut stored = funding.entries.iter().zip(funding.storage());
    let (_, (key, _)) = stored
        .find(|((_, entry), _)| is_record(&entry.key))
        .unwrap();

    node.ledger.lock().unwrap().storage.contains_key(&key)
}
