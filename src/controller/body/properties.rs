//! Property tests of input parsing.

use proptest::prelude::*;
use serde_json::json;

use super::parse;
use crate::{
    controller::escrow::{fund::FundBody, settle::SettleBody},
    domain::{Amount, ErrorCode, EscrowRef, Operation, Request},
    service::Error,
};

fn release(body: &str) -> Result<Request, Error> {
    parse::<SettleBody>(body.as_bytes())?.into_release(false)
}

fn funded_amount(json: &str) -> Result<Amount, Error> {
    let body = format!(
        r#"{{
            "deliveryId": "507f191e810c19729de860ea", "contractId": "C1",
            "transactionHash": "h", "asset": "XLM", "amount": {json}
        }}"#
    );
    let request = parse::<FundBody>(body.as_bytes())?.into_request(false)?;

    match request.operation {
        Operation::Fund(funding) => Ok(funding.amount),
        other => panic!("{other:?}"),
    }
}

proptest! {
    #![proptest_config(crate::domain::properties::config(256))]

    #[test]
    fn any_value_is_read_or_refused_as_invalid(
        value in r#"\PC{0,40}|"?[-+]?[0-9.]{0,40}([eE][-+]?[0-9]{1,22})?"?"#,
    ) {
        let body = format!(r#"{{"escrowId":"C1","transactionHash":"h","ledger":{value}}}"#);
        let errors = [release(&value).err(), release(&body).err(), funded_amount(&value).err()];

        for error in errors.into_iter().flatten() {
            prop_assert_eq!(error.code(), ErrorCode::InvalidRequest);
        }
    }

    #[test]
    fn every_way_to_write_a_release_means_the_same(
        id in "[0-9a-fA-F]{24}|C[0-9a-f]{23}",
        hash in "(0x|0X)?[0-9a-fA-F]{64}",
        ledger: u32,
        space in "[ \t\r\n\u{a0}]{0,2}",
    ) {
        let padded = |text: &str| format!("{space}{text}{space}");
        let spellings = [
            json!(ledger),
            json!(f64::from(ledger)),
            json!(padded(&ledger.to_string())),
        ];

        for written in spellings {
            let body = json!({
                "escrowId": padded(&id),
                "transactionHash": padded(&hash),
                "ledger": written,
                "other": 1,
            });
            let request = release(&body.to_string())?;

            let id = id.to_lowercase();
            prop_assert!(matches!(request.target, EscrowRef::Id(read) if read.to_string() == id));
            let evidence = request.evidence.unwrap();
            prop_assert_eq!(evidence.hash.as_sent(), &hash);
            prop_assert_eq!(evidence.hash.key(), hash[hash.len() - 64..].to_lowercase());
            prop_assert_eq!(evidence.ledger, Some(ledger));
        }
    }

    #[test]
    fn any_other_hash_is_its_own_key(hash in "[!-~]{1,63}|[!-~]{67,256}") {
        let request = release(&json!({ "escrowId": "C1", "transactionHash": hash }).to_string())?;
        prop_assert_eq!(request.evidence.unwrap().idempotency_key(), hash);
    }

    #[test]
    fn an_amount_keeps_every_digit_and_an_eighth_decimal_is_refused(
        units in 1..10_i128.pow(34),
        eighth in 1..=9,
    ) {
        let digits = format!("{}.{:07}", units / 10_000_000, units % 10_000_000);
        let amount = funded_amount(&digits)?;

        let shortest = digits.trim_end_matches('0').trim_end_matches('.');
        prop_assert_eq!(serde_json::to_string(&amount)?, shortest);
        prop_assert_eq!(amount, Amount::from_chain_units(units));
        let too_precise = format!("{digits}{eighth}");
        prop_assert!(funded_amount(&too_precise).is_err());
    }
}
