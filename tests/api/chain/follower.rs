//! The follower applies the contract's events to the books.

use stellar_xdr::ScVal;

use super::{books_become, first_released, proving};
use crate::support::{stellar::*, *};

const NUMBERS: [u64; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 11];

/// The books once the whole recording has been followed.
fn final_books() -> Vec<Booked> {
    vec![
        Booked::released(1).payee("97.5").fee("2.5"),
        Booked::refunded(2).payer("40"),
        Booked::released(3).payee("78").fee("2"),
        Booked::refunded(4).payer("60"),
        Booked::resolved(5).payer("60").payee("40.0000001"),
        Booked::released(6).payee("9.75").fee("0.25"),
        Booked::released(7).payee("19.5").fee("0.5"),
        Booked::locked(8),
        Booked::locked(11),
    ]
}

#[derive(Clone, Copy, Debug)]
enum Step {
    NextLedger,
    Fund(u64),
    Report(u64, &'static str, &'static str),
    Crash,
}

/// The chain's transactions keep their order. Callers and crashes come anywhere among them.
async fn shuffled_run(world: World, seed: u64) {
    let (node, mut random) = (Node::start().await, fastrand::Rng::with_seed(seed));
    let mut app = node.app(&world, &[("REDIS_LOCK_TTL_MS", "500")]).await;
    let reports = [
        (1, "release", "release-1"),
        (2, "refund", "refund-2"),
        (3, "release", "resolve-3-for-driver"),
        (4, "refund", "resolve-4-for-sender"),
        (5, "resolve", "resolve-5-split-6000-bps"),
        (6, "release", "release-6-and-7"),
        (7, "release", "release-6-and-7"),
    ];
    let mut steps = [
        vec![Step::NextLedger; recorded_names().len()],
        NUMBERS.map(Step::Fund).to_vec(),
        vec![Step::Crash; 2],
    ]
    .concat();
    steps.extend(
        reports
            .into_iter()
            .filter(|_| random.bool())
            .map(|(number, action, name)| Step::Report(number, action, name)),
    );
    random.shuffle(&mut steps);
    let mut ledgers = recorded_names().into_iter();
    for step in &steps {
        match *step {
            Step::NextLedger => node.publish(&recorded(ledgers.next().unwrap())),
            Step::Fund(number) => drop(node.fund(&app, number).await),
            Step::Crash => app.restart().await,
            Step::Report(number, action, name) => {
                node.execute(&recorded(name));
                for escrow in world
                    .all("escrows", doc! { "onChainId": number as i64 })
                    .await
                {
                    let id = escrow.get_object_id("_id").unwrap().to_hex();
                    let body = json!({ "escrowId": id, "transactionHash": recorded(name).hash, "payerAmount": 60 });
                    assert_eq!(
                        app.post(action, &body).await.status,
                        200,
                        "seed {seed}: {steps:?}"
                    );
                }
            }
        }
        pause(random.u64(..120)).await;
    }
    node.followed(&world).await;

    assert_eq!(books(&world).await, final_books(), "seed {seed}: {steps:?}");
    assert_eq!(
        app.discrepancies().await,
        ["unrecorded_funding 10"],
        "seed {seed}: {steps:?}"
    );
}

#[tokio::test]
async fn in_any_order_of_chain_callers_and_crashes_the_books_end_equal_to_the_chain() {
    for seed in 0..3 {
        let [replica_set, standalone] = World::both().await;
        tokio::join!(
            shuffled_run(replica_set, seed),
            shuffled_run(standalone, 100 + seed)
        );
    }
}

#[tokio::test]
async fn fundings_that_are_recorded_late_catch_up_even_after_the_node_has_forgotten_the_rest() {
    let (world, node, app) = proving(&[]).await;
    recorded_names()
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));
    node.followed(&world).await;
    assert_eq!(app.discrepancies().await.len(), 10);
    eventually("the gauge is set", async || {
        app.metric("escrow_open_discrepancies").await == 10.0
    })
    .await;
    node.ledger.lock().unwrap().transactions.clear();

    for number in NUMBERS {
        node.fund(&app, number).await;
    }
    node.followed(&world).await;

    assert_eq!(
        (books(&world).await, app.discrepancies().await),
        (final_books(), vec!["unrecorded_funding 10".into()])
    );
    let by_the_chain =
        |action| doc! { "caller.userId": "stellar", "outcome": "success", "action": action };
    assert_eq!(
        world
            .all("escrow_audit", by_the_chain("dispute"))
            .await
            .len(),
        3
    );
}

