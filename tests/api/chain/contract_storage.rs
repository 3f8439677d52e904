//! The contract's own records, as `check` compares them and an operator reads them.

use super::{executed, proving};
use crate::support::{admin::record_path, stellar::*, *};

#[tokio::test]
async fn check_compares_escrows_with_the_contracts_storage_in_batches() {
    let (world, node, app) = proving(&[]).await;
    let mut ids = Vec::new();
    for number in [1, 8, 11, 2] {
        ids.push(node.fund(&app, number).await.0.to_hex());
    }
    executed(&node, "release-1");
    executed(&node, "freeze-8");
    world
        .set(
            "escrows",
            ids[2].parse::<ObjectId>().unwrap(),
            doc! { "amount": 56 },
        )
        .await;
    let stored = |number: i64, asset: &str| doc! { "contractId": address("escrowContract"), "onChainId": number, "amount": 100, "asset": asset };
    executed(&node, "fund-10-imitation-token");
    ids[3] = world
        .escrow_with(stored(10, "XLM"), doc! {})
        .await
        .to_string();
    ids.push(
        world
            .escrow_with(stored(99, "USDC"), doc! {})
            .await
            .to_string(),
    );
    for number in 100..400 {
        node.execute(&recorded("fund-1").for_number(number));
        world
            .escrow_with(stored(number as i64, "USDC"), doc! {})
            .await;
    }

    let (code, output) = world
        .run_with(&["check", "--json"], &node.full_proof())
        .await;

    let chain = serde_json::from_str::<Value>(&output).unwrap()["chain"].take();
    let mut differing: Vec<String> =
        serde_json::from_value(chain["differing"]["ids"].clone()).unwrap();
    differing.sort();
    ids.sort();
    assert_eq!((code, &chain["compared"], differing), (1, &json!(306), ids));
    assert!(
        node.calls("getLedgerEntries") < 10,
        "many escrows share a call"
    );
}

#[tokio::test]
async fn check_knows_an_asset_whose_code_is_in_mixed_case_and_a_number_that_is_recorded_twice() {
    use sha2::Digest;
    use stellar_xdr::*;
    let (world, node, _app) = proving(&[]).await;
    let asset = AlphaNum12 {
        asset_code: "yUSDC".parse().unwrap(),
        issuer: address("usdcIssuer").parse().unwrap(),
    };
    let preimage = HashIdPreimage::ContractId(HashIdPreimageContractId {
        network_id: Hash(
            sha2::Sha256::digest(RECORDING["networkPassphrase"].as_str().unwrap()).into(),
        ),
        contract_id_preimage: ContractIdPreimage::Asset(Asset::CreditAlphanum12(asset)),
    });
    let token = ContractId(Hash(
        sha2::Sha256::digest(preimage.to_xdr(Limits::none()).unwrap()).into(),
    ));
    node.execute(&recorded("fund-1").storing("token", ScVal::Address(ScAddress::Contract(token))));
    let stored = doc! { "contractId": address("escrowContract"), "onChainId": 1, "amount": 100, "asset": "YUSDC", "assetIssuer": address("usdcIssuer") };
    for _ in 0..2 {
        world.escrow_with(stored.clone(), doc! {}).await;
    }

    let chain = node.check(&world, &node.full_proof()).await;

    assert_eq!(
        [&chain["compared"], &chain["differing"]["count"]],
        [2, 0],
        "{chain}"
    );
}

#[tokio::test]
async fn the_contracts_record_is_read_as_it_is_now_whatever_the_books_say() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    app.get(&record_path(1))
        .await
        .fails(404, "escrow_not_found");

    node.execute(&recorded("fund-1"));

    let locked = json!({
        "status": "Locked", "amountText": "100", "token": address("usdcToken"), "payer": address("sender"),
        "driver": address("driver"),
    });
    assert_eq!(
        app.get(&record_path(1)).await.is(200).body["data"]["record"],
        locked
    );
    node.execute(&recorded("release-1"));
    assert_eq!(
        app.get(&record_path(1)).await.is(200).body["data"]["record"]["status"],
        "Released"
    );
    for contract in [address("anotherContract"), "C-nonsense"] {
        app.get(&format!("/api/v1/admin/contracts/{contract}/escrows/1"))
            .await
            .fails(404, "escrow_not_found");
    }
    node.suffer(Some(Trouble::Answers(503, String::new())));
    app.get(&record_path(1))
        .await
        .fails(503, "chain_unavailable");
}

#[tokio::test]
async fn without_proof_there_is_no_record_on_chain() {
    let world = World::new().await;
    let app = world.app().await;

    app.get(&record_path(1))
        .await
        .fails(404, "escrow_not_found");
}
