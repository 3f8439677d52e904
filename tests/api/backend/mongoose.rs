//! This service beside each generation of the Node backend, through real Mongoose.

use crate::support::{client::funding, *};

async fn fund(app: &App, changes: Value) -> (String, String) {
    let escrow = app
        .post("fund", &funding(changes))
        .await
        .is(201)
        .escrow()
        .clone();
    (
        escrow["_id"].as_str().unwrap().to_owned(),
        escrow["delivery"].as_str().unwrap().to_owned(),
    )
}

#[tokio::test]
async fn an_escrow_funded_here_is_read_and_changed_there_and_released_here() {
    for (world, generation) in World::both().await.iter().zip(["older", "newest"]) {
        let (app, backend) = (world.app().await, Backend { generation, world });
        let terms = json!({ "asset": "usdc", "assetIssuer": "GISSUER", "fundedBy": "GPAYER" });
        let (id, delivery) = fund(&app, terms).await;

        let seen = backend.read(&delivery).await;
        let shown = |names: &[&str]| Value::from_iter(names.iter().map(|name| seen[name].clone()));
        match generation {
            "older" => {
                assert_eq!(
                    shown(&["state", "asset", "fundedBy"]),
                    json!(["locked", "usdc", "GPAYER"])
                )
            }
            _ => assert_eq!(
                shown(&[
                    "state",
                    "assetCode",
                    "assetIssuer",
                    "payerAddress",
                    "expiresAt"
                ]),
                json!([
                    "locked",
                    "USDC",
                    "GISSUER",
                    "GPAYER",
                    app.read(&id).await.escrow()["expiresAt"].as_str().unwrap()
                ])
            ),
        }

        backend.run("set", &delivery, "disputed").await;
        app.release(&id, "hash")
            .await
            .fails(409, "invalid_state")
            .mentions("disputed");
        backend.run("set", &delivery, "locked").await;
        app.release(&id, "hash").await.is(200);

        for generation in ["older", "newest"] {
            let seen = Backend { generation, world }.read(&delivery).await;
            assert_eq!(
                [&seen["state"], &seen["transactions"][1]["hash"]],
                ["released", "hash"],
                "{seen}"
            );
        }
        assert_eq!(
            backend.run("release", &delivery, "again").await["error"],
            "cannot release from released"
        );
    }
}

#[tokio::test]
async fn an_escrow_is_released_on_the_other_side_from_where_it_was_funded() {
    for (world, generation) in World::both().await.iter().zip(["newest", "older"]) {
        let (app, backend) = (world.app().await, Backend { generation, world });
        let theirs = ObjectId::new();
        world
            .insert(
                "deliveries",
                doc! { "_id": theirs, "status": "in_progress" },
            )
            .await;
        let id = backend.run("fund", theirs, "in").await["_id"]
            .as_str()
            .unwrap()
            .to_owned();

        assert_eq!(app.read(&id).await.escrow()["lockStatus"], "locked");
        app.release(&id, "out").await.is(200);
        assert_eq!(backend.read(theirs).await["state"], "released");

        let (id, ours) = fund(&app, json!({})).await;
        assert_eq!(
            backend.run("release", &ours, "by-node").await["state"],
            "released"
        );
        assert_eq!(
            app.release(&id, "by-node").await.replays().escrow()["lockStatus"],
            "released"
        );
        app.refund(&id, "other")
            .await
            .fails(409, "already_released");
    }
}

#[tokio::test]
async fn when_both_generations_change_our_escrow_a_settlement_outranks_and_otherwise_status_decides()
 {
    let world = World::new().await;
    let app = world.app().await;
    for (first, second, state) in [
        ("released", "expired", "released"),
        ("disputed", "refunded", "refunded"),
        ("disputed", "expired", "expired"),
    ] {
        let (id, _) = fund(&app, json!({})).await;
        world
            .set(
                "escrows",
                id.parse::<ObjectId>().unwrap(),
                doc! { "lockStatus": first, "status": second },
            )
            .await;
        assert_eq!(app.read(&id).await.escrow()["lockStatus"], state);
    }
    let theirs = world
        .escrow_with(
            doc! { "lockStatus": "released", "status": "locked" },
            doc! {},
        )
        .await;
    assert_eq!(app.read(&theirs).await.escrow()["lockStatus"], "locked");
}

