//! `?dryRun=true`: the answer that a change would get, with nothing stored.

use reqwest::Method;

use crate::support::{client::funding, orders::*, signing::*, stellar::*, *};

async fn ask(caller: &Client, action: &str, body: &Value) -> Reply {
    caller.post(&format!("{action}?dryRun=true"), body).await
}

fn without_hash(mut body: Value) -> Value {
    body.as_object_mut().unwrap().remove("transactionHash");
    body
}

async fn stored(world: &World) -> Vec<Document> {
    let mut documents = Vec::new();
    for collection in [
        "escrows",
        "deliveries",
        "escrow_audit",
        "escrow_events",
        "escrow_discrepancies",
        "escrow_chain_inbox",
    ] {
        documents.extend(world.all(collection, doc! {}).await);
    }
    documents
}

#[tokio::test]
async fn a_dry_run_shows_what_the_change_then_does_and_stores_nothing() {
    for world in World::both().await {
        let (mut app, escrows) = (world.app().await, world.escrows(4).await);
        let settling = |escrow: &Escrow| json!({ "escrowId": escrow.to_string(), "transactionHash": new_hash(), "payerAmount": 400 });
        let changes = [
            ("fund", funding(json!({})), "locked"),
            ("release", settling(&escrows[0]), "released"),
            ("refund", settling(&escrows[1]), "refunded"),
            ("resolve", settling(&escrows[2]), "resolved"),
            (
                "correct",
                app.correction(&escrows[3], json!({ "lockStatus": "disputed" }))
                    .await,
                "disputed",
            ),
        ];
        let (before, mut previews) = (stored(&world).await, Vec::new());

        for (action, body, state) in &changes {
            let replies = [
                ask(&app, action, &without_hash(body.clone())).await,
                app.post(&format!("{action}?dryRun"), body).await,
                ask(&app, action, body).await,
            ];
            for reply in &replies {
                assert_eq!(reply.is(200).body["data"]["dryRun"], true, "{action}");
                assert_eq!(reply.escrow()["lockStatus"], *state);
            }
            previews.push(replies[2].escrow().clone());
        }
        ask(&app, "release", &json!({ "escrowId": "CNONE" }))
            .await
            .fails(404, "escrow_not_found");

        // Stopping stores any audit entries that are still queued.
        app.process.stop();
        assert_eq!(stored(&world).await, before);
        app.restart().await;
        for ((action, body, _), preview) in changes.iter().zip(previews) {
            let reply = app.post(&format!("{action}?dryRun=false"), body).await;
            assert!(
                reply.is(if *action == "fund" { 201 } else { 200 }).body["data"]["dryRun"]
                    .is_null()
            );
            for field in ["lockStatus", "amount", "asset", "delivery", "settlement"] {
                assert_eq!(reply.escrow()[field], preview[field], "{action}: {field}");
            }
        }
    }
}

#[tokio::test]
async fn under_proof_asking_without_a_hash_gets_the_rules_answer_and_a_hash_is_still_proved() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let ((id, delivery), customer) = (node.fund(&app, 1).await, app.acting_as("customer", "user"));
    let mut body = json!({ "escrowId": id.to_hex() });

    assert_eq!(
        ask(&customer, "release", &body).await.is(200).escrow()["lockStatus"],
        "released"
    );
    assert_eq!(
        ask(&customer, "refund", &body).await.is(200).escrow()["lockStatus"],
        "refunded"
    );
    for status in ["delivered", "completed"] {
        world
            .set("deliveries", delivery, doc! { "status": status })
            .await;
        ask(&customer, "refund", &body)
            .await
            .fails(409, "delivery_blocked");
        ask(&app, "refund", &body).await.is(200);
    }
    ask(&app.acting_as("stranger", "user"), "release", &body)
        .await
        .fails(403, "forbidden");
    world
        .set("deliveries", delivery, doc! { "status": "cancelled" })
        .await;
    ask(&customer, "release", &body)
        .await
        .fails(409, "delivery_blocked");

    body["transactionHash"] = json!(recorded("release-1").hash);
    ask(&customer, "release", &body)
        .await
        .fails(422, "transaction_not_found");
    node.execute(&recorded("release-1"));
    eventually("the node is asked again", async || {
        ask(&customer, "release", &body).await.status != 422
    })
    .await;
    assert_eq!(
        ask(&customer, "release", &body).await.is(200).escrow()["settlement"]["feeAmount"],
        2.5
    );
    assert_eq!(app.read(id).await.escrow()["lockStatus"], "locked");
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn under_proof_a_funding_that_would_be_refused_afterwards_is_refused_before_it_is_paid() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let intends = async |caller: &Client, changes: Value| {
        let body = without_hash(order.report_of(&recorded("fund-1")));
        ask(caller, "fund", &with(body, changes)).await
    };

    intends(&app, json!({})).await.is(200);
    intends(&order.customer, json!({}))
        .await
        .fails(403, "forbidden")
        .mentions("prepare");

    order.call().await;
    let prepared = world.all("escrows", doc! {}).await;
    for changes in [json!({}), json!({ "fundedBy": address("sender") })] {
        intends(&order.customer, changes).await.is(200);
    }
    for changes in [
        json!({ "fundedBy": address("driver") }),
        json!({ "onChainId": 1 }),
    ] {
        intends(&order.customer, changes)
            .await
            .fails(403, "forbidden");
    }
    intends(&order.customer, json!({ "amount": 99 }))
        .await
        .fails(409, "terms_mismatch");
    intends(&app, json!({ "contractId": address("anotherContract") }))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_CONTRACT_IDS");
    intends(
        &app,
        json!({ "deliveryId": ObjectId::new().to_hex(), "createDelivery": {} }),
    )
    .await
    .fails(422, "transaction_mismatch")
    .mentions("issuer");
    assert_eq!(
        (world.all("escrows", doc! {}).await, node.lookups()),
        (prepared, 0)
    );
}

