//! Resolving a dispute by dividing the escrow between payer and payee.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn the_payers_share_decides_the_state_and_a_repeat_changes_nothing() {
    let cases = [
        (
            "locked",
            json!({ "payerAmount": 0 }),
            "released release completed 1000",
        ),
        (
            "expired",
            json!({ "payerAmount": "1000.0" }),
            "refunded refund cancelled 0",
        ),
        (
            "disputed",
            json!({ "payerAmount": 0.1, "reason": "Damaged\nbox" }),
            "resolved refund in_progress 999.9",
        ),
        (
            "disputed",
            json!({ "payerAmount": 600, "deliveryStatus": "completed" }),
            "resolved refund completed 400",
        ),
        (
            "disputed",
            json!({ "payerAmount": 0, "deliveryStatus": " Cancelled" }),
            "released release cancelled 1000",
        ),
    ];
    for world in World::both().await {
        let app = world.app().await;
        for (from, terms, expected) in cases.clone() {
            let (escrow, hash) = (
                world
                    .escrow_with(doc! { "lockStatus": from }, doc! {})
                    .await,
                new_hash(),
            );
            world
                .insert(
                    "disputes",
                    doc! { "deliveryId": escrow.delivery, "status": "open" },
                )
                .await;

            let reply = app.resolve(&escrow, &hash, terms.clone()).await;

            let (shown, (state, delivery, ..)) =
                (reply.is(200).escrow(), world.outcome(&escrow).await);
            let kind = shown["transactions"][1]["type"].as_str().unwrap();
            assert_eq!(
                format!(
                    "{state} {kind} {delivery} {}",
                    shown["settlement"]["payeeAmount"]
                ),
                expected
            );
            assert_eq!(
                [shown, &shown["resolutionNotes"]],
                [app.read(&escrow).await.escrow(), &terms["reason"]]
            );
            assert_eq!(
                app.resolve(&escrow, &hash, terms).await.replays().text,
                reply.text
            );
            app.resolve(&escrow, &hash, json!({ "payerAmount": 7 }))
                .await
                .fails(409, "hash_reused");
            assert_eq!(app.refund(&escrow, "another").await.status, 409);
            world
                .audit_entry(
                    doc! { "action": "resolve", "outcome": "success", "escrowId": escrow.id },
                )
                .await;
        }
    }
}

#[tokio::test]
async fn a_bad_resolution_changes_nothing_and_a_cancelled_delivery_blocks_none() {
    let world = World::new().await;
    let (app, escrow) = (
        world.app().await,
        world
            .escrow_with(doc! {}, doc! { "userId": "customer" })
            .await,
    );
    for (field, value) in [
        ("payerAmount", json!(1000.0000001)),
        ("payerAmount", json!(-1)),
        ("payerAmount", json!("0.00000001")),
        ("payerAmount", Value::Null),
        ("deliveryStatus", json!("lost")),
        ("reason", json!("x".repeat(2001))),
    ] {
        let mut terms = json!({ "payerAmount": 1 });
        terms[field] = value;
        app.resolve(&escrow, "hash", terms)
            .await
            .fails(400, "invalid_request")
            .mentions(field);
    }
    app.acting_as("customer", "user")
        .resolve(&escrow, "hash", json!({ "payerAmount": 1 }))
        .await
        .fails(403, "forbidden");
    app.resolve(&escrow, &escrow.funding_hash, json!({ "payerAmount": 1 }))
        .await
        .fails(409, "hash_reused");
    world.assert_untouched(&escrow).await;

    world
        .set(
            "deliveries",
            escrow.delivery,
            doc! { "status": "cancelled" },
        )
        .await;
    app.resolve(&escrow, "hash", json!({ "payerAmount": 0 }))
        .await
        .is(200);
    assert_eq!(world.outcome(&escrow).await.1, "cancelled");
}

#[tokio::test]
async fn rival_resolutions_without_a_shared_lock_have_one_winner_that_the_backend_can_read() {
    for world in World::both().await {
        let other_redis = RedisServer::start().await;
        let apps = [
            world.app().await,
            world.app_with(&[("REDIS_URL", &other_redis.url())]).await,
        ];
        let funded = apps[0]
            .post("fund", &client::funding(json!({})))
            .await
            .escrow()
            .clone();
        let (id, delivery) = (
            funded["_id"].as_str().unwrap(),
            funded["delivery"].as_str().unwrap(),
        );

        let rivals = (1..=20).map(async |share| {
            apps[share % 2]
                .resolve(id, &new_hash(), json!({ "payerAmount": share }))
                .await
                .status
        });

        let statuses = join_all(rivals).await;
        assert_eq!(
            [200, 409].map(|status| statuses.iter().filter(|it| **it == status).count()),
            [1, 19]
        );
        assert_eq!(
            Backend {
                generation: "newest",
                world: &world
            }
            .read(delivery)
            .await["state"],
            "resolved"
        );
    }
}

#[tokio::test]
async fn a_repeat_adds_what_the_resolution_lacks_and_is_refused_where_it_differs() {
    for world in World::both().await {
        let app = world.app().await;
        let escrow = world.escrow().await;
        let ending_as = |status: &str| json!({ "payerAmount": 600, "deliveryStatus": status });
        app.resolve(&escrow, "split", json!({ "payerAmount": 600 }))
            .await
            .is(200);

        app.resolve(&escrow, "split", ending_as("completed"))
            .await
            .is(200);

        assert_eq!(world.outcome(&escrow).await.1, "completed");
        let other = app.resolve(&escrow, "split", ending_as("cancelled")).await;
        other.fails(409, "hash_reused").mentions("deliveryStatus");

        // A late repeat does not take the delivery back, even if it brings a reason.
        world
            .set("deliveries", escrow.delivery, doc! { "status": "assigned" })
            .await;
        app.resolve(&escrow, "split", ending_as("completed"))
            .await
            .replays();
        let mut with_reason = ending_as("completed");
        with_reason["reason"] = json!("Late");
        assert_eq!(
            app.resolve(&escrow, "split", with_reason)
                .await
                .is(200)
                .escrow()["resolutionNotes"],
            "Late"
        );
        assert_eq!(world.outcome(&escrow).await.1, "assigned");
    }
}
