//! The follower records a prepared payment, and a customer's report only hastens that.

use futures_util::future::join_all;

use crate::support::{orders::*, signing::*, stellar::*, *};

#[tokio::test]
async fn the_follower_records_a_prepared_payment_with_no_further_request() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        let paid = signed(&call).fee_bumped();

        node.publish(&paid);

        order.becomes_funded(&world).await;
        assert_eq!(books(&world).await, [Booked::locked(number_in(&call))]);
        let by_the_chain = doc! { "action": "fund", "caller.userId": "stellar", "verified": true };
        world.audit_entry(by_the_chain).await;
        order.report(&paid).await.replays();
        let inner = json!({ "transactionHash": paid.inner_hash });
        let by_inner_hash = with(order.report_of(&paid), inner);
        order.customer.post("fund", &by_inner_hash).await.replays();
        assert_eq!(app.discrepancies().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_payment_and_its_release_are_recorded_by_another_instance_after_a_crash() {
    let world = World::new().await;
    let (node, mut first) = following(&world).await;
    let call = Order::new(&world, &first, "ann").await.call().await;

    first.process.kill();
    node.publish(&signed(&call));
    node.publish(&release_of(&call));
    let second = node.app(&world, SETTINGS).await;

    let released = Booked::released(number_in(&call)).payee("97.5").fee("2.5");
    super::books_become(&world, &[released]).await;
    second.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn one_transaction_pays_several_prepared_deliveries() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let reported = Order::new(&world, &app, "ann").await;
    let followed = Order::new(&world, &app, "ann").await;
    let mut both = signed(&followed.call().await);
    let second = signed(&reported.call().await);
    both.events.extend(second.events);
    both.entries.extend(second.entries);

    node.execute(&both);
    reported.report(&both).await.is(201);
    node.publish(&both);

    followed.becomes_funded(&world).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_payment_is_recorded_and_raised_if_its_delivery_has_changed_since() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let changes = [
        doc! { "status": "cancelled" },
        doc! { "isDeleted": true },
        doc! { "fundBy": bson::DateTime::from_millis(0) },
        doc! { "escrowAmount": 40 },
        doc! { "escrowAsset": "XLM" },
    ];
    let mut expected = Vec::new();

    for change in changes {
        for is_reported in [false, true] {
            let order = Order::new(&world, &app, "ann").await;
            let call = order.call().await;
            let paid = signed(&call);
            order.change(&world, change.clone()).await;

            if is_reported {
                node.execute(&paid);
                order.report(&paid).await.is(201);
            }
            node.publish(&paid);

            expected.push(format!("settled_against_rules {}", number_in(&call)));
        }
    }

    expected.sort();
    let expected = Vec::from_iter(expected.iter().map(String::as_str));
    app.discrepancies_become(&expected).await;
    for booked in books(&world).await {
        assert_eq!(booked.state, "locked");
        assert_ne!(booked.delivery_status, "funded");
    }
}

#[tokio::test]
async fn a_payment_with_the_number_and_other_terms_is_unrecorded_and_names_the_delivery() {
    for (argument, value) in [("amount", "999999999"), ("sender", address("admin"))] {
        let world = World::new().await;
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        let paid = signed(&altered(&call, argument, value));

        node.publish(&paid);

        let raised = discrepancy_names(&app, order.delivery).await;
        assert_eq!(raised["deliveryId"], order.delivery.to_hex());
        assert_eq!(raised["onChainId"], number_in(&call));
        order.report(&paid).await.fails(403, "forbidden");
        assert_eq!(order.escrow().await["lockStatus"], "pending");
    }
}

#[tokio::test]
async fn reports_that_race_the_follower_record_the_funding_once() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        let paid = signed(&call);

        node.publish(&paid);
        let reports = join_all((0..8).map(|_| order.report(&paid))).await;
        node.followed(&world).await;

        for reply in reports {
            assert!(reply.status == 201 || reply.is_replay(), "{reply:?}");
        }
        assert_eq!(books(&world).await, [Booked::locked(number_in(&call))]);
        let fundings = doc! { "action": "fund", "outcome": "success" };
        assert_eq!(world.all("escrow_audit", fundings).await.len(), 1);
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn a_customer_cannot_report_a_strangers_payment_even_by_naming_their_wallet() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    set_wallet(&world, "eve", address("sender")).await;
    let anns = Order::new(&world, &app, "ann").await;
    let eves = Order::new(&world, &app, "eve").await;
    let call = anns.call().await;
    let payments = [(signed(&call), number_in(&call)), (payment(21), 21)];

    for is_prepared in [false, true] {
        if is_prepared {
            eves.call().await;
        }
        for (paid, number) in &payments {
            node.execute(paid);
            for named in [None, Some(number)] {
                let body = with(eves.report_of(paid), json!({ "onChainId": named }));
                for route in ["fund", "fund?dryRun=true"] {
                    let reply = eves.customer.post(route, &body).await;
                    reply.fails(403, "forbidden");
                }
            }
        }
    }

    // Staff may record any payment but one that another escrow awaits.
    let awaited = app.post("fund", &eves.report_of(&payments[0].0)).await;
    awaited.fails(409, "hash_reused");
    let free = app.post("fund", &eves.report_of(&payments[1].0)).await;
    assert_eq!(free.is(201).escrow()["onChainId"], 21);
    anns.report(&payments[0].0).await.is(201);
}

#[tokio::test]
async fn asking_to_respond_later_has_no_effect() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let paid = signed(&order.call().await);
    let report = async |caller: &Client| {
        let request = caller.change("fund").header("prefer", "respond-async");
        let reply = Reply::to(request.json(&order.report_of(&paid)))
            .await
            .unwrap();
        assert_eq!(reply.header("preference-applied"), None);
        reply
    };

    for caller in [&order.customer, &*app] {
        report(caller).await.fails(422, "transaction_not_found");
    }
    node.execute(&paid);
    eventually("the node is asked again", async || {
        report(&order.customer).await.status == 201
    })
    .await;
}

#[tokio::test]
async fn a_second_payment_that_staff_report_is_refused_and_its_discrepancy_names_the_delivery() {
    for is_read_first in [false, true] {
        let world = World::new().await;
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        node.publish(&signed(&call));
        order.becomes_funded(&world).await;

        let second = payment(22);
        node.execute(&second);
        if is_read_first {
            node.publish(&second);
            app.discrepancies_become(&["unrecorded_funding 22"]).await;
        }
        order.report(&second).await.fails(403, "forbidden");
        let refused = app.post("fund", &order.report_of(&second)).await;
        refused.fails(409, "invalid_state");
        if !is_read_first {
            node.publish(&second);
        }
        node.followed(&world).await;

        let raised = discrepancy_names(&app, order.delivery).await;
        assert_eq!(raised["deliveryId"], order.delivery.to_hex());
        assert_eq!(raised["onChainId"], 22);
        for part in ["operator", "locked"] {
            assert!(
                raised["detail"].as_str().unwrap().contains(part),
                "{raised}"
            );
        }
        assert_eq!(books(&world).await, [Booked::locked(number_in(&call))]);
    }
}
