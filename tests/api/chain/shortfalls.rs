//! Whether a contract holds what its unsettled escrows add up to.

use crate::support::{stellar::*, *};

async fn short_by_one() -> (World, Node, App) {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    node.fund(&app, 1).await;
    node.holds(99);
    app.discrepancies_become(&["contract_shortfall"]).await;
    (world, node, app)
}

#[tokio::test]
async fn an_imported_escrow_with_its_dates_as_text_counts_as_owed() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    node.holds(100);
    let (id, _) = node.fund(&app, 1).await;
    world
        .set(
            "escrows",
            id,
            doc! { "createdAt": "2026-01-15T10:30:00.000Z" },
        )
        .await;
    rounds(&world, 2).await;

    node.holds(99);

    app.discrepancies_become(&["contract_shortfall"]).await;
}

#[tokio::test]
async fn a_contract_that_holds_too_little_is_reported_until_it_holds_enough_even_if_it_is_acknowledged()
 {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    for number in [1, 2] {
        node.fund(&app, number).await;
    }
    node.holds(140);
    rounds(&world, 2).await;
    app.discrepancies_become(&[]).await;

    node.holds(139);

    app.discrepancies_become(&["contract_shortfall"]).await;
    let entry = &app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"][0];
    assert_eq!(
        (&entry["amount"], &entry["asset"]),
        (&json!(1), &json!("USDC"))
    );
    assert_eq!(app.metric("escrow_contract_shortfalls").await, 1.0);
    app.admin_post(
        &format!(
            "discrepancies/{}/acknowledge",
            entry["id"].as_str().unwrap()
        ),
        &json!({ "note": "Small" }),
    )
    .await
    .is(200);
    rounds(&world, 2).await;
    let listed =
        async || app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"][0].take();
    let shortfalls =
        async || app.get("/api/v1/admin/status").await.body["data"]["chain"]["shortfalls"].take();
    let noted = listed().await["acknowledged"].take();
    assert_eq!([&noted["by"], &noted["note"]], ["operator", "Small"]);
    assert_eq!(
        (
            app.metric("escrow_contract_shortfalls").await,
            shortfalls().await
        ),
        (1.0, json!(1))
    );
    node.holds(39);
    eventually("the shortfall has grown", async || {
        listed().await["amount"] == 101
    })
    .await;
    let unlisted = world
        .escrow_with(
            doc! { "contractId": format!("C{}", "A".repeat(55)) },
            doc! {},
        )
        .await;
    let report = node.check(&world, &node.full_proof()).await;
    assert!(
        report["shortfalls"][0]
            .as_str()
            .unwrap()
            .contains("holds 39 USDC"),
        "{report}"
    );
    assert_eq!(
        report["inUnlistedContract"]["ids"],
        json!([unlisted.id.to_hex()])
    );
    node.holds(140);
    app.discrepancies_become(&[]).await;
    eventually("the status is clear", async || shortfalls().await == 0).await;
}

#[tokio::test]
async fn money_that_moves_after_the_balance_was_read_neither_ends_a_shortfall_nor_adds_to_it() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let ((released, _), (refunded, _)) = (node.fund(&app, 1).await, node.fund(&app, 2).await);
    node.fund(&app, 3).await;
    node.holds(219);
    app.discrepancies_become(&["contract_shortfall"]).await;
    let missing = async || {
        rounds(&world, 2).await;
        let listed = app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"].take();
        let shortfall = listed
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kind"] == "contract_shortfall");
        shortfall.map(|it| it["amount"].as_i64().unwrap())
    };

    // The node goes on answering with the balance of an earlier ledger.
    node.execute(&recorded("release-1"));
    app.release(released, &recorded("release-1").hash)
        .await
        .is(200);
    assert_eq!(missing().await, Some(1));

    // The backend names no ledger, so nothing says whether the balance shows this.
    let after_the_reading =
        bson::DateTime::from_millis(bson::DateTime::now().timestamp_millis() + 600_000);
    let refund = doc! { "status": "refunded", "refundedAt": after_the_reading, "updatedAt": after_the_reading };
    world.set("escrows", refunded, refund).await;
    assert_eq!(missing().await, Some(1));
    world
        .set(
            "escrows",
            refunded,
            doc! { "status": "locked", "refundedAt": null },
        )
        .await;

    node.fund(&app, 4).await;
    assert_eq!(missing().await, Some(1));
    node.holds(180);
    assert_eq!(missing().await, None);
}

#[tokio::test]
async fn a_funding_that_nobody_has_reported_does_not_make_up_for_a_shortfall() {
    let (world, node, app) = short_by_one().await;

    node.publish(&recorded("fund-2"));
    node.holds(139);

    node.followed(&world).await;
    rounds(&world, 2).await;
    assert_eq!(
        app.discrepancies().await,
        ["contract_shortfall", "unrecorded_funding 2"]
    );
    node.publish(&recorded("refund-2"));
    node.holds(100);
    app.discrepancies_become(&["unrecorded_funding 2"]).await;
}

#[tokio::test]
async fn a_funding_that_the_follower_has_yet_to_read_does_not_end_a_shortfall() {
    let (world, node, app) = short_by_one().await;

    node.ledger.lock().unwrap().widest_scan = Some(0);
    node.holds(139);
    node.publish(&recorded("fund-2"));
    // The round waits for the follower, so nothing shows that it has read the balance.
    pause(1500).await;
    node.ledger.lock().unwrap().widest_scan = None;

    node.followed(&world).await;
    rounds(&world, 2).await;
    assert_eq!(
        app.discrepancies().await,
        ["contract_shortfall", "unrecorded_funding 2"]
    );
}

#[tokio::test]
async fn an_old_funding_is_owed_whatever_ledger_its_reporter_named() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (id, _) = node.fund(&app, 1).await;
    let long_ago = bson::DateTime::from_millis(0);
    let unproved =
        doc! { "transactions.0.ledger": i32::MAX, "transactions.0.recordedAt": long_ago };
    world.set("escrows", id, unproved).await;

    node.holds(99);

    app.discrepancies_become(&["contract_shortfall"]).await;
}
