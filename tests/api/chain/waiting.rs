//! A funding that is reported before it is paid, and that the follower records.

use futures_util::future::join_all;

use crate::support::{client::funding, orders::*, stellar::*, *};

#[tokio::test]
async fn a_report_whose_storing_is_not_confirmed_is_not_said_to_have_changed_nothing() {
    let (world, node, paid) = (World::new().await, Node::start().await, payment(21));
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    let order = Order::new(&world, &app, "ann", &paid).await;
    let _lost = proxy.trap("tokenIssuedAt", Effect::LoseReply);

    assert_eq!(order.report().await.code(), "outcome_unknown");
    node.publish(&paid);
    order.becomes_funded(&world).await;
}

#[tokio::test]
async fn a_report_waits_and_the_follower_records_it_as_its_caller_with_no_further_call() {
    for world in World::both().await {
        let ((node, mut app), paid) = (following(&world).await, payment(21));
        let order = Order::new(&world, &app, "ann", &paid).await;
        order
            .customer
            .post("fund", &order.body)
            .await
            .fails(422, "transaction_not_found");
        assert_eq!(world.all(WAITING, doc! {}).await, []);

        let first = order.report().await;

        let headers = ["retry-after", "preference-applied"].map(|name| first.is(202).header(name));
        assert_eq!(headers, [Some("5"), Some("respond-async")]);
        assert_eq!(
            [&first.body["status"], &first.body["success"]],
            [&json!("success"), &json!(true)]
        );
        assert!(first.body["message"].is_string());
        assert_eq!(
            order.report().await.is(202).body["data"],
            first.body["data"]
        );
        assert_eq!(
            app.metric(r#"escrow_operations_total{action="fund",outcome="waiting"}"#)
                .await,
            2.0
        );
        assert_eq!(
            (
                world.all(WAITING, doc! {}).await.len(),
                order.escrows(&world).await
            ),
            (1, vec![])
        );

        node.publish(&paid);
        order.becomes_funded(&world).await;

        let entry = world
            .audit_entry(doc! { "action": "fund", "outcome": "success" })
            .await;
        assert_eq!(
            entry.get_document("caller").unwrap(),
            &doc! { "userId": "ann", "role": "user" }
        );
        assert_eq!(
            entry.get_str("requestId").ok(),
            first.header("x-request-id")
        );
        let poll = order.report().await;
        let proved =
            ["lockStatus", "onChainId", "fundedBy"].map(|it| poll.replays().escrow()[it].clone());
        assert_eq!(json!(proved), json!(["locked", 21, address("sender")]));
        assert_eq!(app.events("", 1).await.0[0]["type"], "escrow.funded");
        app.discrepancies_become(&[]).await;
        // Stopping stores any audit entries that are still queued.
        app.process.stop();
        let audit = world.all("escrow_audit", doc! {}).await;
        let mut outcomes: Vec<_> = audit
            .iter()
            .map(|it| it.get_str("outcome").unwrap())
            .collect();
        outcomes.sort_unstable();
        assert_eq!(outcomes, ["refused", "replayed", "success"]);
    }
}

#[tokio::test]
async fn a_report_outlives_a_crash_and_another_instance_finishes_it_and_what_followed() {
    let world = World::new().await;
    let ((node, mut first), payments) = (following(&world).await, [21, 22].map(payment));
    let mut orders = Vec::new();
    for paid in &payments {
        orders.push(Order::new(&world, &first, "ann", paid).await);
        orders.last().unwrap().report().await.is(202);
    }

    first.process.kill();
    node.publish(&payments[0]);
    first.restart().await;
    orders[0].becomes_funded(&world).await;

    let second = node.app(&world, SETTINGS).await;
    prefer(
        &second.acting_as("ann", "user"),
        "respond-async",
        "fund",
        &orders[1].body,
    )
    .await
    .is(202);
    first.process.kill();
    node.publish(&payments[1]);
    node.publish(&recorded("release-1").for_number(22));

    let whole = [
        Booked::locked(21),
        Booked::released(22).payee("97.5").fee("2.5"),
    ];
    eventually("the books are whole", async || books(&world).await == whole).await;
    second.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_report_is_found_by_either_hash_of_a_fee_bump_in_any_spelling() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let inner = [new_hash(), new_hash(), new_hash()];
    let outer = inner
        .clone()
        .map(|inner| hex::encode(fee_bump_envelope(&inner).hash(network_id()).unwrap()));
    let named = [
        outer[0].clone(),
        inner[1].clone(),
        format!("0x{}", inner[2].to_uppercase()),
    ];
    for (number, ((hash, inner), named)) in (21..).zip(outer.into_iter().zip(inner).zip(named)) {
        let paid = ChainTransaction {
            hash,
            inner_hash: Some(inner),
            ..payment(number)
        };
        let order = Order::new(&world, &app, "ann", &paid).await;
        order
            .report_with(json!({ "transactionHash": named }))
            .await
            .is(202);

        node.publish(&paid);

        order.becomes_funded(&world).await;
        order
            .report_with(json!({ "transactionHash": named }))
            .await
            .replays();
    }
}

#[tokio::test]
async fn one_transaction_finishes_a_report_for_each_escrow_that_it_funds() {
    let world = World::new().await;
    let ((node, app), mut both) = (following(&world).await, payment(21));
    both.events.extend(payment(22).events);
    both.entries.extend(payment(22).entries);
    for number in [21, 22] {
        Order::new(&world, &app, "ann", &both)
            .await
            .report_with(json!({ "onChainId": number }))
            .await
            .is(202);
    }

    node.publish(&both);

    let funded = [Booked::locked(21), Booked::locked(22)];
    eventually("both are funded", async || books(&world).await == funded).await;
}

#[tokio::test]
async fn polls_that_race_the_follower_record_the_funding_once() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let (unlisted, listed) = (payment(21), payment(22));
        let early = Order::new(&world, &app, "ann", &unlisted).await;
        let racing = Order::new(&world, &app, "ann", &listed).await;
        early.report().await.is(202);
        racing.report().await.is(202);

        node.execute(&unlisted);
        early.report().await.is(201);
        node.publish(&unlisted);
        node.publish(&listed);
        let polls = join_all((0..8).map(|_| racing.report())).await;
        node.followed(&world).await;

        assert!(
            polls.iter().all(|it| it.status == 201 || it.is_replay()),
            "{polls:?}"
        );
        assert_eq!(
            books(&world).await,
            [Booked::locked(21), Booked::locked(22)]
        );
        assert_eq!(
            world
                .all("escrow_audit", doc! { "outcome": "success" })
                .await
                .len(),
            2
        );
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn every_check_that_needs_no_chain_comes_first_and_a_refusal_keeps_nothing() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    world
        .insert(
            "users",
            doc! { "_id": "ann", "walletAddress": address("sender") },
        )
        .await;
    let (past, none) = (bson::DateTime::from_millis(0), || doc! { "__v": 1 });
    for (delivery, changes, status, code) in [
        (doc! { "userId": "bob" }, json!({}), 403, "forbidden"),
        (
            none(),
            json!({ "fundedBy": address("driver") }),
            403,
            "forbidden",
        ),
        (none(), json!({ "amount": 99 }), 409, "terms_mismatch"),
        (
            doc! { "escrowAsset": "EURC" },
            json!({ "asset": "XLM" }),
            409,
            "terms_mismatch",
        ),
        (
            doc! { "status": "cancelled" },
            json!({}),
            409,
            "delivery_blocked",
        ),
        (doc! { "fundBy": past }, json!({}), 409, "delivery_blocked"),
        (
            none(),
            json!({ "contractId": address("anotherContract") }),
            422,
            "transaction_mismatch",
        ),
        (
            doc! { "escrowAsset": "USDC" },
            json!({}),
            422,
            "transaction_mismatch",
        ),
        (
            none(),
            json!({ "transactionHash": "not-hex" }),
            400,
            "invalid_request",
        ),
    ] {
        let order = Order::new(&world, &app, "ann", &payment(21)).await;
        world.set("deliveries", order.delivery, delivery).await;
        order.report_with(changes).await.fails(status, code);
    }

    node.suffer(Some(Trouble::Answers(503, String::new())));
    Order::new(&world, &app, "ann", &payment(21))
        .await
        .report()
        .await
        .fails(503, "chain_unavailable");
    assert_eq!(world.all(WAITING, doc! {}).await, []);
}

