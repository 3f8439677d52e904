//! One payment that is claimed for two deliveries, and two payments for one.

use crate::support::{orders::*, stellar::*, *};

#[tokio::test]
async fn a_stranger_who_names_the_hash_first_gains_nothing_and_holds_nobody_up() {
    // Either wallet tells the two apart, and so does a delivery that the payment does not fit.
    for (anns, strangers, amount) in [
        (Some("sender"), None, 100),
        (Some("sender"), Some("driver"), 100),
        (None, Some("driver"), 100),
        (None, None, 40),
    ] {
        let world = World::new().await;
        let ((node, app), paid) = (following(&world).await, payment(21));
        for (name, wallet) in [("ann", anns), ("stranger", strangers)] {
            world
                .insert(
                    "users",
                    doc! { "_id": name, "walletAddress": wallet.map(address) },
                )
                .await;
        }
        let mut theirs = Order::new(&world, &app, "stranger", &paid).await;
        world
            .set(
                "deliveries",
                theirs.delivery,
                doc! { "escrowAmount": amount },
            )
            .await;
        theirs.body["amount"] = json!(amount);
        let hers = Order::new(&world, &app, "ann", &paid).await;
        theirs.report().await.is(202);
        hers.report().await.is(202);
        theirs
            .report_with(hers.body.clone())
            .await
            .fails(403, "forbidden");

        node.publish(&paid);

        hers.becomes_funded(&world).await;
        hers.report().await.replays();
        assert!((403..=422).contains(&theirs.report().await.status));
        assert_eq!(theirs.escrows(&world).await, []);
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn a_payment_that_two_customers_claim_with_no_wallet_to_tell_them_apart_is_left_to_staff() {
    for is_polled_first in [false, true] {
        let world = World::new().await;
        let ((node, app), paid) = (following(&world).await, payment(21));
        let orders = [
            Order::new(&world, &app, "stranger", &paid).await,
            Order::new(&world, &app, "ann", &paid).await,
        ];
        for order in &orders {
            order.report().await.is(202);
        }
        let neither_gets_it = async || {
            for order in orders.iter().chain(&orders) {
                order
                    .report()
                    .await
                    .fails(403, "forbidden")
                    .mentions("reported for another delivery too");
                order
                    .customer
                    .post("fund", &order.body)
                    .await
                    .fails(403, "forbidden");
            }
        };

        if is_polled_first {
            node.execute(&paid);
            neither_gets_it().await;
        }
        node.publish(&paid);
        node.followed(&world).await;

        for order in &orders {
            discrepancy_names(&app, order.delivery).await;
        }
        neither_gets_it().await;
        assert_eq!(world.all("escrows", doc! {}).await, []);
        app.post("fund", &orders[1].body).await.is(201);
        orders[1].report().await.replays();
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn a_payer_who_is_refused_before_the_follower_reads_the_payment_still_contests_a_waiting_report()
 {
    let world = World::new().await;
    let ((node, app), paid) = (following(&world).await, payment(21));
    let theirs = Order::new(&world, &app, "stranger", &paid).await;
    let hers = Order::new(&world, &app, "ann", &paid).await;
    theirs.report().await.is(202);
    node.execute(&paid);

    hers.customer
        .post("fund", &hers.body)
        .await
        .fails(403, "forbidden");

    theirs
        .report()
        .await
        .fails(403, "forbidden")
        .mentions("reported for another delivery too");
    node.publish(&paid);
    node.followed(&world).await;
    for order in [&theirs, &hers] {
        discrepancy_names(&app, order.delivery).await;
    }
    assert_eq!(world.all("escrows", doc! {}).await, []);
}

#[tokio::test]
async fn a_claim_whose_storing_is_not_confirmed_is_not_said_to_have_changed_nothing() {
    let (world, node, paid) = (World::new().await, Node::start().await, payment(21));
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    Order::new(&world, &app, "stranger", &paid)
        .await
        .report()
        .await
        .is(202);
    let hers = Order::new(&world, &app, "ann", &paid).await;
    node.execute(&paid);
    let _lost = proxy.trap("tokenIssuedAt", Effect::LoseReply);

    hers.customer
        .post("fund", &hers.body)
        .await
        .fails(500, "outcome_unknown");

    assert_eq!(
        world
            .all(WAITING, doc! { "caller.userId": "ann" })
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn naming_the_payers_wallet_as_ones_own_does_not_win_a_payment_that_was_reported_before() {
    let world = World::new().await;
    let ((node, app), paid) = (following(&world).await, payment(21));
    world
        .insert(
            "users",
            doc! { "_id": "stranger", "walletAddress": address("sender") },
        )
        .await;
    let theirs = Order::new(&world, &app, "stranger", &paid).await;
    Order::new(&world, &app, "ann", &paid)
        .await
        .report()
        .await
        .is(202);

    node.execute(&paid);

    for _ in 0..2 {
        theirs
            .report()
            .await
            .fails(403, "forbidden")
            .mentions("reported for another delivery too");
    }
    assert_eq!(theirs.escrows(&world).await, []);
}

#[tokio::test]
async fn a_dry_run_or_a_delivery_with_other_terms_does_not_contest_a_waiting_report() {
    let world = World::new().await;
    let ((node, app), paid) = (following(&world).await, payment(21));
    let (hers, theirs) = (
        Order::new(&world, &app, "ann", &paid).await,
        Order::new(&world, &app, "stranger", &paid).await,
    );
    hers.report().await.is(202);
    node.execute(&paid);

    theirs
        .customer
        .post("fund?dryRun=true", &theirs.body)
        .await
        .fails(403, "forbidden");
    world
        .set("deliveries", theirs.delivery, doc! { "escrowAmount": 40 })
        .await;
    assert!((403..=422).contains(&theirs.report().await.status));

    hers.report().await.is(201);
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn a_waiting_report_by_staff_contests_a_strangers_whatever_their_own_wallet() {
    for (role, wallet) in [("service", None), ("admin", Some("driver"))] {
        let world = World::new().await;
        let ((node, app), paid) = (following(&world).await, payment(21));
        world
            .insert(
                "users",
                doc! { "_id": "staff", "role": role, "walletAddress": wallet.map(address) },
            )
            .await;
        let theirs = Order::new(&world, &app, "stranger", &paid).await;
        let hers = Order {
            customer: app.acting_as("staff", role),
            ..Order::new(&world, &app, "ann", &paid).await
        };
        theirs.report().await.is(202);
        hers.report().await.is(202);

        node.execute(&paid);

        theirs
            .report()
            .await
            .fails(403, "forbidden")
            .mentions("reported for another delivery too");
        node.publish(&paid);
        hers.becomes_funded(&world).await;
        assert_eq!(theirs.escrows(&world).await, [], "{role}");
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn a_second_payment_is_refused_and_its_discrepancy_names_the_delivery() {
    for when in [
        "before the first is paid",
        "before it is paid",
        "before it is read",
        "after it is read",
    ] {
        let world = World::new().await;
        let ((node, app), [first, second]) = (following(&world).await, [21, 22].map(payment));
        let order = Order::new(&world, &app, "ann", &first).await;
        let again = async || {
            order
                .report_with(json!({ "transactionHash": second.hash }))
                .await
        };
        order.report().await.is(202);
        if when == "before the first is paid" {
            again().await.is(202);
        }
        node.publish(&first);
        order.becomes_funded(&world).await;

        match when {
            // Nothing is paid yet, so the refusal is in time, and there is nothing to raise.
            "before it is paid" => {
                again().await.fails(409, "invalid_state");
                assert!(!format!("{:?}", world.all(WAITING, doc! {}).await).contains(&second.hash));
                continue;
            }
            "before it is read" => {
                node.execute(&second);
                again().await.fails(409, "invalid_state");
                node.publish(&second);
            }
            "after it is read" => {
                node.publish(&second);
                app.discrepancies_become(&["unrecorded_funding 22"]).await;
                let body = with(
                    order.body.clone(),
                    json!({ "transactionHash": second.hash }),
                );
                order
                    .customer
                    .post("fund", &body)
                    .await
                    .fails(409, "invalid_state");
            }
            _ => node.publish(&second),
        }
        node.followed(&world).await;

        let raised = discrepancy_names(&app, order.delivery).await;
        assert_eq!(
            [&raised["deliveryId"], &raised["onChainId"]],
            [&order.body["deliveryId"], &json!(22)]
        );
        for part in [&order.delivery.to_hex(), "ann", "locked"] {
            assert!(
                raised["detail"].as_str().unwrap().contains(part),
                "{when}: {raised}"
            );
        }
        again().await.fails(409, "invalid_state");
        assert_eq!(books(&world).await, [Booked::locked(21)], "{when}");
    }
}
