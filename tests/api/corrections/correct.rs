//! An admin's correction of an escrow that was recorded wrongly.

use crate::support::{backend::Backend, client::funding, *};

#[tokio::test]
async fn a_mistaken_release_is_undone_everywhere_at_once_and_cannot_come_back() {
    for world in World::both().await {
        let (app, other) = (world.app().await, world.app().await);
        let (wrong, right, hash) = (world.escrow().await, world.escrow().await, new_hash());
        app.release(&wrong, &hash).await.is(200);
        let by_delivery = format!("/api/v1/escrow/delivery/{}", wrong.delivery);
        other.get(&by_delivery).await.is(200);
        let request = other
            .correction(
                wrong.id,
                json!({ "lockStatus": " Locked", "deliveryStatus": "in_progress" }),
            )
            .await;

        let preview = app.post("correct?dryRun=true", &request).await;
        world.assert_released_once(&wrong).await;
        let corrected = app.post("correct", &request).await;

        let correction = &corrected.is(200).escrow()["corrections"][0];
        assert_eq!(
            preview.is(200).escrow()["corrections"][0]["before"],
            correction["before"]
        );
        assert_eq!(
            correction["after"],
            json!({ "lockStatus": "locked", "deliveryStatus": "in_progress", "expiresAt": corrected.escrow()["expiresAt"] })
        );
        assert_eq!(
            (&correction["by"], &correction["before"]["transactionHash"]),
            (&json!("operator"), &json!(hash))
        );
        assert_eq!(other.read(wrong.id).await.escrow(), corrected.escrow());
        assert_eq!(
            &other.get(&by_delivery).await.body["data"],
            corrected.escrow()
        );
        assert_eq!(
            world.outcome(&wrong).await,
            ("locked".into(), "in_progress".into(), 0, 1)
        );
        assert_eq!(other.listed("status=locked").await.len(), 2);
        assert_eq!(other.totals().await["assets"][0]["released"], "0");
        assert_eq!(app.events("", 2).await.0[1]["type"], "escrow.corrected");
        let entry = world
            .audit_entry(doc! { "action": "correct", "outcome": "success" })
            .await;
        assert_eq!(
            ["detail", "amount", "asset"].map(|it| entry.get_str(it).unwrap()),
            ["A mistake", "1000", "XLM"]
        );

        other.post("correct", &request).await.replays();
        other
            .release(&wrong, &format!("0x{}", hash.to_uppercase()))
            .await
            .fails(409, "hash_reused")
            .mentions("corrected");
        other.release(&right, &hash).await.is(200);
        other.refund(&wrong, &new_hash()).await.is(200);
        assert_eq!(
            other.post("correct", &request).await.replays().escrow()["lockStatus"],
            "refunded"
        );
        assert_eq!(
            world
                .all("escrow_audit", doc! { "outcome": "success" })
                .await
                .len(),
            4
        );
    }
}

#[tokio::test]
async fn a_reader_that_was_overtaken_does_not_leave_the_mistake_in_the_cache() {
    let world = World::new().await;
    let ((slow, proxy), app, escrow) = (
        world.app_behind_proxy(&[]).await,
        world.app().await,
        world.escrow().await,
    );
    let released = app.release(&escrow, &new_hash()).await;
    let held = proxy.trap_bytes(
        move |request| request.windows(12).any(|it| it == escrow.id.bytes()),
        Effect::HoldReply,
    );
    let correct = async {
        held.sprung().await;
        let request = json!({ "escrowId": escrow.id.to_hex(), "reason": "x", "updatedAt": released.escrow()["updatedAt"], "lockStatus": "locked" });
        app.post("correct", &request).await.is(200);
        drop(held);
    };
    let (read, ()) = tokio::join!(slow.read(escrow.id), correct);

    read.is(200);
    eventually("the correction shows", async || {
        app.read(escrow.id).await.escrow()["lockStatus"] == "locked"
    })
    .await;
}

