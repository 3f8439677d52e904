//! Refunding an escrow, and what becomes of its delivery.

use crate::support::{stellar::*, *};

#[tokio::test]
async fn a_refund_cancels_an_unfinished_delivery_and_leaves_a_finished_one() {
    for world in World::both().await {
        let app = world.app().await;
        let cases = [
            ("locked", "in_progress", "cancelled"),
            ("disputed", "picked_up", "cancelled"),
            ("expired", "delivered", "delivered"),
            ("locked", "completed", "completed"),
        ];
        for (state, before, after) in cases {
            let (escrow, hash) = (
                world
                    .escrow_with(doc! { "lockStatus": state }, doc! { "status": before })
                    .await,
                new_hash(),
            );
            world
                .insert(
                    "disputes",
                    doc! { "deliveryId": escrow.delivery.to_hex(), "status": "open" },
                )
                .await;

            let first = app.refund(&escrow, &hash).await;

            assert_eq!(
                first.is(200).escrow()["refundedAt"],
                first.escrow()["updatedAt"]
            );
            assert_eq!(app.refund(&escrow, &hash).await.replays().text, first.text);
            app.refund(&escrow, "other")
                .await
                .fails(409, "invalid_state");
            app.release(&escrow, &hash)
                .await
                .fails(409, "invalid_state");
            assert_eq!(
                world.outcome(&escrow).await,
                ("refunded".into(), after.into(), 1, 1)
            );
        }
    }
}

#[tokio::test]
async fn a_released_or_unfunded_escrow_is_not_refunded() {
    let world = World::new().await;
    let (app, released) = (world.app().await, world.escrow().await);
    app.release(&released, "hash").await.is(200);
    let pending = world
        .escrow_with(doc! { "lockStatus": "pending" }, doc! {})
        .await;

    app.refund(&released, "hash")
        .await
        .fails(409, "already_released");
    app.refund(&pending, "other")
        .await
        .fails(409, "invalid_state")
        .says("Escrow cannot be refunded from status: pending");
    app.refund(ObjectId::new(), "other")
        .await
        .fails(404, "escrow_not_found");
}

#[tokio::test]
async fn a_partial_amount_is_refused_and_the_whole_amount_is_accepted() {
    let world = World::new().await;
    let app = world.app().await;
    for action in ["refund", "release"] {
        let escrow = world.escrow_with(doc! { "amount": 100 }, doc! {}).await;
        let with = |amount: Value| json!({ "escrowId": escrow.to_string(), "transactionHash": action, "amount": amount });

        app.post(action, &with(json!(60)))
            .await
            .fails(400, "invalid_request")
            .mentions("/escrow/resolve");
        app.post(action, &with(json!("most")))
            .await
            .fails(400, "invalid_request")
            .mentions("amount");
        world.assert_untouched(&escrow).await;

        app.post(action, &with(json!("100.0"))).await.is(200);
        app.post(action, &with(json!(60)))
            .await
            .fails(400, "invalid_request");
    }
}

#[tokio::test]
async fn under_proof_a_customer_reports_their_own_refund_and_one_after_delivery_is_raised() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let customer = app.acting_as("customer", "user");
    for (number, before, after) in [(21, "funded", "cancelled"), (22, "delivered", "delivered")] {
        let ([fund, refund], delivery) = (
            ["fund-2", "refund-2"].map(|name| recorded(name).for_number(number)),
            ObjectId::new(),
        );
        node.execute(&fund);
        let funded = app
            .post("fund", &funding_of(&fund, number, "40", delivery))
            .await;
        let id = funded.is(201).escrow()["_id"].as_str().unwrap();
        world
            .set(
                "deliveries",
                delivery,
                doc! { "driverId": "dan", "status": before },
            )
            .await;
        customer
            .refund(id, &refund.hash)
            .await
            .fails(422, "transaction_not_found");
        node.execute(&refund);
        for (user, role) in [
            ("dan", "driver"),
            ("stranger", "user"),
            ("clerk", "finance"),
        ] {
            app.acting_as(user, role)
                .refund(id, &refund.hash)
                .await
                .fails(403, "forbidden");
        }

        eventually("the node is asked again", async || {
            let body = json!({ "escrowId": id, "transactionHash": refund.hash });
            customer.post("refund?dryRun=true", &body).await.status == 200
        })
        .await;
        assert_eq!(
            customer.refund(id, &refund.hash).await.is(200).escrow()["lockStatus"],
            "refunded"
        );

        customer.refund(id, &refund.hash).await.replays();
        assert_eq!(
            world
                .stored("deliveries", delivery)
                .await
                .get_str("status")
                .unwrap(),
            after
        );
    }
    app.discrepancies_become(&["settled_against_rules 22"])
        .await;
}
