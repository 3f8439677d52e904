//! What a wallet makes of a call that the service gave it.

use stellar_xdr::{ContractEventBody, ScMap, ScVal};

use super::{
    Value,
    stellar::{ChainTransaction, address, recorded, tuple},
};

/// The number that a call names.
pub fn number_in(call: &Value) -> u64 {
    argument(call, "delivery_id").parse().unwrap()
}

/// The transaction of a `create_escrow` call in USDC. The node does not have it yet.
pub fn signed(call: &Value) -> ChainTransaction {
    assert_eq!(call["function"], "create_escrow");
    assert_eq!(call["contractId"], address("escrowContract"));
    assert_eq!(argument(call, "token"), address("usdcToken"));

    let units: i128 = argument(call, "amount").parse().unwrap();
    let mut changes = vec![(ScVal::from(1_000_000_000_i128), ScVal::from(units))];
    for party in ["sender", "recipient", "driver"] {
        changes.push((wallet(address(party)), wallet(argument(call, party))));
    }

    let mut transaction = recorded("fund-1").for_number(number_in(call));
    transaction.replace(&changes);
    transaction
}

/// The same call with one argument changed, as a careless or hostile payer would make it.
pub fn altered(call: &Value, name: &str, value: &str) -> Value {
    let mut call = call.clone();
    call["arguments"][name] = value.into();
    call
}

/// The release of the 100 USDC that this `create_escrow` call paid in.
pub fn release_of(call: &Value) -> ChainTransaction {
    let changes = ["sender", "recipient", "driver"]
        .map(|party| (wallet(address(party)), wallet(argument(call, party))));

    let mut transaction = recorded("release-1").for_number(number_in(call));
    transaction.replace(&changes);
    transaction
}

fn argument<'a>(call: &'a Value, name: &str) -> &'a str {
    call["arguments"][name].as_str().unwrap()
}

fn wallet(address: &str) -> ScVal {
    ScVal::Address(address.parse().unwrap())
}

impl ChainTransaction {
    /// Puts the second value of each pair wherever an event or a record has the first.
    fn replace(&mut self, changes: &[(ScVal, ScVal)]) {
        for event in &mut self.events {
            let ContractEventBody::V0(body) = &mut event.body;
            let topics = body.topics.iter().map(|topic| replaced(topic, changes));
            body.topics = Vec::from_iter(topics).try_into().unwrap();
            body.data = replaced(&body.data, changes);
        }

        for (before, after) in &mut self.entries {
            for entry in before.iter_mut().chain([after]) {
                entry.val = replaced(&entry.val, changes);
            }
        }
    }
}

fn replaced(value: &ScVal, changes: &[(ScVal, ScVal)]) -> ScVal {
    if let Some((_, new)) = changes.iter().find(|(old, _)| old == value) {
        return new.clone();
    }

    match value {
        ScVal::Vec(Some(items)) => {
            tuple(items.iter().map(|item| replaced(item, changes)).collect())
        }
        ScVal::Map(Some(fields)) => {
            let mut fields = fields.to_vec();
            for field in &mut fields {
                field.val = replaced(&field.val, changes);
            }
            ScVal::Map(Some(ScMap(fields.try_into().unwrap())))
        }
        other => other.clone(),
    }
}
