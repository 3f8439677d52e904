//! The follower beside busy escrows, uneven nodes and networks that change.

use crate::support::{stellar::*, *};

const RELEASED: &str = "1 released completed 2 0 97.5 2.5";

async fn following() -> (World, Node, App) {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    (world, node, app)
}

async fn books_become(world: &World, expected: &[&str]) {
    eventually(&format!("the books are {expected:?}"), async || {
        books(world).await == expected
    })
    .await;
}

#[tokio::test]
async fn a_stuck_lock_delays_no_other_escrow_and_its_own_event_is_applied_in_the_end() {
    let (world, node, app) = following().await;
    let ((stuck, _), _) = (node.fund(&app, 1).await, node.fund(&app, 2).await);
    let key = format!("escrow:release:{stuck}");
    world.redis.set(&key, "node").await;
    node.publish(&recorded("release-1"));
    node.followed(&world).await;

    node.publish(&recorded("refund-2"));

    books_become(
        &world,
        &["1 locked funded 1", "2 refunded cancelled 2 40 0 0"],
    )
    .await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    world.redis.run::<()>(&["DEL", &key]).await;
    books_become(&world, &[RELEASED, "2 refunded cancelled 2 40 0 0"]).await;
}

#[tokio::test]
async fn a_kept_event_that_cannot_be_read_is_reported_and_stays() {
    let (world, node, app) = following().await;
    node.publish(&recorded("fund-1"));
    node.followed(&world).await;
    let garble = doc! { "$push": { "waiting": "{\"from\": \"a later version\"}" } };
    world
        .collection("escrow_discrepancies")
        .update_one(doc! {}, garble)
        .await
        .unwrap();

    node.fund(&app, 1).await;
    node.followed(&world).await;

    assert!(
        app.discrepancies()
            .await
            .contains(&"unreadable_event 1".to_owned())
    );
    assert_eq!(
        world
            .all("escrow_discrepancies", doc! { "waiting": { "$size": 2 } })
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn a_refund_that_was_taken_after_the_delivery_is_raised() {
    let (world, node, app) = following().await;
    for (number, done) in [
        (21, doc! { "status": "completed" }),
        (22, doc! { "proofOfDelivery": { "storageKey": "key" } }),
    ] {
        let ([fund, refund], delivery) = (
            ["fund-2", "refund-2"].map(|name| recorded(name).for_number(number)),
            ObjectId::new(),
        );
        node.execute(&fund);
        app.post("fund", &funding_of(&fund, number, "40", delivery))
            .await
            .is(201);
        world.set("deliveries", delivery, done).await;
        node.publish(&refund);
    }

    books_become(
        &world,
        &[
            "21 refunded completed 2 40 0 0",
            "22 refunded funded 2 40 0 0",
        ],
    )
    .await;
    app.discrepancies_become(&["settled_against_rules 21", "settled_against_rules 22"])
        .await;
}

#[tokio::test]
async fn a_resolutions_reason_and_delivery_status_are_added_once_after_the_follower() {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        let ((id, _), split) = (
            node.fund(&app, 5).await,
            recorded("resolve-5-split-6000-bps"),
        );
        node.publish(&split);
        books_become(&world, &["5 resolved funded 2 60 40.0000001 0"]).await;
        let terms = |reason: &str| json!({ "payerAmount": 60, "reason": reason, "deliveryStatus": "cancelled" });

        app.resolve(id, &split.hash, terms("Damaged")).await.is(200);

        app.resolve(id, &split.hash, terms("Damaged"))
            .await
            .replays();
        app.resolve(id, &split.hash, terms("Other"))
            .await
            .fails(409, "hash_reused")
            .mentions("reason");
        assert_eq!(
            books(&world).await,
            ["5 resolved cancelled 2 60 40.0000001 0"]
        );
        assert_eq!(app.events("", 3).await.0[2]["type"], "escrow.annotated");
    }
}

#[tokio::test]
async fn a_transaction_that_some_nodes_lack_is_asked_for_until_it_is_found() {
    let (world, node, app) = following().await;
    node.fund(&app, 1).await;
    node.ledger.lock().unwrap().lookups_to_miss = usize::MAX;
    node.publish(&recorded("release-1"));
    app.discrepancies_become(&["unreadable_event"]).await;

    node.ledger.lock().unwrap().lookups_to_miss = 0;

    books_become(&world, &[RELEASED]).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_node_that_fails_on_wide_ranges_is_asked_for_less_and_the_lag_is_true_meanwhile() {
    let (world, node, app) = following().await;
    node.fund(&app, 1).await;
    node.followed(&world).await;
    node.ledger.lock().unwrap().widest_scan = Some(0);
    node.publish(&ChainTransaction {
        ledger: 3000,
        ..recorded("release-1")
    });
    eventually("the lag shows", async || {
        app.get("/api/v1/admin/status").await.body["data"]["chain"]["lagLedgers"] == 2000
    })
    .await;

    node.ledger.lock().unwrap().widest_scan = Some(700);

    books_become(&world, &[RELEASED]).await;
}

#[tokio::test]
async fn events_that_begin_later_than_the_node_says_are_found() {
    let (world, node) = (World::new().await, Node::start().await);
    node.publish(&ChainTransaction {
        ledger: 1234,
        ..recorded("release-1")
    });
    node.ledger.lock().unwrap().events_from = 1234;
    node.ledger.lock().unwrap().latest = 5000;
    let app = node.app(&world, &[]).await;

    node.fund(&app, 1).await;

    books_become(&world, &[RELEASED]).await;
}

#[tokio::test]
async fn another_network_is_raised_until_the_right_one_is_back() {
    let (world, node, app) = following().await;
    node.followed(&world).await;

    node.ledger.lock().unwrap().passphrase = Some("Another network");

    app.discrepancies_become(&["network_changed"]).await;
    eventually("the gauge says so", async || {
        app.metric("escrow_network_changed").await == 1.0
    })
    .await;
    eventually("the lag is unknown", async || {
        app.metric("escrow_follower_lag_ledgers")
            .await
            .is_infinite()
    })
    .await;
    node.ledger.lock().unwrap().passphrase = None;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn after_a_reset_the_contract_is_retired_and_its_numbers_are_used_again() {
    let (world, node, app) = following().await;
    let (escrow, _) = node.fund(&app, 1).await;
    ["release-1", "refund-2"]
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));
    node.followed(&world).await;
    world.set("escrows", escrow, doc! { "__v": null }).await;
    *node.ledger.lock().unwrap() = Ledger {
        oldest: 1,
        latest: 5,
        ..Ledger::default()
    };
    app.discrepancies_become(&["network_changed", "unrecorded_funding 2"])
        .await;
    assert!(
        app.get("/api/v1/admin/discrepancies")
            .await
            .text
            .contains("escrow-release retire")
    );

    assert_eq!(
        world
            .run(&["retire", address("escrowContract"), "--apply"])
            .await
            .0,
        0
    );

    let again = |name: &str, number| ChainTransaction {
        ledger: 6,
        ..recorded(name).for_number(number)
    };
    for (number, amount) in [(1, "100"), (2, "40")] {
        let fund = again(&format!("fund-{number}"), number);
        node.publish(&fund);
        app.post("fund", &funding_of(&fund, number, amount, ObjectId::new()))
            .await
            .is(201);
    }
    node.publish(&again("release-1", 1));
    books_become(&world, &[RELEASED, RELEASED, "2 locked funded 1"]).await;
    app.discrepancies_become(&[]).await;
    assert_eq!(
        world
            .all(
                "escrow_audit",
                doc! { "action": "release", "outcome": "success" }
            )
            .await
            .len(),
        2
    );
}

#[tokio::test]
async fn an_instance_that_cannot_reach_the_node_hands_the_work_to_one_that_can() {
    for trouble in [Trouble::Answers(502, String::new()), Trouble::Silent] {
        let (world, node, unreachable) =
            (World::new().await, Node::start().await, Node::start().await);
        unreachable.suffer(Some(trouble));
        let _sick = unreachable.app(&world, &[]).await;
        eventually("it has the lease", async || {
            !world
                .all("escrow_state", doc! { "_id": "lease follower" })
                .await
                .is_empty()
        })
        .await;
        let healthy = node.app(&world, &[]).await;
        node.fund(&healthy, 1).await;

        node.publish(&recorded("release-1"));

        eventually("the release is followed", async || {
            books(&world).await[0].starts_with("1 released")
        })
        .await;
    }
}

#[tokio::test]
async fn many_unrecorded_fundings_cost_a_round_two_pages_at_most_and_the_last_is_closed_promptly() {
    const PAGE: usize = 200;
    let (world, node) = (World::new().await, Node::start().await);
    let fundings = Vec::from_iter((101..=700).map(|number| recorded("fund-1").for_number(number)));
    fundings.iter().for_each(|funding| node.publish(funding));
    let app = node
        .app(
            &world,
            &[
                ("STELLAR_POLL_INTERVAL_MS", "500"),
                ("RECONCILE_INTERVAL_MS", "0"),
            ],
        )
        .await;
    let waiting = async || {
        world
            .all("escrow_discrepancies", doc! { "isWaiting": true })
            .await
    };
    eventually("every funding waits", async || waiting().await.len() == 600).await;
    none_is_due(&world).await;
    let last = waiting()
        .await
        .into_iter()
        .max_by_key(|it| it.get_object_id("order").unwrap())
        .unwrap();
    let number: u64 = last
        .get_document("subject")
        .unwrap()
        .get_str("onChainId")
        .unwrap()
        .parse()
        .unwrap();

    let (began, before) = (std::time::Instant::now(), node.calls("getEvents"));
    world.profile("escrow_discrepancies").await;
    eventually("the follower has gone round beside releases", async || {
        let number = fastrand::u64(1000..1 << 40);
        let [fund, release] = ["fund-1", "release-1"].map(|name| recorded(name).for_number(number));
        node.execute(&fund);
        let funded = app
            .post("fund", &funding_of(&fund, number, "100", ObjectId::new()))
            .await;
        node.execute(&release);
        app.release(
            funded.is(201).escrow()["_id"].as_str().unwrap(),
            &release.hash,
        )
        .await
        .is(200);
        node.calls("getEvents") >= before + 8
    })
    .await;

    let reads = world
        .all(
            "system.profile",
            doc! { "op": { "$in": ["query", "getmore"] } },
        )
        .await;
    let read: usize = reads
        .iter()
        .map(|it| it.get_i32("docsExamined").unwrap_or(0) as usize)
        .sum();
    let rounds = node.calls("getEvents") - before + 1;
    assert!(
        (PAGE..=2 * PAGE * rounds).contains(&read),
        "{read} documents in {rounds} rounds"
    );
    // Releases do not make it skip its pauses. A slow machine only makes fewer rounds.
    assert!(
        rounds as u128 <= began.elapsed().as_millis() / 500 + 3,
        "{rounds} rounds"
    );

    app.post(
        "fund",
        &funding_of(
            &fundings[number as usize - 101],
            number,
            "100",
            ObjectId::new(),
        ),
    )
    .await
    .is(201);

    // MongoDB's own times say how many pages came between, however late this test looks.
    let (recorded_at, closing) = (
        bson::DateTime::now(),
        doc! { "op": "update", "command.q._id": last.get("_id"), "command.q.order": last.get("order") },
    );
    let closings = async || world.all("system.profile", closing.clone()).await;
    eventually("it is closed", async || !closings().await.is_empty()).await;
    let between =
        doc! { "$gt": recorded_at, "$lt": closings().await[0].get_datetime("ts").unwrap() };
    let pages = doc! { "op": "query", "command.filter.isWaiting": true, "ts": between };
    assert!(world.all("system.profile", pages).await.len() <= 3);
    let left = waiting().await;
    assert!(left.len() == 599 && left.iter().all(|it| it.get("_id") != last.get("_id")));
}

#[tokio::test]
async fn the_follower_rests_between_rounds_while_more_than_a_page_of_escrows_stay_busy() {
    let (world, node) = (World::new().await, Node::start().await);
    for number in 100..310 {
        let terms = doc! { "contractId": address("escrowContract"), "onChainId": number, "amount": 100, "asset": "USDC" };
        let busy = world.escrow_with(terms, doc! {}).await;
        world
            .redis
            .set(&format!("escrow:release:{busy}"), "node")
            .await;
        node.publish(&recorded("release-1").for_number(number as u64));
    }

    let _app = node
        .app(
            &world,
            &[
                ("STELLAR_POLL_INTERVAL_MS", "600000"),
                ("REDIS_LOCK_RETRY_COUNT", "0"),
            ],
        )
        .await;

    let kept = async || {
        world
            .all("escrow_discrepancies", doc! { "isWaiting": true })
            .await
            .len()
    };
    eventually("every event is kept", async || kept().await == 210).await;
    eventually("the follower rests", async || {
        let before = node.calls("getEvents");
        pause(2500).await;
        node.calls("getEvents") == before
    })
    .await;
}