#[tokio::test]
async fn an_escrow_is_tied_by_its_funding_hash_and_a_contradiction_overwrites_nothing() {
    let (world, node, app) = proving(&[]).await;
    let unnumbered = async |name: &str, amount: i32, state: &str| {
        let listed = [doc! { "hash": format!("0x{}", recorded(name).hash), "type": "fund" }];
        let stored = doc! { "contractId": address("escrowContract"), "amount": amount, "asset": "USDC", "lockStatus": state, "transactions": listed.to_vec() };
        world.escrow_with(stored, doc! {}).await
    };
    let escrows = [
        unnumbered("fund-1", 100, "locked").await,
        unnumbered("fund-2", 40, "released").await,
        unnumbered("fund-3", 80, "locked").await,
    ];

    [
        "fund-1",
        "fund-2",
        "fund-3",
        "release-1",
        "refund-2",
        "dispute-3",
    ]
    .into_iter()
    .for_each(|name| node.publish(&recorded(name)));
    node.followed(&world).await;

    world.assert_released_once(&escrows[0]).await;
    app.release(&escrows[0], &recorded("release-1").hash)
        .await
        .replays();
    assert_eq!(
        world.outcome(&escrows[1]).await,
        ("released".into(), "in_progress".into(), 0, 0)
    );
    assert_eq!(world.outcome(&escrows[2]).await.0, "disputed");
    assert_eq!(app.discrepancies().await, ["contradicts_record 2"]);
}

#[tokio::test]
async fn an_unknown_state_or_an_unexplained_payout_is_raised_and_the_follower_goes_on() {
    let (world, node, app) = proving(&[]).await;
    for number in [1, 2, 3, 4] {
        node.fund(&app, number).await;
    }
    let [mut malformed, mut swapped, mut short] =
        ["release-1", "resolve-3-for-driver", "resolve-4-for-sender"].map(recorded);
    malformed = malformed.storing("status", tuple(vec![symbol("Escalated")]));
    swapped.edit(0, |transfer| {
        let mut topics = transfer.topics.to_vec();
        topics[2] = ScVal::Address(address("anotherContract").parse().unwrap());
        transfer.topics = topics.try_into().unwrap();
    });
    short.events.remove(0);

    [malformed, swapped, short, recorded("refund-2")]
        .iter()
        .for_each(|transaction| node.publish(transaction));
    node.followed(&world).await;

    assert_eq!(
        app.discrepancies().await,
        [
            "contradicts_record 1",
            "unexplained_transfer 3",
            "unexplained_transfer 4"
        ]
    );
    assert_eq!(
        books(&world).await,
        [
            Booked::locked(1),
            Booked::refunded(2).payer("40"),
            Booked::locked(3),
            Booked::locked(4)
        ]
    );
}

#[tokio::test]
async fn full_pages_and_long_stretches_without_events_are_read_to_the_end() {
    let (world, node, app) = proving(&[]).await;
    node.fund(&app, 1).await;
    node.suffer(Some(Trouble::Answers(503, String::new())));
    (100..550).for_each(|number| node.publish(&recorded("dispute-3").for_number(number)));
    node.publish(&ChainTransaction {
        ledger: 45_000,
        ..recorded("release-1")
    });
    node.suffer(None);

    node.followed(&world).await;

    assert_eq!(
        (books(&world).await, app.discrepancies().await.len()),
        (vec![first_released()], 450)
    );
}

#[tokio::test]
async fn lost_history_is_raised_however_the_node_says_so_and_a_lagging_node_is_waited_for() {
    for is_quiet in [false, true] {
        let (world, node, app) = proving(&[]).await;
        node.fund(&app, 1).await;
        node.followed(&world).await;
        let set = |oldest, latest| {
            let mut ledger = node.ledger.lock().unwrap();
            (
                ledger.oldest,
                ledger.latest,
                ledger.answers_old_cursors_with_nothing,
            ) = (oldest, latest, is_quiet);
        };

        set(900, 990);
        app.logged("the node lags behind ledger 1000").await;
        // The cursor is at the end of ledger 1000, so nothing unread is lost.
        set(1001, 1010);
        node.followed(&world).await;
        assert_eq!(app.discrepancies().await, [""; 0]);

        set(1020, 1030);
        node.publish(&recorded("release-1"));
        node.followed(&world).await;
        assert_eq!(
            (books(&world).await, app.discrepancies().await),
            (vec![first_released()], vec!["history_gap".to_owned()])
        );
        assert!(
            app.get("/api/v1/admin/discrepancies")
                .await
                .text
                .contains("1011 to 1019")
        );
    }
}

