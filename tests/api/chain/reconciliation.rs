//! Reconciliation reports where the books differ from the contract's records.

use crate::support::{stellar::*, *};

#[tokio::test]
async fn whatever_another_writer_changes_is_reported_and_closes_once_it_is_put_back_or_adopted() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (held, _) = node.fund(&app, 2).await;
    let (settled, _) = node.fund(&app, 1).await;
    node.publish(&recorded("release-1"));
    node.followed(&world).await;
    let issuer = world
        .stored("escrows", held)
        .await
        .get_str("assetIssuer")
        .unwrap()
        .to_owned();

    for (id, number, wrong, right) in [
        (
            held,
            2,
            doc! { "status": "released" },
            doc! { "status": "locked" },
        ),
        (
            held,
            2,
            doc! { "status": "released" },
            doc! { "status": "locked" },
        ),
        (held, 2, doc! { "amount": 41 }, doc! { "amount": 40 }),
        (
            held,
            2,
            doc! { "asset": "XLM", "assetIssuer": null, "amount": 0 },
            doc! { "asset": "USDC", "assetIssuer": &issuer, "amount": 40 },
        ),
        (
            settled,
            1,
            doc! { "settlement.feeAmount": 3 },
            doc! { "settlement.feeAmount": 2.5 },
        ),
    ] {
        world.set("escrows", id, wrong).await;
        app.discrepancies_become(&[&format!("contradicts_record {number}")])
            .await;
        world.set("escrows", id, right).await;
        app.discrepancies_become(&[]).await;
    }

    world
        .set("escrows", held, doc! { "status": "refunded", "amount": 45 })
        .await;
    app.discrepancies_become(&["contradicts_record 2"]).await;
    assert_eq!(
        node.check(&world, &node.full_proof()).await["differing"]["ids"],
        json!([held.to_hex()])
    );
    app.correct(held, json!({ "lockStatus": "locked" }))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("amount 40");
    let adopted = app.correct(held, json!({})).await;
    assert_eq!(
        adopted.is(200).escrow()["corrections"][0]["after"],
        json!({ "lockStatus": "locked", "amount": 40, "expiresAt": adopted.escrow()["expiresAt"] })
    );
    app.discrepancies_become(&[]).await;
    app.correct(settled, json!({ "lockStatus": "locked" }))
        .await
        .fails(422, "transaction_mismatch");
    let (split, _) = node.fund(&app, 5).await;
    node.publish(&recorded("resolve-5-split-6000-bps"));
    node.followed(&world).await;
    app.correct(split, json!({ "payerAmount": 1 }))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("paid 60");
    app.correct(held, json!({ "onChainId": 1 }))
        .await
        .fails(422, "transaction_mismatch");
}

#[tokio::test]
async fn a_quiet_edit_is_found_behind_more_settled_escrows_than_one_round_reads() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (id, _) = node.fund(&app, 1).await;
    node.publish(&recorded("release-1"));
    node.followed(&world).await;
    let earlier = (0..21_000).map(|n| {
        doc! { "_id": ObjectId::parse_str(format!("{n:024x}")).unwrap(), "amount": 1, "status": "released" }
    });
    world
        .collection("escrows")
        .insert_many(earlier)
        .await
        .unwrap();
    rounds(&world, 1).await;

    world
        .set(
            "escrows",
            id,
            doc! { "amount": 99, "updatedAt": bson::DateTime::from_millis(0) },
        )
        .await;

    app.discrepancies_become(&["contradicts_record 1"]).await;
}

#[tokio::test]
async fn a_discrepancy_stays_open_and_the_round_shows_as_overdue_while_the_node_fails() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (id, _) = node.fund(&app, 1).await;
    world.set("escrows", id, doc! { "amount": 99 }).await;
    app.discrepancies_become(&["contradicts_record 1"]).await;

    node.suffer(Some(Trouble::Answers(500, String::new())));

    eventually("a round is overdue", async || {
        app.metric("escrow_reconciliation_overdue_seconds").await > 3.0
    })
    .await;
    assert_eq!(app.discrepancies().await, ["contradicts_record 1"]);
    node.suffer(None);
    world.set("escrows", id, doc! { "amount": 100 }).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_settlement_that_the_follower_has_yet_to_reach_is_no_alarm() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node
        .app(
            &world,
            &[OFTEN, &[("STELLAR_POLL_INTERVAL_MS", "1500")]].concat(),
        )
        .await;
    for number in [1, 2] {
        node.fund(&app, number).await;
    }
    node.publish(&recorded("release-1"));
    node.publish(&recorded("refund-2"));
    node.holds(0);

    node.followed(&world).await;
    rounds(&world, 2).await;

    assert_eq!(books(&world).await.len(), 2);
    let alarms = world.all("escrow_discrepancies", doc! {}).await;
    assert!(alarms.is_empty(), "{alarms:?}");
}

