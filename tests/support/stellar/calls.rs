//! The rules of June's contract for funding, releasing and refunding.
//!
//! A call that passes them gives a recorded transaction, with the call's own parties, number,
//! token and amount. Like the recording, it keeps no balances.

use std::collections::HashMap;

use stellar_xdr::*;

use super::{ChainTransaction, RECORDING, address, recorded, set_field, symbol, tuple};

type Storage = HashMap<String, String>;

/// What the call would do, or why the contract refuses it. Only `signer` has authorised it.
pub fn carry_out(
    call: &InvokeContractArgs,
    signer: &ScVal,
    storage: &Storage,
) -> Result<ChainTransaction, &'static str> {
    if call.contract_address.to_string() != address("escrowContract") {
        return Err("there is no such contract");
    }
    // Each function's first argument is the party that must sign.
    if call.args.first() != Some(signer) {
        return Err("the caller has not signed");
    }

    let function = call.function_name.to_utf8_string_lossy();
    match (function.as_str(), call.args.as_slice()) {
        ("create_escrow", arguments) => create(arguments, storage),
        ("release_escrow", [caller, ScVal::U64(number)]) => release(caller, *number, storage),
        ("refund_escrow", [caller, ScVal::U64(number)]) => refund(caller, *number, storage),
        _ => Err("there is no such function"),
    }
}

fn create(arguments: &[ScVal], storage: &Storage) -> Result<ChainTransaction, &'static str> {
    let [sender, recipient, driver, ScVal::U64(number), token, amount] = arguments else {
        return Err("the arguments are wrong");
    };
    if stored(*number, storage).is_some() {
        return Err("the number is used");
    }

    let mut funding = recorded("fund-1")
        .for_number(*number)
        .storing("sender", sender.clone())
        .storing("recipient", recipient.clone())
        .storing("driver", driver.clone())
        .storing("token", token.clone())
        .storing("amount", amount.clone())
        .storing("created_at", jsonwebtoken::get_current_timestamp().into());

    let contract = party("escrowContract");
    set_transfer(&mut funding.events[0], token, [sender, &contract], amount)?;
    funding.edit(1, |event| {
        event.data = tuple(vec![sender.clone(), recipient.clone(), amount.clone()]);
    });
    Ok(funding)
}

fn release(
    caller: &ScVal,
    number: u64,
    storage: &Storage,
) -> Result<ChainTransaction, &'static str> {
    let record = locked_for(caller, "recipient", number, storage)?;
    let token = field(&record, "token");
    let driver = field(&record, "driver");

    let amount = i128::try_from(field(&record, "amount")).unwrap();
    let fee = amount * i128::from(RECORDING["platformFeeBps"].as_i64().unwrap()) / 10_000;
    let earned = ScVal::from(amount - fee);
    let fee = ScVal::from(fee);

    let contract = party("escrowContract");
    let admin = party("admin");
    let mut release = settling("release-1", number, record, "Released");
    set_transfer(
        &mut release.events[0],
        &token,
        [&contract, &driver],
        &earned,
    )?;
    set_transfer(&mut release.events[1], &token, [&contract, &admin], &fee)?;
    release.edit(2, |event| event.data = tuple(vec![driver, earned, fee]));
    Ok(release)
}

fn refund(
    caller: &ScVal,
    number: u64,
    storage: &Storage,
) -> Result<ChainTransaction, &'static str> {
    let record = locked_for(caller, "sender", number, storage)?;
    let token = field(&record, "token");
    let sender = field(&record, "sender");
    let amount = field(&record, "amount");

    let contract = party("escrowContract");
    let mut refund = settling("refund-2", number, record, "Refunded");
    set_transfer(&mut refund.events[0], &token, [&contract, &sender], &amount)?;
    refund.edit(1, |event| event.data = tuple(vec![sender, amount]));
    Ok(refund)
}

/// The record, if it is locked and the caller is the admin or has this role in it.
fn locked_for(
    caller: &ScVal,
    role: &str,
    number: u64,
    storage: &Storage,
) -> Result<ContractDataEntry, &'static str> {
    let record = stored(number, storage).ok_or("there is no such escrow")?;
    if *caller != field(&record, role) && *caller != party("admin") {
        return Err("the caller may not do this");
    }
    if field(&record, "status") != tuple(vec![symbol("Locked")]) {
        return Err("the escrow is not locked");
    }
    Ok(record)
}

fn settling(name: &str, number: u64, before: ContractDataEntry, status: &str) -> ChainTransaction {
    let mut after = before.clone();
    set_field(&mut after.val, "status", tuple(vec![symbol(status)]));

    ChainTransaction {
        entries: vec![(Some(before), after)],
        ..recorded(name).for_number(number)
    }
}

fn set_transfer(
    event: &mut ContractEvent,
    token: &ScVal,
    [from, to]: [&ScVal; 2],
    amount: &ScVal,
) -> Result<(), &'static str> {
    let (role, asset) = if *token == party("usdcToken") {
        ("usdcToken", format!("USDC:{}", address("usdcIssuer")))
    } else if *token == party("xlmToken") {
        ("xlmToken", "native".to_owned())
    } else {
        return Err("there is no such token");
    };
    let asset = ScVal::String(ScString(asset.try_into().unwrap()));
    let topics = vec![symbol("transfer"), from.clone(), to.clone(), asset];

    event.contract_id = Some(address(role).parse().unwrap());
    event.body = ContractEventBody::V0(ContractEventV0 {
        topics: topics.try_into().unwrap(),
        data: amount.clone(),
    });
    Ok(())
}

fn stored(number: u64, storage: &Storage) -> Option<ContractDataEntry> {
    let (key, _) = recorded("fund-1").for_number(number).storage().next()?;
    match LedgerEntryData::from_xdr_base64(storage.get(&key)?, Limits::none()) {
        Ok(LedgerEntryData::ContractData(record)) => Some(record),
        _ => None,
    }
}

fn field(record: &ContractDataEntry, name: &str) -> ScVal {
    let ScVal::Map(Some(fields)) = &record.val else {
        panic!("an escrow's record is a map")
    };
    let found = fields.iter().find(|field| field.key == symbol(name));
    found.unwrap().val.clone()
}

fn party(role: &str) -> ScVal {
    ScVal::Address(address(role).parse().unwrap())
}
