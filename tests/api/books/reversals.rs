//! On which day money counts, and how a correction or the backend's second thought reverses it.

use crate::support::{statements::*, stellar::*, *};

/// Only corrections, and what is recorded through the API, fall in this time.
const LATER: &str = "from=2025-12-01";

/// The first asset's labelled totals.
async fn totals(client: &Client, query: &str) -> String {
    let reply = client.get(&format!("/api/v1/admin/totals?{query}")).await;
    let sums = &reply.is(200).body["data"]["assets"][0];
    labelled(sums, &["held", "released", "refunded", "fees"])
}

#[tokio::test]
async fn a_payment_that_moves_to_the_right_delivery_counts_once_and_for_one_driver() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let [fund, release] = ["fund-1", "release-1"].map(recorded);
    node.execute(&fund);
    node.execute(&release);
    let record_for = async |driver: &str| {
        let mut body = funding_of(&fund, 1, "100", ObjectId::new());
        body["createDelivery"] = json!({ "userId": format!("shop-{driver}"), "driverId": driver });
        let id = app.post("fund", &body).await.is(201).escrow()["_id"]
            .as_str()
            .unwrap()
            .to_owned();
        // After the correction the follower has kept the release, and may record it first.
        assert_eq!(app.release(&id, &release.hash).await.status, 200);
        id
    };

    let wrong = record_for("wrong").await;
    app.correct(
        wrong,
        json!({ "lockStatus": "pending", "deliveryStatus": "pending" }),
    )
    .await
    .is(200);
    record_for("right").await;

    assert_eq!(
        figures(&app, "").await,
        "funded 100, released 97.5, fees 2.5"
    );
    assert_eq!(totals(&app, "").await, "released 97.5, fees 2.5");
    assert_eq!(
        by_driver(&app, "").await,
        [
            "right: funded 100, released 97.5, fees 2.5",
            "wrong: all zero"
        ]
    );
    assert_eq!(
        figures(&app, "userId=shop-wrong&from=2026-10-01").await,
        "funded -100, released -97.5, fees -2.5"
    );
    assert_eq!(
        figures(&app, "userId=shop-right").await,
        "funded 100, released 97.5, fees 2.5"
    );
}

#[tokio::test]
async fn a_correction_reverses_by_kind_and_person_on_its_own_day_whether_or_not_the_month_is_closed()
 {
    for (world, closes) in World::both().await.iter().zip([false, true]) {
        let app = world.app().await;
        let refunded = paid(world, 70, "ann", doc! {}).await;
        let repeated = paid(world, 50, "bob", shares(0, 49, 1)).await;
        let smaller = paid(world, 200, "cy", doc! {}).await;
        let unfunded = held(world, 30, "dan", doc! {}).await;
        if closes {
            close(&app, "2025-11-01").await;
        }

        app.correct(&refunded, json!({ "lockStatus": "refunded" }))
            .await
            .is(200);
        app.correct(
            &repeated,
            json!({ "lockStatus": "locked", "deliveryStatus": "in_progress" }),
        )
        .await
        .is(200);
        app.release(&repeated, "again").await.is(200);
        app.correct(&smaller, json!({ "amount": 125 }))
            .await
            .is(200);
        app.correct(&unfunded, json!({ "lockStatus": "pending" }))
            .await
            .is(200);

        assert_four_mistakes_are_reversed(&app, ["ann", "bob", "cy", "dan"]).await;
    }
}

#[tokio::test]
async fn the_same_corrections_as_version_0_3_stored_them_give_the_same_figures() {
    for migrates in [false, true] {
        let world = World::new().await;
        world
            .load(include_str!("../../fixtures/format-3-corrections.json"))
            .await;
        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        }

        assert_four_mistakes_are_reversed(
            &*world.app().await,
            ["refunded", "again", "amount", "unfunded"],
        )
        .await;
    }
}

/// A release of 70 became a refund, one of 49 with a fee of 1 was undone and made again without the fee,
/// one of 200 became 125, and a funding of 30 was undone. Each had its own driver.
async fn assert_four_mistakes_are_reversed(app: &Client, drivers: [&str; 4]) {
    assert_eq!(figures(app, SEPTEMBER).await, "funded 350, closing 350");
    assert_eq!(
        figures(app, OCTOBER).await,
        "opening 350, released 319, fees 1, closing 30"
    );
    assert_eq!(
        figures(app, LATER).await,
        "opening 30, funded -105, released -144, refunded 70, fees -1"
    );
    assert_eq!(
        figures(app, "userId=shop").await,
        "funded 245, released 175, refunded 70"
    );
    assert_eq!(
        [
            totals(app, OCTOBER).await,
            totals(app, LATER).await,
            totals(app, "").await
        ],
        [
            "released 319, fees 1",
            "released -144, refunded 70, fees -1",
            "released 175, refunded 70"
        ]
    );
    let groups = by_driver(app, LATER).await;
    let expected = [
        "released -70, refunded 70",
        "released 1, fees -1",
        "funded -75, released -75",
        "opening 30, funded -30",
    ];
    for (driver, line) in drivers.into_iter().zip(expected) {
        assert_eq!(
            figures(app, &format!("{LATER}&driverId={driver}")).await,
            line
        );
        assert!(groups.contains(&format!("{driver}: {line}")), "{groups:?}");
    }
    assert_eq!(
        columns(
            &file(app, &format!("{LATER}&driverId={}", drivers[1])).await,
            "type amount signedAmount"
        ),
        ["released -49 49", "fee -1 1", "released 50 -50"]
    );
}

