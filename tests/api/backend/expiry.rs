//! The backend's expiry job runs by its own clock, and also ends escrows that never held money.

use bson::DateTime;

use crate::support::{client::funding, stellar::*, *};

#[tokio::test]
async fn a_slow_delivery_that_is_paid_on_chain_completes_unless_a_person_cancelled_it() {
    let (cancel, alarm) = (
        ("updateDelivery", r#"{"status": "cancelled"}"#),
        &["settled_against_rules 1"][..],
    );
    let (deliver, expire) = (("uploadProof", "dan"), ("expire", ""));
    for (steps, status, raised) in [
        (&[deliver, expire][..], "completed", &[][..]),
        (&[expire, deliver], "completed", &[]),
        (&[deliver, cancel, expire], "cancelled", alarm),
        (
            &[deliver, expire, ("adminCancelExpired", "")],
            "cancelled",
            alarm,
        ),
    ] {
        let (world, node, delivery) = (World::new().await, Node::start().await, ObjectId::new());
        let (app, backend) = (node.app(&world, &[]).await, newest(&world));
        let terms = json!({ "driverId": "dan", "escrowAsset": { "code": "USDC", "issuer": address("usdcIssuer") } });
        backend.does("createDelivery", delivery, terms).await;
        node.execute(&recorded("fund-1"));
        app.post("fund", &funding_of(&recorded("fund-1"), 1, "100", delivery))
            .await
            .is(201);
        for (step, argument) in steps {
            backend.does(step, delivery, argument).await;
        }

        node.publish(&recorded("release-1"));
        node.followed(&world).await;

        assert_eq!(
            books(&world).await,
            [Booked::released(1)
                .payee("97.5")
                .fee("2.5")
                .delivery(status)],
            "{steps:?}"
        );
        assert_eq!(app.discrepancies().await, raised, "{steps:?}");
    }
}

#[tokio::test]
async fn without_proof_of_delivery_only_a_cancellation_right_after_the_expiry_is_taken_for_the_jobs()
 {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let minute = |count: i64| DateTime::from_millis(1_700_000_000_000 + count * 60_000);
    for (number, status, changed, becomes) in [
        (21, "assigned", -60, "completed"),
        (22, "cancelled", 14, "completed"),
        (23, "cancelled", 16, "cancelled"),
    ] {
        let [fund, release] = ["fund-1", "release-1"].map(|name| recorded(name).for_number(number));
        [&fund, &release]
            .into_iter()
            .for_each(|it| node.execute(it));
        let stored = doc! {
            "contractId": address("escrowContract"), "onChainId": number as i64, "amount": 100, "asset": "USDC",
            "status": "expired", "expiredAt": minute(0),
        };
        let escrow = world
            .escrow_with(
                stored,
                doc! { "status": status, "updatedAt": minute(changed) },
            )
            .await;

        app.release(&escrow, &release.hash).await.is(200);

        assert_eq!(
            world.outcome(&escrow).await,
            ("released".into(), becomes.into(), 1, 1)
        );
    }
    assert_eq!(app.discrepancies().await, ["settled_against_rules 23"]);
}

fn newest(world: &World) -> Backend<'_> {
    Backend {
        generation: "newest",
        world,
    }
}

#[tokio::test]
async fn locking_an_expired_escrow_again_revives_its_delivery() {
    let world = World::new().await;
    let (app, backend, delivery) = (world.app().await, newest(&world), ObjectId::new());
    backend.does("createDelivery", delivery, "{}").await;
    backend.does("fund", delivery, "in").await;
    let escrow = backend.does("expire", delivery, "").await;

    let id = escrow["_id"].as_str().unwrap();
    app.correct(id, json!({ "lockStatus": "locked" }))
        .await
        .is(200);

    let revived = world.stored("deliveries", delivery).await;
    assert_eq!(revived.get_str("status").unwrap(), "funded");
}

