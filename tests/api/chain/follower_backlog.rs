//! Events that the follower keeps for later: busy escrows and unrecorded fundings.

use super::{books_become, first_released, proving};
use crate::support::{stellar::*, *};

#[tokio::test]
async fn a_stuck_lock_delays_no_other_escrow_and_its_own_event_is_applied_in_the_end() {
    let (world, node, app) = proving(&[]).await;
    let ((stuck, _), _) = (node.fund(&app, 1).await, node.fund(&app, 2).await);
    let key = format!("escrow:release:{stuck}");
    world.redis.set(&key, "node").await;
    node.publish(&recorded("release-1"));
    node.followed(&world).await;

    node.publish(&recorded("refund-2"));

    books_become(
        &world,
        &[Booked::locked(1), Booked::refunded(2).payer("40")],
    )
    .await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    world.redis.run::<()>(&["DEL", &key]).await;
    books_become(&world, &[first_released(), Booked::refunded(2).payer("40")]).await;
}

#[tokio::test]
async fn a_kept_event_that_cannot_be_read_is_reported_and_stays() {
    let (world, node, app) = proving(&[]).await;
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