#[tokio::test]
async fn a_proved_database_of_version_0_3_has_its_undone_funding_reversed_and_nothing_else() {
    for migrates in [false, true] {
        let world = World::new().await;
        world
            .load(include_str!("../../fixtures/format-3.json"))
            .await;
        if migrates {
            assert_eq!(world.run(&["migrate", "--apply"]).await.0, 0);
        }
        let app = world.app().await;

        assert_eq!(
            figures(&app, "to=2026-10-01").await,
            "funded 435.0000001, released 244.7500001, refunded 100, fees 5.25, closing 85"
        );
        assert_eq!(
            columns(&file(&app, "from=2026-10-01").await, "type amount"),
            ["funded -30"]
        );
        assert_eq!(
            totals(&app, "").await,
            "held 55, released 244.7500001, refunded 100, fees 5.25"
        );
    }
}

#[tokio::test]
async fn a_reversal_is_taken_from_the_driver_who_was_credited_and_not_from_the_next_one() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, held(&world, 50, "ann", doc! {}).await);
    app.release(&escrow, "first").await.is(200);
    world
        .set("deliveries", escrow.delivery, doc! { "driverId": "bob" })
        .await;

    app.correct(
        &escrow,
        json!({ "lockStatus": "locked", "deliveryStatus": "in_progress" }),
    )
    .await
    .is(200);
    app.release(&escrow, "second").await.is(200);

    assert_eq!(
        columns(
            &file(&app, LATER).await,
            "type amount driver transactionHash"
        ),
        [
            "released 50 ann first",
            "released -50 ann first",
            "released 50 bob second"
        ]
    );
    assert_eq!(figures(&app, "driverId=ann").await, "all zero");
}

#[tokio::test]
async fn a_release_stays_in_its_month_when_the_backend_adds_a_refund_in_the_next() {
    let world = World::new().await;
    let entries = [("fund", "09-03"), ("release", "10-06"), ("refund", "11-04")]
        .map(|(kind, day)| doc! { "type": kind, "hash": kind, "recordedAt": on(day) });
    let refunded = doc! { "lockStatus": "refunded", "refundedAt": on("11-04"), "transactions": entries.to_vec() };
    paid(&world, 100, "ann", refunded).await;
    let app = world.app().await;

    assert_eq!(figures(&app, OCTOBER).await, "opening 100, released 100");
    assert_eq!(figures(&app, NOVEMBER).await, "released -100, refunded 100");
    assert_eq!(totals(&app, "").await, "refunded 100");
}

#[tokio::test]
async fn a_split_stays_in_its_month_when_the_backend_releases_the_whole_in_the_next() {
    let world = World::new().await;
    let entries = [("fund", "09-03"), ("refund", "10-06"), ("release", "11-04")]
        .map(|(kind, day)| doc! { "type": kind, "hash": kind, "recordedAt": on(day) });
    let mut changes = shares(30, 20, 0);
    changes.extend(doc! { "releasedAt": on("11-04"), "transactions": entries.to_vec() });
    let (app, escrow) = (world.app().await, paid(&world, 50, "ann", changes).await);

    assert_eq!(
        figures(&app, OCTOBER).await,
        "opening 50, released 20, refunded 30"
    );
    assert_eq!(figures(&app, NOVEMBER).await, "released 30, refunded -30");
    close(&app, "2025-12-01").await;
    world
        .set(
            "escrows",
            escrow.id,
            doc! { "note": "touched", "updatedAt": bson::DateTime::now() },
        )
        .await;
    assert_eq!(
        columns(&file(&app, "from=2025-12-01").await, "type"),
        [""; 0]
    );
}

#[tokio::test]
async fn a_release_stays_in_its_month_when_the_backend_marks_it_resolved_in_the_next() {
    for (mut changes, october) in [
        (doc! {}, "opening 100, released 100"),
        (shares(0, 98, 2), "opening 100, released 98, fees 2"),
    ] {
        let world = World::new().await;
        let entries = [("fund", "09-03"), ("release", "10-06")]
            .map(|(kind, day)| doc! { "type": kind, "hash": kind, "recordedAt": on(day) });
        changes.insert("transactions", entries.to_vec());
        let (app, escrow) = (world.app().await, paid(&world, 100, "ann", changes).await);

        let resolved =
            doc! { "lockStatus": "resolved", "resolvedAt": on("11-04"), "updatedAt": on("11-04") };
        world.set("escrows", escrow.id, resolved).await;

        assert_eq!(figures(&app, OCTOBER).await, october);
        assert_eq!(
            columns(&file(&app, "from=2025-10-07").await, "type"),
            [""; 0]
        );
        assert_eq!(statement(&app, "").await["unreadable"], 0);
    }
}