#[tokio::test]
async fn the_preference_is_read_among_others_and_changes_only_a_real_funding_under_proof() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann", &payment(21)).await;
    let settling =
        json!({ "escrowId": node.fund(&app, 1).await.0.to_hex(), "transactionHash": new_hash() });
    for (preference, action, body) in [
        ("return=minimal", "fund", &order.body),
        ("do-not-respond-async", "fund", &order.body),
        ("respond-async", "fund?dryRun=true", &order.body),
        ("respond-async", "release", &settling),
        ("respond-async", "refund", &settling),
    ] {
        let reply = prefer(&app, preference, action, body).await;
        assert_eq!(
            reply
                .fails(422, "transaction_not_found")
                .header("preference-applied"),
            None
        );
    }
    let unproved = prefer(
        &*world.app().await,
        "respond-async",
        "fund",
        &funding(json!({})),
    )
    .await;
    assert_eq!(unproved.is(201).header("preference-applied"), None);
    assert_eq!(world.all(WAITING, doc! {}).await, []);

    for preference in [
        "Respond-Async",
        "wait=10, RESPOND-ASYNC",
        "respond-async,return=minimal",
    ] {
        prefer(&order.customer, preference, "fund", &order.body)
            .await
            .is(202);
    }
}

#[tokio::test]
async fn twenty_reports_may_wait_even_in_a_burst_and_a_finished_one_frees_its_place() {
    for world in World::both().await {
        // The places are taken one after another, which takes long on a busy machine.
        let (node, patient) = (
            Node::start().await,
            [SETTINGS, &[("REQUEST_TIMEOUT_MS", "60000")]].concat(),
        );
        let (app, other) = (
            node.app(&world, &patient).await,
            node.app(&world, &patient).await,
        );
        let mut orders = Vec::new();
        for (number, instance) in (21..61).zip([&app, &other].into_iter().cycle()) {
            let paid = payment(number);
            orders.push((Order::new(&world, instance, "ann", &paid).await, paid));
        }

        let replies = join_all(orders.iter().map(|(order, _)| order.report())).await;

        let (kept, refused): (Vec<_>, Vec<_>) = orders
            .iter()
            .zip(&replies)
            .partition(|(_, reply)| reply.status == 202);
        assert_eq!(
            (kept.len(), world.all(WAITING, doc! {}).await.len()),
            (20, 20)
        );
        for (_, reply) in &refused {
            reply.fails(429, "rate_limited").mentions("20");
        }
        let [kept, refused] =
            [kept, refused].map(|it| it.into_iter().map(|it| it.0).collect::<Vec<_>>());
        kept[0].0.report().await.is(202);
        Order::new(&world, &app, "bob", &payment(61))
            .await
            .report()
            .await
            .is(202);
        for (order, _) in &orders[..21] {
            prefer(
                &app.acting_as("machine", "service"),
                "respond-async",
                "fund",
                &order.body,
            )
            .await
            .is(202);
        }

        node.ledger
            .lock()
            .unwrap()
            .transactions
            .insert(kept[0].1.hash.clone(), json!({ "status": "FAILED" }));
        kept[0].0.report().await.fails(422, "transaction_failed");
        refused[0].0.report().await.is(202);
        refused[1].0.report().await.fails(429, "rate_limited");

        node.publish(&refused[0].1);
        eventually("its place is free", async || {
            refused[1].0.report().await.status == 202
        })
        .await;
        refused[2].0.report().await.fails(429, "rate_limited");
    }
}