#[tokio::test]
async fn a_settlement_that_waits_for_an_old_escrows_lock_is_an_alarm_only_after_five_minutes() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (stuck, _) = node.fund(&app, 1).await;
    let minutes_ago = |minutes: i64| {
        bson::DateTime::from_millis(bson::DateTime::now().timestamp_millis() - minutes * 60_000)
    };
    world
        .set("escrows", stuck, doc! { "updatedAt": minutes_ago(60) })
        .await;
    let key = format!("escrow:release:{stuck}");
    world.redis.set(&key, "node").await;
    node.publish(&recorded("release-1"));
    // The money has left, and that is no shortfall.
    node.holds(0);
    node.followed(&world).await;

    let inbox = world.collection("escrow_chain_inbox");
    for (kept, changed, expected) in [
        (4, 60, &[][..]),
        (6, 4, &[]),
        (6, 60, &["contradicts_record 1"]),
    ] {
        world
            .set("escrows", stuck, doc! { "updatedAt": minutes_ago(changed) })
            .await;
        let age = doc! { "$set": { "keptAt": minutes_ago(kept) } };
        inbox.update_many(doc! {}, age).await.unwrap();
        rounds(&world, 2).await;
        assert_eq!(app.discrepancies().await, expected);
    }

    world.redis.run::<()>(&["DEL", &key]).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn an_escrow_that_is_put_back_to_pending_is_reported_until_the_chain_is_adopted() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (id, _) = node.fund(&app, 1).await;

    world
        .set(
            "escrows",
            id,
            doc! { "status": "pending", "lockStatus": "pending" },
        )
        .await;

    app.discrepancies_become(&["contradicts_record 1"]).await;
    assert_eq!(
        node.check(&world, &node.full_proof()).await["differing"]["ids"],
        json!([id.to_hex()])
    );
    assert_eq!(
        app.correct(id, json!({})).await.is(200).escrow()["lockStatus"],
        "locked"
    );
    app.discrepancies_become(&[]).await;
    assert_eq!(app.totals().await["assets"][0]["held"], "100");
}

#[tokio::test]
async fn a_deleted_escrow_is_reported_until_it_is_recorded_again_whoever_funded_it() {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, OFTEN).await;
        let ((_, delivery), release) = (node.fund(&app, 1).await, recorded("release-1"));
        node.publish(&release);
        node.followed(&world).await;
        node.execute(&recorded("fund-2"));
        let terms = doc! { "contractId": address("escrowContract"), "onChainId": 2, "amount": 40, "asset": "USDC" };
        let theirs = world
            .stored("escrows", world.escrow_with(terms, doc! {}).await.id)
            .await;
        rounds(&world, 2).await;

        world
            .collection("escrows")
            .delete_many(doc! {})
            .await
            .unwrap();

        app.discrepancies_become(&["contradicts_record 1", "contradicts_record 2"])
            .await;
        assert_eq!(
            node.check(&world, &node.full_proof()).await["differing"]["ids"],
            json!(["number 1", "number 2"])
        );
        world.insert("escrows", theirs).await;
        let again = app
            .post("fund", &funding_of(&recorded("fund-1"), 1, "100", delivery))
            .await;
        app.release(
            again.is(201).escrow()["_id"].as_str().unwrap(),
            &release.hash,
        )
        .await
        .is(200);
        assert_eq!(
            books(&world).await[0],
            Booked::released(1).payee("97.5").fee("2.5")
        );
        eventually("nothing contradicts the books", async || {
            !app.discrepancies()
                .await
                .iter()
                .any(|it| it.starts_with("contradicts_record"))
        })
        .await;
    }
}