#[tokio::test]
async fn only_staff_and_finance_learn_who_corrected_an_escrow_and_why() {
    for world in World::both().await {
        let app = world.app().await;
        let escrow = world
            .escrow_with(doc! {}, doc! { "userId": "ann", "driverId": "dan" })
            .await;
        for (amount, reason) in [(5, "Suspected fraud"), (6, "Suspected typo")] {
            let mut request = app.correction(&escrow, json!({ "amount": amount })).await;
            request["reason"] = json!(reason);
            app.post("correct", &request).await.is(200);
        }

        // The backend returns the whole document to its callers.
        let stored = world.stored("escrows", escrow.id).await.to_string();
        assert!(
            !stored.contains("Suspected") && !stored.contains("operator"),
            "{stored}"
        );
        let explanations = |escrow: &Value| {
            json!([0, 1].map(|n| ["by", "reason"].map(|it| &escrow["corrections"][n][it])))
        };
        let (told, hidden) = (
            json!([
                ["operator", "Suspected fraud"],
                ["operator", "Suspected typo"]
            ]),
            json!([[null, null], [null, null]]),
        );
        for (user, role, expected) in [
            ("a", "admin", &told),
            ("s", "service", &told),
            ("f", "finance", &told),
            ("ann", "user", &hidden),
            ("dan", "driver", &hidden),
        ] {
            let caller = app.acting_as(user, role);
            for (path, place) in [
                (format!("escrow/{escrow}"), "/data/escrow"),
                (format!("escrow/delivery/{}", escrow.delivery), "/data"),
                ("escrows".into(), "/data/escrows/0"),
            ] {
                let reply = caller.get(&format!("/api/v1/{path}")).await;
                assert_eq!(
                    &explanations(reply.is(200).body.pointer(place).unwrap()),
                    expected,
                    "{role} {path}"
                );
            }
        }
        let event = app.events("", 2).await.0[1].to_string();
        assert!(
            event.contains("Suspected typo") && !event.contains("fraud"),
            "{event}"
        );
        app.release(&escrow, "hash").await.is(200);
        let repeat = app.acting_as("ann", "user").release(&escrow, "hash").await;
        assert!(!repeat.text.contains("Suspected"), "{}", repeat.text);
    }
}