#[tokio::test]
async fn it_sends_the_providers_header_backs_off_on_429_and_shows_its_lag() {
    let (world, node, app) = proving(&[("STELLAR_RPC_HEADER", "X-Api-Key: hunter2")]).await;
    node.fund(&app, 1).await;
    node.followed(&world).await;
    node.suffer(Some(Trouble::Answers(429, String::new())));
    let before = node.calls("getEvents");

    eventually("the lag grows", async || {
        (3.0..1e9).contains(&app.metric("escrow_follower_lag_seconds").await)
    })
    .await;

    // It would otherwise ask twenty times a second.
    assert!(node.calls("getEvents") - before <= 5);
    node.suffer(None);
    node.publish(&recorded("release-1"));
    node.followed(&world).await;
    assert_eq!(books(&world).await, [first_released()]);
    assert!(
        node.ledger
            .lock()
            .unwrap()
            .requests
            .iter()
            .all(|(_, key)| key.as_deref() == Some("hunter2"))
    );
    assert!(!app.process.output().contains("hunter2"));
}

#[tokio::test]
async fn one_instance_follows_and_another_takes_over() {
    let (world, node, mut first) = proving(&[]).await;
    node.fund(&first, 1).await;
    node.followed(&world).await;
    let second = node
        .app(&world, &[("STELLAR_RPC_HEADER", "X-Api-Key: second")])
        .await;
    node.followed(&world).await;
    assert!(
        !node
            .ledger
            .lock()
            .unwrap()
            .requests
            .contains(&("getEvents".into(), Some("second".into())))
    );

    first.process.kill();
    node.publish(&recorded("release-1"));

    second.logged("Escrow released").await;
    assert_eq!(books(&world).await, [first_released()]);
}

#[tokio::test]
async fn a_payment_to_another_wallet_than_the_drivers_is_recorded_and_raised() {
    let (world, node, app) = proving(&[]).await;
    for (driver, wallet) in [
        ("right", Some(address("driver"))),
        ("wrong", Some(address("recipient"))),
        ("none", None),
    ] {
        world
            .insert(
                "users",
                doc! { "_id": driver, "role": "driver", "walletAddress": wallet },
            )
            .await;
    }
    for (number, driver, name) in [
        (21, "right", "release-1"),
        (22, "none", "release-1"),
        (23, "wrong", "release-1"),
        (24, "wrong", "refund-2"),
        (25, "wrong", "resolve-5-split-6000-bps"),
    ] {
        let like: usize = name.split('-').nth(1).unwrap().parse().unwrap();
        let (fund, delivery) = (
            recorded(&format!("fund-{like}")).for_number(number),
            ObjectId::new(),
        );
        node.execute(&fund);
        app.post("fund", &funding_of(&fund, number, AMOUNTS[like], delivery))
            .await
            .is(201);
        world
            .set("deliveries", delivery, doc! { "driverId": driver })
            .await;
        node.publish(&recorded(name).for_number(number));
    }
    node.followed(&world).await;

    assert_eq!(
        app.discrepancies().await,
        ["wrong_payee 23", "wrong_payee 25"]
    );
    assert_eq!(
        books(&world).await[2],
        Booked::released(23).payee("97.5").fee("2.5")
    );
    let listed = app.get("/api/v1/admin/discrepancies").await.text;
    assert!(
        listed.contains(address("driver")) && listed.contains(address("recipient")),
        "{listed}"
    );
}

#[tokio::test]
async fn a_refund_that_was_taken_after_the_delivery_is_raised() {
    let (world, node, app) = proving(&[]).await;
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
            Booked::refunded(21).payer("40").delivery("completed"),
            Booked::refunded(22).payer("40").delivery("funded"),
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
        books_become(
            &world,
            &[Booked::resolved(5).payer("60").payee("40.0000001")],
        )
        .await;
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
            [Booked::resolved(5)
                .payer("60")
                .payee("40.0000001")
                .delivery("cancelled")]
        );
        assert_eq!(app.events("", 3).await.0[2]["type"], "escrow.annotated");
    }
}
