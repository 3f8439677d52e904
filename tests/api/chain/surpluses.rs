//! Whether a contract holds more than the books explain.

use super::proving;
use crate::support::{admin::data, stellar::*, *};

fn usdc() -> String {
    format!("USDC:{}", address("usdcIssuer"))
}

async fn first_open(app: &App) -> Value {
    data(app, "discrepancies").await["entries"][0].clone()
}

async fn acknowledge(app: &App) {
    let id = first_open(app).await["id"].take();
    let path = format!("discrepancies/{}/acknowledge", id.as_str().unwrap());
    let note = json!({ "note": "A gift" });
    app.admin_post(&path, &note).await.is(200);
}

async fn surplus_becomes(app: &App, amount: u64) {
    eventually(&format!("the surplus is {amount}"), async || {
        let entry = first_open(app).await;
        entry["kind"] == "contract_surplus" && entry["amount"] == amount
    })
    .await;
}

async fn assert_stays_quiet(world: &World, app: &App) {
    rounds(world, 2).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn a_release_that_moved_no_money_long_ago_is_found_and_its_held_record_is_named() {
    let world = World::new().await;
    let node = Node::start().await;
    let assets = usdc();
    let listed = [("STELLAR_ASSETS", assets.as_str())];
    node.forgets(&recorded("fund-1"));
    node.forgets(&recorded("fund-2"));
    node.holds(140);
    let transactions = [
        doc! { "type": "fund", "hash": recorded("fund-1").hash },
        doc! { "type": "release", "hash": new_hash() },
    ];
    let released = doc! {
        "amount": 100,
        "asset": "USDC",
        "lockStatus": "released",
        "transactions": transactions.to_vec(),
    };
    world
        .escrow_with(released, doc! { "status": "completed" })
        .await;
    let sound = doc! { "amount": 40, "asset": "USDC" };
    world.escrow_with(sound, doc! {}).await;

    let settings = [&node.full_proof()[..], &listed].concat();
    let (code, output) = world.run_with(&["check"], &settings).await;
    let app = node.app(&world, &[OFTEN, &listed].concat()).await;

    let failed: Vec<&str> = output
        .lines()
        .filter(|line| line.starts_with("FAIL"))
        .collect();
    assert_eq!((code, failed.len()), (1, 1), "{output}");
    assert!(failed[0].contains("Surpluses"), "{output}");
    assert!(failed[0].ends_with("the held number 1 (100)"), "{output}");

    surplus_becomes(&app, 100).await;
    let detail = first_open(&app).await["detail"].take();
    assert!(
        detail
            .as_str()
            .unwrap()
            .ends_with("the held number 1 (100)"),
        "{detail}"
    );

    node.forgets(&recorded("release-1"));
    node.holds(40);
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn with_no_listed_assets_a_surplus_is_found_in_one_whose_issuer_an_escrow_names() {
    let (world, node, app) = proving(OFTEN).await;
    node.forgets(&recorded("fund-1"));
    node.holds(100);

    let released = doc! {
        "amount": 100,
        "asset": "USDC",
        "assetIssuer": address("usdcIssuer"),
        "lockStatus": "released",
    };
    world.escrow_with(released, doc! {}).await;

    surplus_becomes(&app, 100).await;
}

#[tokio::test]
async fn an_acknowledged_surplus_passes_check_and_returns_only_if_it_grows() {
    let (world, node, app) = proving(OFTEN).await;
    let check = async || world.run_with(&["check"], &node.full_proof()).await;
    node.fund(&app, 1).await;
    node.holds(105);
    surplus_becomes(&app, 5).await;
    assert_eq!(check().await.0, 1);

    acknowledge(&app).await;

    for balance in [105, 103] {
        node.holds(balance);
        assert_stays_quiet(&world, &app).await;
        let (code, output) = check().await;
        assert_eq!(code, 0, "{output}");
    }

    // The part that has gone hides nothing.
    node.holds(104);
    surplus_becomes(&app, 4).await;
    let report = node.check(&world, &node.full_proof()).await;
    assert_eq!(report["surpluses"].as_array().unwrap().len(), 1, "{report}");
}

#[tokio::test]
async fn an_acknowledged_surplus_that_has_gone_does_not_hide_the_next() {
    let (world, node, app) = proving(OFTEN).await;
    node.fund(&app, 1).await;
    node.holds(150);
    surplus_becomes(&app, 50).await;
    acknowledge(&app).await;
    node.holds(100);
    assert_stays_quiet(&world, &app).await;

    node.holds(120);

    surplus_becomes(&app, 20).await;
}

#[tokio::test]
async fn a_funding_that_is_unread_or_unrecorded_is_no_surplus() {
    let world = World::new().await;
    let node = Node::start().await;
    let assets = usdc();
    let listed = [("STELLAR_ASSETS", assets.as_str())];
    let settings = [&node.full_proof()[..], &listed].concat();
    node.publish(&recorded("fund-1"));
    node.holds(100);

    // No follower has run yet.
    let report = node.check(&world, &settings).await;
    assert_eq!(report["unrecordedFundings"]["count"], 1, "{report}");
    assert_eq!(report["surpluses"], json!([]));

    // Many rounds begin between two polls.
    let slow = [("STELLAR_POLL_INTERVAL_MS", "1000")];
    let app = node.app(&world, &[OFTEN, &listed, &slow].concat()).await;
    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    rounds(&world, 1).await;
    node.publish(&recorded("fund-2"));
    node.holds(140);
    rounds(&world, 3).await;

    assert_eq!(
        app.discrepancies().await,
        ["unrecorded_funding 1", "unrecorded_funding 2"]
    );
    let ever_raised = doc! { "subject.kind": "contract_surplus" };
    assert_eq!(
        world.all("escrow_discrepancies", ever_raised.clone()).await,
        []
    );
    assert_eq!(node.check(&world, &settings).await["surpluses"], json!([]));

    node.holds(141);
    eventually("one more is a surplus", async || {
        world
            .all("escrow_discrepancies", ever_raised.clone())
            .await
            .len()
            == 1
    })
    .await;
}

#[tokio::test]
async fn an_escrow_without_an_issuer_or_a_real_contract_is_no_surplus() {
    let world = World::new().await;
    let node = Node::start().await;
    let assets = usdc();
    let listed = [("STELLAR_ASSETS", assets.as_str())];
    for stored in [
        doc! { "amount": 100, "asset": "USDC", "contractId": address("escrowContract") },
        doc! { "amount": 40, "asset": "USDC", "assetIssuer": address("usdcIssuer") },
        doc! { "amount": 7, "asset": "USDC", "contractId": null },
        doc! { "amount": 1000, "asset": "XLM" },
    ] {
        world.escrow_with(stored, doc! {}).await;
    }
    node.holds(147);

    let app = node.app(&world, &[OFTEN, &listed].concat()).await;

    rounds(&world, 1).await;
    assert_stays_quiet(&world, &app).await;
    let report = node
        .check(&world, &[&node.full_proof()[..], &listed].concat())
        .await;
    assert_eq!(report["surpluses"], json!([]));
    node.holds(148);
    surplus_becomes(&app, 1).await;
}

#[tokio::test]
async fn the_status_gives_each_balance_and_debt_as_of_the_last_round() {
    let assets = format!("{},XLM", usdc());
    let (world, node, app) = proving(&[OFTEN, &[("STELLAR_ASSETS", &assets)]].concat()).await;
    node.fund(&app, 5).await;
    node.holds(103);
    rounds(&world, 3).await;

    let status = data(&app, "status").await;

    let contract = address("escrowContract");
    let expected = json!([
        {
            "contractId": contract, "asset": "USDC", "assetIssuer": address("usdcIssuer"),
            "balance": 103, "balanceText": "103", "debt": 100.0000001, "debtText": "100.0000001",
        },
        {
            "contractId": contract, "asset": "XLM",
            "balance": 0, "balanceText": "0", "debt": 0, "debtText": "0",
        },
    ]);
    assert_eq!(status["chain"]["balances"], expected);
}
