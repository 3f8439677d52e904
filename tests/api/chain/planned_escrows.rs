//! A pending escrow that names its number on chain, and that the follower funds with no report.

use crate::support::{orders::*, signing::*, stellar::*, *};

#[tokio::test]
async fn a_pending_escrows_funding_is_recorded_with_no_report_even_if_the_escrow_comes_later() {
    for world in World::both().await {
        let ((node, app), payments) = (following(&world).await, [21, 22, 23, 24].map(payment));
        let no_issuer = doc! { "assetIssuer": Bson::Undefined };
        let second_layout = doc! { "status": "pending", "assetCode": "USDC", "lockStatus": Bson::Undefined, "asset": Bson::Undefined };
        let mut escrows = vec![
            plan(&world, 21, doc! { "fundedBy": address("sender") }, doc! {}).await,
            plan(&world, 22, no_issuer, terms("ann")).await,
            plan(&world, 23, second_layout, doc! {}).await,
        ];

        payments.iter().for_each(|paid| node.publish(paid));
        node.publish(&recorded("release-1").for_number(24));
        node.followed(&world).await;
        app.discrepancies_become(&["unrecorded_funding 24"]).await;
        escrows.push(plan(&world, 24, doc! {}, doc! {}).await);

        eventually("its release follows", async || {
            world.outcome(&escrows[3]).await.1 == "completed"
        })
        .await;
        app.discrepancies_become(&[]).await;
        assert_eq!(
            books(&world).await,
            [
                Booked::locked(21),
                Booked::locked(22),
                Booked::locked(23),
                Booked::released(24).payee("97.5").fee("2.5")
            ]
        );
        for ((escrow, paid), number) in escrows.iter().zip(&payments).zip(21..) {
            let by_the_chain =
                doc! { "escrowId": escrow.id, "action": "fund", "caller.userId": "stellar" };
            assert_eq!(
                world
                    .audit_entry(by_the_chain)
                    .await
                    .get_str("outcome")
                    .unwrap(),
                "success"
            );
            app.post("fund", &funding_of(paid, number, "100", escrow.delivery))
                .await
                .replays();
        }
    }
}

#[tokio::test]
async fn a_funding_that_only_looks_like_a_pending_escrows_stays_unrecorded() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let look_alikes = [
        (doc! { "amount": 99 }, doc! {}),
        (doc! { "asset": "EURC" }, doc! {}),
        (doc! { "assetIssuer": address("admin") }, doc! {}),
        (doc! { "assetIssuer": Bson::Undefined }, doc! {}),
        (doc! { "fundedBy": address("driver") }, doc! {}),
        (doc! { "contractId": address("anotherContract") }, doc! {}),
        (doc! { "onChainId": Bson::Undefined }, doc! {}),
    ];
    for (number, (escrow, delivery)) in (21..).zip(look_alikes) {
        plan(&world, number, escrow, delivery).await;
    }
    for _twin in 0..2 {
        plan(&world, 28, doc! {}, doc! {}).await;
    }
    let before = world.all("escrows", doc! {}).await;

    for number in 21..=28 {
        node.publish(&payment(number));
    }
    node.followed(&world).await;

    assert_eq!(world.all("escrows", doc! {}).await, before);
    assert_eq!(
        app.discrepancies().await,
        (21..=28)
            .map(|number| format!("unrecorded_funding {number}"))
            .collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_pending_escrow_takes_its_payment_and_raises_it_if_the_delivery_disagrees_or_is_gone() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let other_issuer = doc! { "code": "USDC", "issuer": address("admin") };
    plan(&world, 21, doc! {}, doc! { "escrowAmount": 99 }).await;
    plan(&world, 22, doc! {}, doc! { "escrowAsset": other_issuer }).await;
    plan(&world, 23, doc! { "delivery": ObjectId::new() }, doc! {}).await;

    for number in 21..=23 {
        node.publish(&payment(number));
    }

    app.discrepancies_become(&[
        "settled_against_rules 21",
        "settled_against_rules 22",
        "settled_against_rules 23",
    ])
    .await;
    let locked = doc! { "lockStatus": "locked" };
    assert_eq!(world.all("escrows", locked).await.len(), 3);
}

#[tokio::test]
async fn a_pending_escrow_with_other_terms_does_not_keep_staff_from_recording_the_payment() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let paid = payment(7);
    let unpaid = plan(
        &world,
        7,
        doc! { "fundedBy": address("sender"), "amount": 50 },
        terms("ann"),
    )
    .await;
    let order = Order::new(&world, &app, "ann").await;
    node.execute(&paid);

    app.post("fund", &order.report_of(&paid)).await.is(201);

    assert_eq!(world.outcome(&unpaid).await.0, "pending");
}

#[tokio::test]
async fn a_pending_escrow_is_not_funded_in_an_asset_that_the_settings_leave_out() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node
        .app(&world, &[SETTINGS, &[("STELLAR_ASSETS", "XLM")]].concat())
        .await;
    let escrow = plan(&world, 21, doc! {}, doc! {}).await;

    node.publish(&payment(21));
    node.followed(&world).await;

    assert_eq!(world.outcome(&escrow).await.0, "pending");
    assert_eq!(app.discrepancies().await, ["unrecorded_funding 21"]);
}

#[tokio::test]
async fn the_follower_does_not_bring_back_a_funding_that_a_correction_undid() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let prepared = app.post("prepare", &order.numbered(21)).await;
    let planned = plan(&world, 22, doc! {}, doc! {}).await;
    node.publish(&signed(prepared.is(201).call()));
    node.publish(&payment(22));

    let prepared_id = super::id_of(&prepared);
    for id in [prepared_id, planned.to_string()] {
        // As the service reads it, since a correction must name the `updatedAt` that it has seen.
        eventually("it is funded", async || {
            app.read(&id).await.escrow()["lockStatus"] == "locked"
        })
        .await;
        app.correct(id, json!({ "lockStatus": "pending" }))
            .await
            .is(200);
    }

    app.discrepancies_become(&["unrecorded_funding 21", "unrecorded_funding 22"])
        .await;
    node.followed(&world).await;
    assert_eq!(
        world
            .all("escrows", doc! { "status": "pending" })
            .await
            .len(),
        2
    );
}
