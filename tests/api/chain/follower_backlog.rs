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
async fn a_busy_escrow_goes_ahead_of_every_entry_that_waits_for_a_person() {
    let (world, node, app) = proving(&[]).await;
    let (stuck, _) = node.fund(&app, 1).await;
    let key = format!("escrow:release:{stuck}");
    world.redis.set(&key, "node").await;
    node.publish(&recorded("release-1"));
    for number in 101..=300 {
        node.publish(&recorded("fund-1").for_number(number));
    }
    node.followed(&world).await;

    // A page of entries that stay overdue, since MongoDB refuses to give them a later time.
    let overdue = bson::DateTime::from_millis(1_000_000_000_000);
    let unrecorded = doc! { "obstacle": "unrecorded" };
    let stays = doc! { "$or": [{ "obstacle": "busy" }, { "dueAt": overdue }] };
    let validator = doc! { "collMod": INBOX, "validator": stays };
    world.db.run_command(validator).await.unwrap();
    let make_overdue = doc! { "$set": { "dueAt": overdue } };
    world
        .collection(INBOX)
        .update_many(unrecorded, make_overdue)
        .await
        .unwrap();
    let before = node.calls("getEvents");
    eventually("rounds have passed", async || {
        node.calls("getEvents") > before + 3
    })
    .await;
    world.redis.run::<()>(&["DEL", &key]).await;

    books_become(&world, &[first_released()]).await;
}

#[tokio::test]
async fn a_release_that_met_a_held_lock_is_raised_when_its_escrow_is_deleted() {
    let (world, node, app) = proving(&[("RECONCILE_INTERVAL_MS", "0")]).await;
    let (escrow, _) = node.fund(&app, 1).await;
    let key = format!("escrow:release:{escrow}");
    world.redis.set(&key, "node").await;
    let release = recorded("release-1");
    node.publish(&release);
    node.followed(&world).await;
    assert_eq!(world.all(INBOX, doc! { "obstacle": "busy" }).await.len(), 1);
    assert_eq!(app.discrepancies().await, [""; 0]);

    let escrows = world.collection("escrows");
    escrows.delete_one(doc! { "_id": escrow }).await.unwrap();

    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    let raised = orders::only_discrepancy(&app).await;
    assert_eq!(raised["transactionHash"], release.hash);
    assert!(raised["detail"].as_str().unwrap().contains("97.5"));
}

#[tokio::test]
async fn an_unexplained_payout_that_was_kept_beside_a_contradiction_stays_closed_once_corrected() {
    let (world, node) = (World::new().await, Node::start().await);
    let wrong_amount = doc! {
        "contractId": address("escrowContract"),
        "onChainId": 4,
        "amount": 6,
        "asset": "USDC",
        "assetIssuer": address("usdcIssuer"),
    };
    let escrow = world.escrow_with(wrong_amount, doc! {}).await;
    let mut unexplained = recorded("resolve-4-for-sender");
    unexplained.events.remove(0);
    node.publish(&recorded("fund-4"));
    node.publish(&unexplained);
    let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "0")]).await;
    node.followed(&world).await;
    assert_eq!(
        app.discrepancies().await,
        ["contradicts_record 4", "unexplained_transfer 4"]
    );

    let right = json!({ "amount": 60, "payerAmount": 60 });
    app.correct(&escrow, right).await.is(200);
    node.followed(&world).await;

    assert_eq!(app.discrepancies().await, [""; 0]);
    assert!(world.all(INBOX, doc! {}).await.is_empty());
}

#[tokio::test]
async fn a_kept_event_that_cannot_be_read_is_reported_and_stays() {
    let (world, node, app) = proving(&[]).await;
    node.publish(&recorded("fund-1"));
    node.followed(&world).await;
    let garble = doc! { "$push": { "events": "{\"from\": \"a later version\"}" } };
    world
        .collection(INBOX)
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
            .all(INBOX, doc! { "events": { "$size": 2 } })
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn many_unrecorded_fundings_cost_a_round_one_page_at_most_and_the_last_is_closed_promptly() {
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
    let waiting = async || world.all(INBOX, doc! {}).await;
    eventually("every funding waits", async || waiting().await.len() == 600).await;
    none_is_due(&world).await;

    let (began, before) = (std::time::Instant::now(), node.calls("getEvents"));
    world.profile(INBOX).await;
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
        (PAGE..=PAGE * rounds).contains(&read),
        "{read} documents in {rounds} rounds"
    );
    // Releases do not make it skip its pauses. A slow machine only makes fewer rounds.
    assert!(
        rounds as u128 <= began.elapsed().as_millis() / 500 + 3,
        "{rounds} rounds"
    );

    let last = waiting()
        .await
        .into_iter()
        .max_by_key(|entry| *entry.get_datetime("dueAt").unwrap())
        .unwrap();
    let id = last.get_str("_id").unwrap();
    let number: u64 = id.rsplit(' ').next().unwrap().parse().unwrap();
    let funding = &fundings[number as usize - 101];
    app.post("fund", &funding_of(funding, number, "100", ObjectId::new()))
        .await
        .is(201);

    // MongoDB's own times say how many pages came between, however late this test looks.
    let recorded_at = bson::DateTime::now();
    let closing = doc! { "op": "remove", "command.q._id": id };
    let closings = async || world.all("system.profile", closing.clone()).await;
    eventually("it is closed", async || !closings().await.is_empty()).await;
    let between =
        doc! { "$gt": recorded_at, "$lt": closings().await[0].get_datetime("ts").unwrap() };
    let pages = doc! { "op": "query", "command.sort.dueAt": 1, "ts": between };
    assert!(world.all("system.profile", pages).await.len() <= 2);

    assert!(world.all(INBOX, doc! { "_id": id }).await.is_empty());
    let open = world.all("escrow_discrepancies", doc! { "status": "open" });
    assert_eq!((waiting().await.len(), open.await.len()), (599, 599));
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

    let kept = async || world.all(INBOX, doc! {}).await.len();
    eventually("every event is kept", async || kept().await == 210).await;
    eventually("the follower rests", async || {
        let before = node.calls("getEvents");
        pause(2500).await;
        node.calls("getEvents") == before
    })
    .await;
}