#[tokio::test]
async fn a_pending_escrow_of_the_older_backend_is_locked_for_both() {
    let world = World::new().await;
    let app = world.app_with(&[("ESCROW_LOCK_TTL_SECONDS", "0")]).await;
    let escrow = world
        .escrow_with(
            doc! { "lockStatus": "pending", "transactions": [] },
            doc! {},
        )
        .await;

    fund(&app, json!({ "deliveryId": escrow.delivery.to_hex() })).await;

    let seen = Backend {
        generation: "newest",
        world: &world,
    }
    .read(escrow.delivery)
    .await;
    assert_eq!(
        [&seen["state"], &seen["expiresAt"]],
        [&json!("locked"), &Value::Null],
        "{seen}"
    );
}

#[tokio::test]
async fn a_delivery_that_mongoose_made_is_funded_and_released_here_and_earned_there() {
    for world in &World::both().await {
        let app = world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await;
        let (backend, delivery, customer) = (
            Backend {
                generation: "newest",
                world,
            },
            ObjectId::new(),
            ObjectId::new(),
        );
        backend.does("createUser", customer, "{}").await;
        let terms = json!({ "userId": customer.to_hex(), "escrowAmount": 1.1 * 3.0 });
        backend.does("createDelivery", delivery, terms).await;

        let (id, _) = fund(
            &app,
            json!({ "deliveryId": delivery.to_hex(), "amount": 3.3, "createDelivery": null }),
        )
        .await;
        backend.does("assignDriver", delivery, "dan").await;
        let as_customer = app.acting_as(customer, "user");
        as_customer
            .release(&id, "out")
            .await
            .fails(422, "proof_required");
        backend.does("uploadProof", delivery, "dan").await;
        backend.does("openDispute", delivery, "").await;
        as_customer
            .release(&id, "out")
            .await
            .fails(409, "delivery_blocked");
        backend.does("closeDispute", delivery, "").await;
        as_customer.release(&id, "out").await.is(200);

        assert_eq!(backend.does("earnings", delivery, "dan").await, 3.3);
        assert_eq!(
            world.stored("deliveries", delivery).await["status"],
            "completed".into()
        );
    }
}

#[tokio::test]
async fn what_its_admin_does_to_an_escrow_funded_here_is_understood() {
    let world = World::new().await;
    let (app, backend) = (
        world.app().await,
        Backend {
            generation: "newest",
            world: &world,
        },
    );
    for (steps, state, refund) in [
        (&["adminKeepLocked"][..], "locked", 200),
        (&["expire", "adminLockAgain"], "locked", 200),
        (&["expire", "adminCancelExpired"], "expired", 200),
        (&["adminRelease"], "released", 409),
        (&["adminRefund"], "refunded", 409),
    ] {
        let (id, delivery) = fund(&app, json!({})).await;
        for step in steps {
            backend.does(step, &delivery, "").await;
        }
        assert_eq!(
            app.read(&id).await.escrow()["lockStatus"],
            state,
            "{steps:?}"
        );
        assert!(
            app.listed(&format!("status={state}")).await.contains(&id),
            "{steps:?}"
        );
        assert_eq!(
            app.refund(&id, &new_hash()).await.status,
            refund,
            "{steps:?}"
        );
    }
    assert_eq!(app.totals().await["assets"][0]["refunded"], "4000");
}

#[tokio::test]
async fn with_optimistic_concurrency_its_stale_copies_cannot_be_saved_over_a_release() {
    for world in &World::both().await {
        let app = world
            .app_with(&[("APP_ENV", "development"), ("JWT_SECRET", "")])
            .await;
        let (id, delivery) = fund(&app, json!({})).await;
        let url = format!("http://127.0.0.1:{}/api/v1/escrow/release", app.port);

        let saves = Backend {
            generation: "newest",
            world,
        }
        .run("refundStaleCopy", &delivery, &url)
        .await;

        assert_eq!(saves["error"], "VersionError VersionError");
        assert_eq!(
            world.stored("escrows", id.parse().unwrap()).await["status"],
            "released".into()
        );
    }
}