#[tokio::test]
async fn a_burst_of_one_report_takes_one_place() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann", &payment(21)).await;

    for reply in join_all((0..30).map(|_| order.report())).await {
        reply.is(202);
    }

    assert_eq!(world.all(WAITING, doc! {}).await.len(), 1);
}

#[tokio::test]
async fn a_report_expires_after_seven_days_and_its_payment_is_then_left_to_staff() {
    let world = World::new().await;
    let ((node, app), paid) = (following(&world).await, payment(21));
    let order = Order::new(&world, &app, "ann", &paid).await;
    let in_a_week = || bson::DateTime::now().timestamp_millis() + 7 * 86_400_000;

    let (earliest, reply, latest) = (in_a_week(), order.report().await, in_a_week());

    let until = reply.is(202).body["data"]["waitingUntil"].as_str().unwrap();
    let until = bson::DateTime::parse_rfc3339_str(until).unwrap();
    assert!(
        (earliest..=latest).contains(&until.timestamp_millis()),
        "{until}"
    );
    assert_eq!(
        world.all(WAITING, doc! { "expiresAt": until }).await.len(),
        1
    );
    let indexes = world
        .db
        .run_command(doc! { "listIndexes": WAITING })
        .await
        .unwrap()
        .to_string();
    assert!(
        indexes.contains(r#""expiresAt": 1"#) && indexes.contains(r#""expireAfterSeconds": 0"#)
    );

    // As that index does.
    world
        .collection(WAITING)
        .delete_many(doc! {})
        .await
        .unwrap();
    node.publish(&paid);
    node.followed(&world).await;
    assert_eq!(only_discrepancy(&app).await["deliveryId"], Value::Null);
    assert_eq!(order.escrows(&world).await, []);
}

#[tokio::test]
async fn a_report_is_refused_if_its_caller_has_lost_their_rights_by_the_time_it_is_paid() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let gone = ObjectId::new();
    world.insert("users", doc! { "_id": gone }).await;
    let mut orders = Vec::new();
    for (number, name) in (21..).zip(["banned", "deleted", "revoked", &gone.to_hex()]) {
        let paid = payment(number);
        if name != gone.to_hex() {
            world.insert("users", doc! { "_id": name }).await;
        }
        let order = Order::new(&world, &app, name, &paid).await;
        order.report().await.is(202);
        orders.push((name.to_owned(), order, paid));
    }
    world
        .set("users", "banned", doc! { "status": "banned" })
        .await;
    world
        .set("users", "deleted", doc! { "isDeleted": true })
        .await;
    assert_eq!(world.run(&["token", "--revoke", "revoked"]).await.0, 0);
    world
        .collection("users")
        .delete_one(doc! { "_id": gone })
        .await
        .unwrap();
    for (_, order, _) in &orders {
        eventually("the change is seen", async || {
            order.customer.get("/api/v1/escrows").await.status > 400
        })
        .await;
    }

    orders.iter().for_each(|(.., paid)| node.publish(paid));

    for (name, ..) in &orders {
        let codes = doc! { "$in": ["forbidden", "unauthenticated"] };
        world
            .audit_entry(doc! { "action": "fund", "caller.userId": name, "code": codes })
            .await;
    }
    node.followed(&world).await;
    assert_eq!(
        (
            world.all("escrows", doc! {}).await,
            app.discrepancies().await.len()
        ),
        (vec![], 4)
    );
}

