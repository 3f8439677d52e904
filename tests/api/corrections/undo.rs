//! Undoing a correction that was itself a mistake.

use crate::support::{client::funding, statements::*, stellar::*, *};

async fn undo(app: &Client, escrow: impl std::fmt::Display) -> Reply {
    app.correct(escrow, json!({ "undo": true })).await
}

/// What an escrow says of its money, and its delivery's status.
async fn record(world: &World, app: &Client, escrow: impl std::fmt::Display) -> Value {
    let escrow = app.read(escrow).await.is(200).escrow().clone();
    let fields = [
        "lockStatus",
        "amount",
        "contractId",
        "onChainId",
        "fundedBy",
        "payeeAddress",
        "settlement",
        "lockedAt",
        "releasedAt",
        "refundedAt",
    ];
    let hashes = Vec::from_iter(
        escrow["transactions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| [&it["type"], &it["hash"], &it["ledger"]]),
    );
    let delivery = world
        .stored(
            "deliveries",
            escrow["delivery"].as_str().unwrap().parse().unwrap(),
        )
        .await;
    json!([
        fields.map(|it| &escrow[it]),
        hashes,
        delivery.get_str("status").unwrap()
    ])
}

async fn fund(app: &Client, body: &Value) -> String {
    app.post("fund", body).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn an_undo_puts_back_the_escrow_its_delivery_and_the_books_and_is_itself_a_correction() {
    for world in World::both().await {
        let app = world.app().await;
        let body = funding(
            json!({ "amount": 50, "fundedBy": address("sender"), "createDelivery": { "driverId": "ann" }, "ledger": 7 }),
        );
        let id = fund(&app, &body).await;
        app.post(
            "release",
            &json!({ "escrowId": id, "transactionHash": "paid", "ledger": 8 }),
        )
        .await
        .is(200);
        let right = record(&world, &app, &id).await;
        world
            .set(
                "deliveries",
                body["deliveryId"]
                    .as_str()
                    .unwrap()
                    .parse::<ObjectId>()
                    .unwrap(),
                doc! { "driverId": "bob" },
            )
            .await;

        for mistake in [
            json!({ "amount": 5 }),
            json!({ "lockStatus": "refunded", "transactionHash": "back", "deliveryStatus": "cancelled" }),
            json!({ "payerAmount": 20 }),
            json!({ "lockStatus": "locked", "deliveryStatus": "in_progress" }),
            json!({ "lockStatus": "pending", "deliveryStatus": "pending" }),
        ] {
            app.correct(&id, mistake.clone()).await.is(200);
            let request = app.correction(&id, json!({ "undo": true })).await;
            app.post("correct?dryRun=true", &request).await.is(200);
            assert_ne!(record(&world, &app, &id).await, right);

            app.post("correct", &request).await.is(200);

            app.post("correct", &request).await.replays();
            assert_eq!(record(&world, &app, &id).await, right, "{mistake}");
            assert_eq!(
                by_driver(&app, "").await,
                ["ann: funded 50, released 50"],
                "{mistake}"
            );
        }

        app.release(&id, "paid").await.replays();
        app.release(world.escrow().await, "paid")
            .await
            .fails(409, "hash_reused");
        let redone = undo(&app, &id).await.is(200).escrow().clone();
        assert_eq!(
            (
                &redone["lockStatus"],
                redone["corrections"].as_array().unwrap().len()
            ),
            (&json!("pending"), 11)
        );
        assert_eq!(
            world
                .all(
                    "escrow_audit",
                    doc! { "action": "correct", "outcome": "success" }
                )
                .await
                .len(),
            11
        );
    }
}

#[tokio::test]
async fn an_undo_is_refused_with_nothing_to_undo_with_other_fields_or_after_another_change() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    undo(&app, &escrow).await.fails(409, "invalid_state");
    app.correct(&escrow, json!({ "amount": 5 })).await.is(200);

    for changes in [
        json!({ "undo": true, "amount": 6 }),
        json!({ "undo": true, "lockStatus": "locked" }),
        json!({ "undo": "yes" }),
    ] {
        app.correct(&escrow, changes)
            .await
            .fails(400, "invalid_request");
    }
    let request = app.correction(&escrow, json!({ "undo": true })).await;
    app.acting_as("accountant", "finance")
        .post("correct", &request)
        .await
        .fails(403, "forbidden");
    world.set("escrows", escrow.id, doc! { "amount": 7 }).await;
    undo(&app, &escrow)
        .await
        .fails(409, "invalid_state")
        .mentions("changed since");
    world.set("escrows", escrow.id, doc! { "amount": 5 }).await;
    app.release(&escrow, "paid").await.is(200);
    undo(&app, &escrow)
        .await
        .fails(409, "invalid_state")
        .mentions("changed since");

    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn an_undo_leaves_a_delivery_that_has_moved_on_unless_it_is_given_a_status() {
    let world = World::new().await;
    let app = world.app().await;
    for (request, expected) in [
        (json!({ "undo": true }), "assigned"),
        (
            json!({ "undo": true, "deliveryStatus": "completed" }),
            "completed",
        ),
    ] {
        let escrow = paid(&world, 50, "ann", shares(0, 49, 1)).await;
        app.correct(
            &escrow,
            json!({ "lockStatus": "locked", "deliveryStatus": "funded" }),
        )
        .await
        .is(200);
        world
            .set("deliveries", escrow.delivery, doc! { "status": "assigned" })
            .await;

        app.correct(&escrow, request).await.is(200);

        let (state, delivery_status, ..) = world.outcome(&escrow).await;
        assert_eq!([state, delivery_status], ["released", expected]);
    }
    assert_eq!(figures(&app, "").await, "funded 100, released 98, fees 2");
}

#[tokio::test]
async fn an_undone_funding_comes_back_by_a_correction_and_never_by_a_late_repeat() {
    for world in World::both().await {
        let node = Node::start().await;
        node.execute(&recorded("fund-1"));
        let proved = funding_of(&recorded("fund-1"), 1, "100", ObjectId::new());
        for (app, body) in [
            (world.app().await, funding(json!({ "amount": 100 }))),
            (node.app(&world, &[]).await, proved),
        ] {
            let id = fund(&app, &body).await;
            let right = record(&world, &app, &id).await;

            for way_back in [json!({ "undo": true }), json!({ "lockStatus": "locked" })] {
                app.correct(&id, json!({ "lockStatus": "pending" }))
                    .await
                    .is(200);
                app.post("fund", &body).await.fails(409, "hash_reused");

                app.correct(&id, way_back).await.is(200);

                assert_eq!(record(&world, &app, &id).await, right);
                app.post("fund", &body).await.replays();
                app.discrepancies_become(&[]).await;
            }
            assert_eq!(
                figures(&app, &format!("asset={}", body["asset"].as_str().unwrap())).await,
                "funded 100, closing 100"
            );
        }
    }
}

#[tokio::test]
async fn a_funding_that_was_undone_with_another_amount_comes_back_with_its_own() {
    let world = World::new().await;
    let app = world.app().await;
    let id = fund(&app, &funding(json!({ "amount": 100 }))).await;
    let right = record(&world, &app, &id).await;
    let undone = app
        .correct(&id, json!({ "lockStatus": "pending", "amount": 50 }))
        .await;
    assert_eq!(undone.is(200).escrow()["amount"], 50);

    app.correct(&id, json!({ "lockStatus": "locked" }))
        .await
        .is(200);

    assert_eq!(record(&world, &app, &id).await, right);
    assert_eq!(figures(&app, "").await, "funded 100, closing 100");
}

#[tokio::test]
async fn under_proof_an_escrow_from_before_proof_comes_back_from_pending() {
    let (world, node) = (World::new().await, Node::start().await);
    let (app, escrow) = (
        node.app(&world, &[]).await,
        held(&world, 100, "ann", doc! {}).await,
    );
    let right = record(&world, &app, &escrow).await;

    for way_back in [json!({ "undo": true }), json!({ "lockStatus": "locked" })] {
        app.correct(&escrow, json!({ "lockStatus": "pending" }))
            .await
            .is(200);
        app.correct(
            &escrow,
            json!({ "lockStatus": "locked", "contractId": "C-another" }),
        )
        .await
        .fails(422, "transaction_mismatch");

        app.correct(&escrow, way_back).await.is(200);

        assert_eq!(record(&world, &app, &escrow).await, right);
    }
}

#[tokio::test]
async fn a_hash_that_another_escrow_has_taken_since_does_not_come_back() {
    for world in World::both().await {
        let app = world.app().await;
        let (unfunded, unreleased) = (world.escrow().await, world.escrow().await);
        app.release(&unreleased, "paid").await.is(200);
        app.correct(&unreleased, json!({ "lockStatus": "locked" }))
            .await
            .is(200);
        app.correct(&unfunded, json!({ "lockStatus": "pending" }))
            .await
            .is(200);

        let right = fund(
            &app,
            &funding(json!({ "transactionHash": unfunded.funding_hash })),
        )
        .await;
        app.release(right, "paid").await.is(200);

        undo(&app, &unreleased).await.fails(409, "hash_reused");
        undo(&app, &unfunded).await.fails(409, "hash_reused");
        app.correct(&unfunded, json!({ "lockStatus": "locked" }))
            .await
            .fails(409, "hash_reused");
        let another = app
            .correct(
                &unfunded,
                json!({ "lockStatus": "locked", "contractId": "C-another" }),
            )
            .await;
        assert_eq!(another.is(200).escrow()["transactions"], json!([]));
    }
}

#[tokio::test]
async fn under_proof_a_funding_that_has_moved_to_another_delivery_does_not_come_back() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (wrong, _) = node.fund(&app, 1).await;
    app.correct(wrong, json!({ "lockStatus": "pending" }))
        .await
        .is(200);
    let (right, _) = node.fund(&app, 1).await;

    for way_back in [json!({ "undo": true }), json!({ "lockStatus": "locked" })] {
        app.correct(wrong, way_back)
            .await
            .fails(422, "transaction_mismatch")
            .mentions(&right.to_hex());
    }
    assert_eq!(figures(&app, "").await, "funded 100, closing 100");
}

#[tokio::test]
async fn discrepancies_about_an_undone_release_close_with_it_and_are_raised_if_it_is_recorded_so_again()
 {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        world
            .insert(
                "users",
                doc! { "_id": "dan", "role": "driver", "walletAddress": address("recipient") },
            )
            .await;
        node.execute(&recorded("fund-1"));
        node.execute(&recorded("release-1"));
        let record_against_the_rules = async || {
            let delivery = ObjectId::new();
            let mut body = funding_of(&recorded("fund-1"), 1, "100", delivery);
            body["createDelivery"] = json!({ "driverId": "dan" });
            world
                .insert(
                    "disputes",
                    doc! { "deliveryId": delivery, "status": "open" },
                )
                .await;
            let id = fund(&app, &body).await;
            // The second time, the follower may record it first.
            assert_eq!(
                app.release_patiently(&id, &recorded("release-1").hash)
                    .await
                    .status,
                200
            );
            app.discrepancies_become(&["settled_against_rules 1", "wrong_payee 1"])
                .await;
            id
        };
        let wrong = record_against_the_rules().await;
        let released = record(&world, &app, &wrong).await;

        app.correct(&wrong, json!({ "lockStatus": "pending" }))
            .await
            .is(200);

        app.discrepancies_become(&["unrecorded_funding 1"]).await;
        let again = record_against_the_rules().await;
        app.correct(again, json!({ "lockStatus": "pending" }))
            .await
            .is(200);
        undo(&app, &wrong).await.is(200);
        assert_eq!(record(&world, &app, &wrong).await, released);
        assert_eq!(
            figures(&app, "").await,
            "funded 100, released 97.5, fees 2.5"
        );
        app.discrepancies_become(&["settled_against_rules 1", "wrong_payee 1"])
            .await;
    }
}