#[tokio::test]
async fn a_funding_moves_to_the_right_delivery_and_both_backends_read_each_correction() {
    for (world, generation) in World::both().await.iter().zip(["newest", "older"]) {
        let (backend, deliveries) = (
            Backend { generation, world },
            [ObjectId::new(), ObjectId::new(), ObjectId::new()],
        );
        for delivery in deliveries {
            backend.does("createDelivery", delivery, "{}").await;
        }
        let app = world.app().await;
        let for_delivery = |n: usize| {
            funding(
                json!({ "deliveryId": deliveries[n].to_hex(), "contractId": "C1", "transactionHash": "paid" }),
            )
        };
        let undo = async |n: usize| {
            let id = app.post("fund", &for_delivery(n)).await.is(201).escrow()["_id"]
                .as_str()
                .unwrap()
                .to_owned();
            app.correct(id, json!({ "lockStatus": "pending" }))
                .await
                .is(200);
        };

        undo(0).await;
        undo(1).await;

        assert_eq!(backend.read(deliveries[0]).await["state"], "pending");
        assert_eq!(
            world
                .stored("deliveries", deliveries[0])
                .await
                .get_str("status")
                .unwrap(),
            "pending"
        );
        app.post("fund", &for_delivery(0))
            .await
            .fails(409, "hash_reused");
        app.post("fund", &for_delivery(2)).await.is(201);
        backend.does("uploadProof", deliveries[2], "dan").await;
        app.release("C1", "typo").await.is(200);
        app.correct(
            "C1",
            json!({ "amount": "99.5", "asset": "EURC", "transactionHash": "real" }),
        )
        .await
        .is(200);
        let seen = backend.read(deliveries[2]).await;
        assert_eq!(
            (
                &seen["amount"],
                &seen["transactions"][1]["hash"],
                &seen["state"]
            ),
            (&json!(99.5), &json!("real"), &json!("released"))
        );
        app.release("C1", "real").await.replays();
        app.correct("C1", json!({ "payerAmount": 40 }))
            .await
            .is(200);
        backend.does("set", deliveries[2], "resolved").await;
        let escrow = app.read("C1").await.escrow().clone();
        assert_eq!(
            (&escrow["lockStatus"], &escrow["settlement"]["payeeAmount"]),
            (&json!("resolved"), &json!(59.5))
        );
        assert_eq!(escrow["corrections"].as_array().unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_correction_that_is_stale_senseless_or_not_an_admins_changes_nothing() {
    let world = World::new().await;
    let (app, escrow, other) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    let stored = world.stored("escrows", escrow.id).await;
    for (changes, status, code, text) in [
        (
            json!({ "amount": 5, "reason": " " }),
            400,
            "invalid_request",
            "reason is required",
        ),
        (
            json!({ "amount": 5, "updatedAt": null }),
            400,
            "invalid_request",
            "updatedAt is required",
        ),
        (
            json!({ "amount": 5, "updatedAt": "2024-01-15T10:30:00.001Z" }),
            409,
            "escrow_changed",
            "read it again",
        ),
        (
            json!({ "status": "released" }),
            400,
            "invalid_request",
            "`status`",
        ),
        (json!({ "amount": 1000 }), 400, "invalid_request", "nothing"),
        (
            json!({ "lockStatus": "resolved" }),
            400,
            "invalid_request",
            "payerAmount is required",
        ),
        (
            json!({ "lockStatus": "released", "payerAmount": 1 }),
            400,
            "invalid_request",
            "does not fit",
        ),
        (
            json!({ "transactionHash": "new" }),
            400,
            "invalid_request",
            "not be settled",
        ),
        (
            json!({ "deliveryStatus": "lost" }),
            400,
            "invalid_request",
            "in_progress",
        ),
        (
            json!({ "lockStatus": "released", "transactionHash": other.funding_hash }),
            409,
            "hash_reused",
            "already",
        ),
        (
            json!({ "lockStatus": "released", "transactionHash": escrow.funding_hash }),
            409,
            "hash_reused",
            "already",
        ),
    ] {
        let mut request = app.correction(escrow.id, json!({})).await;
        request
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        app.post("correct", &request)
            .await
            .fails(status, code)
            .mentions(text);
    }
    let request = app.correction(escrow.id, json!({ "amount": 5 })).await;
    for path in ["correct", "correct?dryRun=true"] {
        app.acting_as("indexer", "service")
            .post(path, &request)
            .await
            .fails(403, "forbidden");
    }
    app.post("correct?dryrun=true", &request)
        .await
        .fails(400, "invalid_request");
    app.post("correct?dryRun", &request).await.is(200);
    assert_eq!(world.stored("escrows", escrow.id).await, stored);

    for amount in 1..=20 {
        app.correct(escrow.id, json!({ "amount": amount }))
            .await
            .is(200);
    }
    app.correct(escrow.id, json!({ "amount": 21 }))
        .await
        .fails(409, "invalid_state")
        .mentions("20");
}

#[tokio::test]
async fn the_trail_is_searched_by_caller_request_and_contract_and_check_misses_a_deleted_escrow() {
    let world = World::new().await;
    let (app, escrow, _other) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    let released = app
        .acting_as("indexer", "service")
        .release(&escrow, "a")
        .await;
    app.release("CUNKNOWN", "b")
        .await
        .fails(404, "escrow_not_found");
    world.audit_entry(doc! { "outcome": "refused" }).await;

    let request = format!("requestId={}", released.header("x-request-id").unwrap());
    for (filter, hash) in [
        ("userId=indexer", "a"),
        (&request, "a"),
        ("contractId=CUNKNOWN", "b"),
    ] {
        let page = app.get(&format!("/api/v1/admin/audit?{filter}")).await;
        let entries = page.is(200).body["data"]["entries"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| &it["transactionHash"])),
            [hash]
        );
    }
    world
        .collection("escrows")
        .delete_one(doc! { "_id": escrow.id })
        .await
        .unwrap();
    let (status, report) = world.run(&["check", "--json"]).await;
    assert_eq!(
        (
            status,
            &serde_json::from_str::<Value>(&report).unwrap()["vanished"]["ids"]
        ),
        (1, &json!([escrow.id.to_hex()]))
    );
}