#[tokio::test]
async fn a_payment_for_a_delivery_that_was_cancelled_meanwhile_is_recorded_and_raised() {
    let world = World::new().await;
    let ((node, app), payments) = (following(&world).await, [21, 22].map(payment));
    let order = Order::new(&world, &app, "ann", &payments[0]).await;
    order.report().await.is(202);
    world
        .set("deliveries", order.delivery, doc! { "status": "cancelled" })
        .await;
    plan(&world, 22, doc! {}, doc! { "status": "cancelled" }).await;

    payments.iter().for_each(|paid| node.publish(paid));

    app.discrepancies_become(&["settled_against_rules 21", "settled_against_rules 22"])
        .await;
    assert_eq!(
        books(&world).await,
        [
            Booked::locked(21).delivery("cancelled"),
            Booked::locked(22).delivery("cancelled")
        ]
    );
}

#[tokio::test]
async fn a_report_that_met_a_lagging_node_is_finished_although_the_follower_had_passed_its_payment()
{
    let world = World::new().await;
    let ((node, app), paid) = (following(&world).await, payment(21));
    node.publish(&paid);
    node.followed(&world).await;
    node.ledger.lock().unwrap().lookups_to_miss = 1;

    prefer(
        &app,
        "respond-async",
        "fund",
        &funding_of(&paid, 21, "100", ObjectId::new()),
    )
    .await
    .is(202);

    app.discrepancies_become(&[]).await;
    assert_eq!(books(&world).await, [Booked::locked(21)]);
}

#[tokio::test]
async fn a_report_that_the_payment_does_not_bear_out_is_refused() {
    let world = World::new().await;
    let ((node, app), less) = (following(&world).await, recorded("fund-2"));
    let order = Order::new(&world, &app, "ann", &less).await;
    order.report().await.is(202);

    node.publish(&less);
    node.followed(&world).await;

    order
        .report()
        .await
        .fails(422, "transaction_mismatch")
        .mentions("its amount is 40");
    assert_eq!(order.escrows(&world).await, []);
    assert_eq!(app.discrepancies().await, ["unrecorded_funding 2"]);
}
