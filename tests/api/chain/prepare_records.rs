//! What preparing a payment stores, and what a prepared escrow costs while nobody pays.

use crate::support::{orders::*, signing::*, stellar::*, *};

#[tokio::test]
async fn a_dry_run_returns_a_call_and_stores_nothing() {
    let world = World::new().await;
    let (_node, mut app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;

    let reply = order
        .customer
        .post("prepare?dryRun=true", &order.body())
        .await;

    assert_eq!(reply.is(200).body["data"]["dryRun"], true);
    assert_eq!(reply.escrow()["lockStatus"], "pending");
    assert_eq!(reply.call()["arguments"]["amount"], "1000000000");
    // Stopping stores any audit entries that are still queued.
    app.process.stop();
    for collection in ["escrows", "escrow_audit", "escrow_events"] {
        assert_eq!(world.all(collection, doc! {}).await, [], "{collection}");
    }
}

#[tokio::test]
async fn a_preparation_has_its_audit_entry_its_event_and_its_count() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;

        let reply = order.prepare().await;
        order.prepare().await.replays();
        node.publish(&signed(reply.is(201).call()));

        let success = doc! { "action": "prepare", "outcome": "success", "caller.userId": "ann" };
        let entry = world.audit_entry(success).await;
        assert_eq!(
            entry.get_str("requestId").ok(),
            reply.header("x-request-id")
        );
        let (events, _) = app.events("", 2).await;
        let types = Vec::from_iter(events.iter().map(|event| &event["type"]));
        assert_eq!(types, ["escrow.prepared", "escrow.funded"]);
        let series = r#"escrow_operations_total{action="prepare",outcome="success"}"#;
        assert_eq!(app.metric(series).await, 1.0);
    }
}

#[tokio::test]
async fn a_preparation_whose_write_is_not_confirmed_is_not_said_to_have_changed_nothing() {
    let world = World::standalone().await;
    let node = Node::start().await;
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    set_wallet(&world, "dan", address("driver")).await;
    let order = Order::new(&world, &app, "ann").await;
    let _lost = proxy.trap("preparedCalls", Effect::LoseReply);

    let unconfirmed = order.prepare().await;

    let stored = order.escrows(&world).await;
    assert_eq!(stored.len(), 1);
    assert!(
        unconfirmed.status < 300 || unconfirmed.code() == "outcome_unknown",
        "{unconfirmed:?}"
    );
    let repeated = prepare_patiently(&order.customer, &order.body()).await;
    let number = number_in(repeated.replays().call());
    assert_eq!(stored[0]["onChainId"].to_string(), number.to_string());
}

#[tokio::test]
async fn abandoned_preparations_cost_reconciliation_no_call_to_the_node() {
    let world = World::new().await;
    let (node, app) = following_with(&world, OFTEN).await;
    for _ in 0..10 {
        Order::new(&world, &app, "ann").await.call().await;
    }
    let before = node.calls("getLedgerEntries");

    rounds(&world, 3).await;

    assert_eq!(node.calls("getLedgerEntries"), before);
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn each_generation_of_the_backend_reads_a_prepared_escrow_and_keeps_its_call() {
    for (world, generation) in World::both().await.iter().zip(["older", "newest"]) {
        let (node, app) = following(world).await;
        let backend = Backend { generation, world };
        let order = Order::new(world, &app, "ann").await;
        let call = order.call().await;

        let seen = backend.does("read", order.delivery, "").await;
        assert_eq!(seen["state"], "pending", "{seen}");
        assert_eq!(seen["amount"], 100);

        // Saving runs the schema's validators.
        backend.does("set", order.delivery, "pending").await;
        assert_eq!(*order.prepare().await.replays().call(), call);
        node.publish(&signed(&call));
        order.becomes_funded(world).await;
        assert_eq!(backend.read(order.delivery).await["state"], "locked");
    }
}