#[tokio::test]
async fn an_extension_outlasts_a_release_that_is_undone() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let later = "2099-01-01T00:00:00.000Z";
    app.correct(&escrow, json!({ "expiresAt": later }))
        .await
        .is(200);
    app.release(&escrow, "out").await.is(200);

    let locked = app
        .correct(&escrow, json!({ "lockStatus": "locked" }))
        .await;

    assert_eq!(locked.is(200).escrow()["expiresAt"], later);
}

#[tokio::test]
async fn the_note_of_an_earlier_review_is_not_the_reason_of_a_resolution() {
    for first_report in ["resolve", "refund"] {
        let world = World::new().await;
        let app = world.app().await;
        let reviewed = doc! {
            "resolvedAt": DateTime::from_millis(1_750_000_000_000),
            "resolvedBy": "admin",
            "resolutionNotes": "Extended",
        };
        let escrow = world.escrow_with(reviewed, doc! {}).await;
        let mut body = json!({ "escrowId": escrow.to_string(), "transactionHash": "out" });
        if first_report == "refund" {
            app.post("refund", &body).await.is(200);
        }

        body["payerAmount"] = json!(1000);
        body["deliveryStatus"] = json!("cancelled");
        let without_reason = app.post("resolve", &body).await;
        body["reason"] = json!("The parcel was lost");
        let with_reason = app.post("resolve", &body).await;

        assert_eq!(
            without_reason.is(200).escrow()["resolutionNotes"],
            Value::Null
        );
        assert_eq!(
            with_reason.is(200).escrow()["resolutionNotes"],
            body["reason"]
        );
    }
}

#[tokio::test]
async fn a_callers_word_does_not_release_an_expired_escrow() {
    let (world, delivery) = (World::new().await, ObjectId::new());
    let (app, backend) = (world.app().await, newest(&world));
    backend.does("createDelivery", delivery, "{}").await;
    for step in ["fund", "uploadProof"] {
        backend.does(step, delivery, "in").await;
    }
    let escrow = backend.does("expire", delivery, "").await;

    app.release(escrow["_id"].as_str().unwrap(), "out")
        .await
        .fails(409, "invalid_state")
        .mentions("expired");
}

#[tokio::test]
async fn the_time_to_expiry_starts_when_a_funding_is_recorded_and_again_when_a_release_is_undone() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node
        .app(&world, &[("ESCROW_LOCK_TTL_SECONDS", "5000")])
        .await;
    let lifetime = async |id| {
        let stored = world.stored("escrows", id).await;
        let [from, to] = ["updatedAt", "expiresAt"]
            .map(|it| stored.get_datetime(it).unwrap().timestamp_millis());
        to - from
    };
    // The recording's ledgers closed long ago.
    let (late, _) = node.fund(&app, 1).await;
    assert_eq!(lifetime(late).await, 5_000_000);

    let stored =
        doc! { "status": "released", "assetCode": "XLM", "expiresAt": DateTime::from_millis(0) };
    let undone = world.escrow_with(stored, doc! {}).await;
    app.correct(&undone, json!({ "lockStatus": "locked" }))
        .await
        .is(200);

    assert_eq!(lifetime(undone.id).await, 5_000_000);
    assert_eq!(app.listed("overdue=true").await, [""; 0]);
}