#[tokio::test]
async fn an_undo_keeps_the_further_transactions_that_the_backend_listed() {
    let world = World::new().await;
    let entries = [("fund", "first"), ("fund", "second")]
        .map(|(kind, hash)| doc! { "type": kind, "hash": hash });
    let (app, escrow) = (
        world.app().await,
        world
            .escrow_with(doc! { "transactions": entries.to_vec() }, doc! {})
            .await,
    );
    let listed = app
        .correct(&escrow, json!({ "amount": 5 }))
        .await
        .is(200)
        .escrow()["transactions"]
        .clone();

    let undone = app.correct(&escrow, json!({ "undo": true })).await;

    assert_eq!(
        (
            listed.as_array().unwrap().len(),
            &undone.is(200).escrow()["transactions"]
        ),
        (2, &listed)
    );
}

#[tokio::test]
async fn an_escrow_that_the_backend_settled_twice_gets_both_settlements_back_and_is_exported_with_the_last()
 {
    for world in World::both().await {
        let app = world.app().await;
        let listed = [
            ("fund", "in", "09-03"),
            ("release", "out", "10-06"),
            ("refund", "back", "11-04"),
        ]
        .map(|(kind, hash, day)| doc! { "type": kind, "hash": hash, "recordedAt": on(day) });
        let twice = doc! { "lockStatus": "refunded", "refundedAt": on("11-04"), "transactions": listed.to_vec() };
        let escrow = paid(&world, 100, "ann", twice).await;
        let right = record(&world, &app, &escrow).await;

        for mistake in [
            json!({ "amount": 5 }),
            json!({ "lockStatus": "released" }),
            json!({ "lockStatus": "locked" }),
        ] {
            app.correct(&escrow, mistake.clone()).await.is(200);
            undo(&app, &escrow).await.is(200);

            assert_eq!(record(&world, &app, &escrow).await, right, "{mistake}");
            assert_eq!(
                figures(&app, "").await,
                "funded 100, refunded 100",
                "{mistake}"
            );
        }
        let export = app.get("/api/v1/admin/escrows.csv").await;
        assert_eq!(
            columns(&export.text, "status settlementHash"),
            ["refunded back"]
        );
    }
}

#[tokio::test]
async fn a_release_that_the_backend_marked_resolved_comes_back_as_a_release() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, held(&world, 100, "ann", doc! {}).await);
    app.release(&escrow, "paid").await.is(200);
    world
        .set(
            "escrows",
            escrow.id,
            doc! { "lockStatus": "resolved", "resolvedAt": bson::DateTime::now() },
        )
        .await;
    let right = record(&world, &app, &escrow).await;
    app.correct(&escrow, json!({ "lockStatus": "locked" }))
        .await
        .is(200);

    undo(&app, &escrow).await.is(200);

    assert_eq!(record(&world, &app, &escrow).await, right);
    assert_eq!(figures(&app, "").await, "funded 100, released 100");
}