#[tokio::test]
async fn nobody_is_told_to_pay_into_a_contract_that_holds_too_little_but_a_payment_made_is_recorded()
 {
    let world = World::new().await;
    let (node, app) = following_with(&world, OFTEN).await;
    let intended = without_hash(funding_of(&recorded("fund-3"), 3, "80", ObjectId::new()));
    node.holds(100);
    node.fund(&app, 1).await;
    let order = Order::new(&world, &app, "ann").await;
    let call = order.call().await;

    node.holds(99);

    eventually("it is raised", async || {
        app.discrepancies().await == ["contract_shortfall"]
    })
    .await;
    ask(&app, "fund", &intended)
        .await
        .fails(409, "contract_shortfall");
    order.prepare().await.fails(409, "contract_shortfall");
    node.publish(&signed(&call));
    order.becomes_funded(&world).await;
    node.holds(200);
    eventually("it is over", async || app.discrepancies().await.is_empty()).await;
    ask(&app, "fund", &intended).await.is(200);
}

#[tokio::test]
async fn a_misspelt_or_misplaced_dry_run_is_never_taken_for_the_real_thing() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let settling =
        json!({ "escrowId": escrow.to_string(), "transactionHash": "hash", "payerAmount": 1 });
    for (action, mut body) in [
        ("fund", funding(json!({}))),
        ("release", settling.clone()),
        ("refund", settling.clone()),
        ("resolve", settling),
        (
            "correct",
            app.correction(&escrow, json!({ "lockStatus": "disputed" }))
                .await,
        ),
    ] {
        for query in [
            "dryrun=true",
            "dry_run=true",
            "dryRun=perhaps",
            "dryRun=true&dryRun=false",
        ] {
            app.post(&format!("{action}?{query}"), &body)
                .await
                .fails(400, "invalid_request")
                .mentions("dry");
        }
        body["dryRun"] = json!(true);
        app.post(action, &body)
            .await
            .fails(400, "invalid_request")
            .mentions("dryRun");
    }
    world.assert_untouched(&escrow).await;
    assert_eq!(world.all("escrows", doc! {}).await.len(), 1);
}

#[tokio::test]
async fn a_change_that_has_no_dry_run_refuses_the_parameter() {
    let world = World::new().await;
    let app = world.app().await;
    world.redis.set("escrow:release:CSTUCK", "stuck").await;
    for (method, path) in [
        (Method::DELETE, "locks/CSTUCK"),
        (Method::DELETE, "webhooks/removed/any"),
        (Method::POST, "webhooks/replay"),
        (Method::POST, "discrepancies/any/acknowledge"),
    ] {
        let request = app.request(method, &format!("/api/v1/admin/{path}?dryRun=true"));
        let reply = Reply::to(request.json(&json!({ "note": "Seen" })))
            .await
            .unwrap();
        reply.fails(400, "invalid_request").mentions("dryRun");
    }
    assert_eq!(world.redis.lock_keys().await, ["escrow:release:CSTUCK"]);
}