#[tokio::test]
async fn a_funding_stays_in_its_month_when_the_backend_resolves_it_without_shares() {
    let world = World::new().await;
    let resolved = doc! { "lockStatus": "resolved", "resolvedAt": on("10-06"), "refundTransactionHash": "split" };
    let (app, escrow) = (world.app().await, held(&world, 100, "ann", resolved).await);
    assert_eq!(figures(&app, SEPTEMBER).await, "funded 100, closing 100");
    assert_eq!(
        statement(&app, OCTOBER).await["unreadableIds"],
        json!([escrow.to_string()])
    );

    app.correct(&escrow, json!({ "payerAmount": 30 }))
        .await
        .is(200);

    assert_eq!(
        figures(&app, "to=2025-12-01").await,
        "funded 100, closing 100"
    );
    assert_eq!(
        figures(&app, LATER).await,
        "opening 100, released 70, refunded 30"
    );
    assert_eq!(statement(&app, "").await["unreadable"], 0);
}

#[tokio::test]
async fn a_stored_time_is_used_or_its_escrow_is_named() {
    let world = World::new().await;
    let milliseconds = on("10-06").timestamp_millis();
    let mut escrows = Vec::new();
    for (amount, time) in [
        (100, Bson::Int64(milliseconds)),
        (20, Bson::Double(milliseconds as f64)),
        (3, "soon".into()),
    ] {
        escrows.push(
            paid(
                &world,
                amount,
                "ann",
                doc! { "releasedAt": time, "updatedAt": on("11-04") },
            )
            .await,
        );
    }
    let app = world.app().await;

    assert_eq!(
        figures(&app, OCTOBER).await,
        "opening 123, released 120, closing 3"
    );
    assert_eq!(figures(&app, NOVEMBER).await, "opening 3, closing 3");
    assert_eq!(
        statement(&app, NOVEMBER).await["unreadableIds"],
        json!([escrows[2].to_string()])
    );
}

#[tokio::test]
async fn a_funding_that_was_recorded_after_its_release_counts_no_later_than_that() {
    let world = World::new().await;
    let funding = doc! { "type": "fund", "hash": "late", "recordedAt": on("10-01") };
    let late =
        doc! { "lockedAt": on("10-01"), "releasedAt": on("09-21"), "transactions": [funding] };
    paid(&world, 100, "ann", late).await;
    let app = world.app().await;

    assert_eq!(figures(&app, SEPTEMBER).await, "funded 100, released 100");
    assert_eq!(
        columns(&file(&app, "").await, "type"),
        ["funded", "released"]
    );
}

#[tokio::test]
async fn a_bound_finer_than_a_millisecond_lies_after_the_millisecond_in_which_it_falls() {
    let world = World::new().await;
    paid(
        &world,
        100,
        "ann",
        doc! { "releasedAt": on("11-01").saturating_add_millis(-1) },
    )
    .await;
    let (app, end) = (world.app().await, "2025-10-31T23:59:59.999999Z");

    assert_eq!(
        figures(&app, &format!("to={end}")).await,
        "funded 100, released 100"
    );
    assert_eq!(totals(&app, &format!("to={end}")).await, "released 100");
    assert_eq!(
        figures(&app, "to=2025-10-31T23:59:59.999Z").await,
        "funded 100, closing 100"
    );
    assert_eq!(
        columns(&file(&app, &format!("from={end}")).await, "type"),
        [""; 0]
    );
    assert_eq!(close(&app, end).await["assets"][0]["released"], "100");
}

#[tokio::test]
async fn a_moved_payment_counts_from_its_correction_even_if_no_key_is_left_to_free() {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        let (wrong, _) = node.fund(&app, 1).await;
        let corrected = app.correct(wrong, json!({ "lockStatus": "pending" })).await;
        // An instance freed the payment's key, and died before it wrote the funding.
        let key = format!("{} 1 in", address("escrowContract"));
        let freed = world
            .collection("escrow_audit")
            .delete_one(doc! { "_id": key })
            .await
            .unwrap();
        assert_eq!(freed.deleted_count, 1);

        let (right, _) = node.fund(&app, 1).await;

        let corrected_at = &corrected.is(200).escrow()["updatedAt"];
        assert_eq!(&app.read(right).await.escrow()["lockedAt"], corrected_at);
        let before_it = format!("to={}", corrected_at.as_str().unwrap());
        assert_eq!(figures(&app, &before_it).await, "funded 100, closing 100");
    }
}
