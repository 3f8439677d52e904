//! The call that a dry run of a release or a refund returns.

use super::{id_of, proving};
use crate::support::{client::funding, orders::*, signing::*, stellar::*, *};

async fn ask(caller: &Client, action: &str, id: &str) -> Reply {
    let route = format!("{action}?dryRun=true");
    caller.post(&route, &json!({ "escrowId": id })).await
}

#[tokio::test]
async fn the_recipient_is_told_to_release_and_the_sender_to_refund() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let recipient = json!({ "recipient": address("recipient") });
    let prepared = order.prepare_with(recipient).await;
    let id = id_of(prepared.is(201));
    let early = ask(&order.customer, "release", &id).await;
    early.fails(409, "invalid_state");
    node.publish(&signed(prepared.call()));
    order.becomes_funded(&world).await;

    for (action, function, caller) in [
        ("release", "release_escrow", "recipient"),
        ("refund", "refund_escrow", "sender"),
    ] {
        let expected = json!({
            "contractId": address("escrowContract"),
            "networkPassphrase": RECORDING["networkPassphrase"],
            "function": function,
            "arguments": {
                "caller": address(caller),
                "delivery_id": number_in(prepared.call()).to_string(),
            },
        });
        let reply = ask(&order.customer, action, &id).await;
        assert_eq!(*reply.is(200).call(), expected);
    }

    // The books do not know of this yet, and the contract would refuse a second release.
    let release = release_of(prepared.call());
    node.execute(&release);
    for action in ["release", "refund"] {
        let late = ask(&order.customer, action, &id).await;
        late.fails(409, "already_released");
    }
    let with_hash = json!({ "escrowId": id, "transactionHash": release.hash });
    for route in ["release?dryRun=true", "release"] {
        let reply = order.customer.post(route, &with_hash).await;
        assert_eq!(*reply.is(200).call(), Value::Null);
    }
}

#[tokio::test]
async fn without_proof_a_dry_run_has_no_call() {
    let world = World::new().await;
    let app = world.app().await;
    let id = world.escrow().await.to_string();

    assert_eq!(*ask(&app, "release", &id).await.is(200).call(), Value::Null);
}

#[tokio::test]
async fn a_holdback_is_no_release_and_has_its_own_call() {
    let addresses = &AUGUST["addresses"];
    let contract = addresses["escrowContract"].as_str().unwrap();
    let (_world, node, app) = proving(&[("STELLAR_CONTRACT_IDS", contract)]).await;
    let executed = |name: &str| {
        let transaction = recorded_in(&AUGUST, name);
        node.execute(&transaction);
        transaction.hash
    };
    let terms = json!({
        "contractId": contract,
        "amount": 10,
        "asset": "USDC",
        "assetIssuer": addresses["usdcIssuer"],
        "transactionHash": executed("fund-6"),
    });
    let id = id_of(app.post("fund", &funding(terms)).await.is(201));

    let holdback = executed("holdback-6");

    app.release(&id, &holdback).await.fails(409, "still_held");
    app.refund(&id, &holdback).await.fails(409, "still_held");
    assert_eq!(app.read(&id).await.escrow()["lockStatus"], "locked");
    for (action, function, caller) in [
        ("release", "release_holdback_escrow", "recipient"),
        ("refund", "refund_escrow", "sender"),
    ] {
        let reply = ask(&app, action, &id).await;
        let call = reply.is(200).call();
        assert_eq!(call["function"], function);
        let arguments = json!({ "caller": addresses[caller], "delivery_id": "6" });
        assert_eq!(call["arguments"], arguments);
    }

    let release = executed("release-6-from-holdback");
    app.release(&id, &release).await.is(200);
}