#[tokio::test]
async fn after_a_correction_the_follower_applies_what_it_had_kept() {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        let mut ids = Vec::new();
        for (number, mistake) in [
            (1, doc! { "amount": 10 }),
            (2, doc! { "status": "released" }),
            (5, doc! { "amount": 1, "onChainId": 50 }),
        ] {
            ids.push(node.fund(&app, number).await.0);
            world.set("escrows", ids[ids.len() - 1], mistake).await;
        }
        for name in ["release-1", "refund-2", "resolve-5-split-6000-bps"] {
            node.publish(&recorded(name));
        }
        app.discrepancies_become(&[
            "contradicts_record 1",
            "contradicts_record 2",
            "unrecorded_funding 5",
        ])
        .await;
        node.ledger.lock().unwrap().transactions.clear();

        app.correct(ids[0], json!({ "amount": 100 })).await.is(200);
        app.correct(ids[1], json!({})).await.is(200);
        app.correct(ids[2], json!({ "onChainId": 5, "amount": "100.0000001" }))
            .await
            .is(200);

        let right = [
            Booked::released(1).payee("97.5").fee("2.5"),
            Booked::refunded(2).payer("40").delivery("funded"),
            Booked::resolved(5).payer("60").payee("40.0000001"),
        ];
        eventually("the books are right", async || books(&world).await == right).await;
        node.followed(&world).await;
        assert!(app.discrepancies().await.is_empty());
    }
}

#[tokio::test]
async fn an_unrecorded_funding_says_enough_to_record_it_and_can_move_to_another_delivery() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    node.publish(&recorded("fund-1"));
    node.followed(&world).await;
    node.publish(&recorded("release-1"));
    node.followed(&world).await;
    let mut body = app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"][0].clone();
    assert_eq!(
        (&body["amount"], &body["payer"]),
        (&json!(100), &json!(address("sender")))
    );
    (body["deliveryId"], body["createDelivery"]) = (json!(ObjectId::new().to_hex()), json!({}));
    let wrong = app.post("fund", &body).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .to_owned();
    app.discrepancies_become(&[]).await;

    let closed_month = async || {
        app.get("/api/v1/admin/statement?to=2026-12-01").await.body["data"]["assets"].take()
    };
    let as_closed = closed_month().await;
    assert_eq!(as_closed[0]["released"], "97.5");

    app.correct(
        &wrong,
        json!({ "lockStatus": "pending", "deliveryStatus": "pending" }),
    )
    .await
    .is(200);

    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    app.post("fund", &body).await.fails(409, "hash_reused");
    app.correct(&wrong, json!({ "lockStatus": "released" }))
        .await
        .fails(422, "transaction_mismatch");
    body["deliveryId"] = json!(ObjectId::new().to_hex());
    let right = app.post("fund", &body).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .to_owned();
    eventually("its release follows", async || {
        app.read(&right).await.escrow()["lockStatus"] == "released"
    })
    .await;
    assert_eq!(closed_month().await, as_closed);
}

#[tokio::test]
async fn an_escrow_whose_amount_is_unreadable_is_raised_until_it_is_mended() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    let (id, _) = node.fund(&app, 1).await;
    node.holds(100);
    rounds(&world, 2).await;

    world.set("escrows", id, doc! { "amount": "a lot" }).await;

    app.discrepancies_become(&["contradicts_record 1"]).await;
    rounds(&world, 2).await;
    assert_eq!(app.discrepancies().await, ["contradicts_record 1"]);
    let listed = app.get("/api/v1/admin/discrepancies").await;
    let detail = listed.body["data"]["entries"][0]["detail"].to_string();
    assert!(
        detail.contains("field amount") && detail.contains("holds 100"),
        "{detail}"
    );
    let report = node.check(&world, &node.full_proof()).await;
    assert_eq!(report["differing"]["ids"], json!([id.to_hex()]));
    assert_eq!(report["surpluses"], json!([]));

    world.set("escrows", id, doc! { "amount": 100 }).await;

    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn an_unreadable_escrow_with_a_made_up_contract_is_raised_while_it_is_marked_as_held() {
    let (world, node) = (World::new().await, Node::start().await);
    let unreadable = doc! { "amount": "a lot" };
    let escrow = world.escrow_with(unreadable, doc! {}).await;

    let app = node.app(&world, OFTEN).await;

    app.discrepancies_become(&["contradicts_record"]).await;
    let released = doc! { "lockStatus": "released" };
    world.set("escrows", escrow.id, released).await;
    app.discrepancies_become(&[]).await;
}