#[tokio::test]
async fn an_escrow_that_expired_unfunded_is_in_no_total_cannot_be_settled_and_can_be_funded() {
    let world = World::new().await;
    let (app, backend) = (world.app().await, newest(&world));
    let mut deliveries = Vec::new();
    for (afterwards, state) in [
        ("read", "expired"),
        ("adminLockAgain", "locked"),
        ("adminCancelExpired", "expired"),
        ("adminLockAgain adminKeepLocked", "locked"),
        ("adminLockAgain expire adminCancelExpired", "expired"),
        ("adminLockAgain correct", "locked"),
    ] {
        let delivery = ObjectId::new();
        let mut id = String::new();
        for step in ["createDelivery", "plan", "expire"]
            .into_iter()
            .chain(afterwards.split(' '))
        {
            if step == "correct" {
                app.correct(&id, json!({ "deliveryStatus": "pending" }))
                    .await
                    .is(200);
            } else {
                id = backend.does(step, delivery, "{}").await["_id"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
            }
        }
        deliveries.push(delivery);

        assert_eq!(app.read(&id).await.escrow()["lockStatus"], state);
        for action in ["release", "refund", "resolve"] {
            let body = json!({ "escrowId": id, "transactionHash": "out", "payerAmount": 1 });
            app.post(action, &body)
                .await
                .fails(409, "invalid_state")
                .mentions("never held money");
        }
    }
    for report in ["totals", "statement"] {
        let figures = app.get(&format!("/api/v1/admin/{report}")).await.body["data"].take();
        assert_eq!(
            [&figures["assets"], &figures["unreadable"]],
            [&json!([]), &json!(0)],
            "{report}"
        );
    }

    for delivery in deliveries {
        backend
            .does("updateDelivery", delivery, json!({ "status": "pending" }))
            .await;
        app.post("fund", &funding(json!({ "deliveryId": delivery.to_hex() })))
            .await
            .is(201);
        assert_eq!(backend.read(delivery).await["state"], "locked");
    }
    assert_eq!(app.totals().await["assets"][0]["held"], "6000");
}

#[tokio::test]
async fn recorded_shares_show_a_funding_that_has_no_hash() {
    let (world, now) = (World::new().await, DateTime::now());
    let app = world.app().await;
    let split = doc! {
        "status": "resolved", "amount": 10, "transactions": [], "lockedAt": now, "resolvedAt": now,
        "settlement": { "payerAmount": 6, "payeeAmount": 4 },
    };

    world.escrow_with(split, doc! {}).await;

    assert_eq!(
        statements::figures(&app, "").await,
        "funded 10, released 4, refunded 6"
    );
}

#[tokio::test]
async fn a_funding_without_a_hash_outlasts_the_admins_review_if_it_was_imported_or_came_by_a_correction()
 {
    let (world, delivery) = (World::new().await, ObjectId::new());
    let (app, backend) = (world.app().await, newest(&world));
    for step in ["createDelivery", "plan", "expire"] {
        backend.does(step, delivery, "{}").await;
    }
    let id = backend.does("adminLockAgain", delivery, "").await["_id"]
        .as_str()
        .unwrap()
        .to_owned();
    app.correct(&id, json!({ "lockStatus": "locked" }))
        .await
        .is(200);
    for mut imported in [
        doc! { "payerAddress": address("sender"), "expiresAt": DateTime::now() },
        doc! {},
    ] {
        imported.extend(doc! { "status": "locked", "assetCode": "XLM", "transactions": [], "resolvedAt": DateTime::now() });
        world.escrow_with(imported, doc! {}).await;
    }

    backend.does("adminKeepLocked", delivery, "").await;

    assert_eq!(app.totals().await["assets"][0]["held"], "3000");
    app.correct(&id, json!({ "undo": true })).await.is(200);
    assert_eq!(app.totals().await["assets"][0]["held"], "2000");
}

#[tokio::test]
async fn a_resolved_escrow_counts_as_held_until_something_says_where_its_money_went() {
    let (world, delivery) = (World::new().await, ObjectId::new());
    let (app, backend) = (world.app().await, newest(&world));
    backend.does("createDelivery", delivery, "{}").await;
    backend.does("fund", delivery, "in").await;

    let escrow = backend.does("set", delivery, "resolved").await;

    let held = async || {
        let (totals, statement) = (
            app.totals().await,
            app.get("/api/v1/admin/statement").await.body["data"].take(),
        );
        assert_eq!([&totals["unreadable"], &statement["unreadable"]], [0, 0]);
        [
            totals["assets"][0]["held"].clone(),
            statement["assets"][0]["closing"].clone(),
        ]
    };
    assert_eq!(held().await, ["100", "100"]);
    app.correct(
        escrow["_id"].as_str().unwrap(),
        json!({ "payerAmount": 40 }),
    )
    .await
    .is(200);
    assert_eq!(held().await, ["0", "0"]);
}
