//! A prepared escrow's number: who picks it, when it stays, and when it is replaced.

use futures_util::future::join_all;

use crate::support::{orders::*, signing::*, stellar::*, *};

#[tokio::test]
async fn preparing_again_keeps_the_number_also_when_the_terms_have_changed() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let first = order.call().await;
        assert_eq!(*order.prepare().await.replays().call(), first);

        order.change(&world, doc! { "escrowAmount": 40 }).await;
        set_wallet(&world, "dan", address("recipient")).await;
        let changed = order
            .prepare_with(json!({ "payer": address("admin") }))
            .await;

        let call = changed.is(200).call();
        assert_eq!(number_in(call), number_in(&first));
        assert_eq!(
            ["amount", "sender", "driver"].map(|name| &call["arguments"][name]),
            ["400000000", address("admin"), address("recipient")]
        );
        node.publish(&signed(call));
        order.becomes_funded(&world).await;
        assert_eq!(order.escrow().await["amount"], 40);
        order.prepare().await.fails(409, "invalid_state");
    }
}

#[tokio::test]
async fn tabs_that_prepare_at_once_on_two_instances_get_one_call() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let other = node.app(&world, SETTINGS).await;
        let order = Order::new(&world, &app, "ann").await;
        let tabs = [&app, &other].map(|instance| instance.acting_as("ann", "user"));
        let body = order.body();

        let requests = tabs.iter().cycle().take(12);
        let replies = join_all(requests.map(|tab| prepare_patiently(tab, &body))).await;

        let (created, repeated): (Vec<_>, Vec<_>) =
            replies.iter().partition(|reply| reply.status == 201);
        assert_eq!(created.len(), 1, "{replies:?}");
        for reply in repeated {
            assert_eq!(reply.replays().call(), created[0].call());
        }
        assert_eq!(order.escrows(&world).await.len(), 1);
    }
}

#[tokio::test]
async fn a_prepared_escrow_cannot_be_moved_to_another_contract_or_number() {
    let world = World::new().await;
    let listed = [address("escrowContract"), address("anotherContract")].join(",");
    let (_node, app) = following_with(&world, &[("STELLAR_CONTRACT_IDS", &listed)]).await;
    let order = Order::new(&world, &app, "ann").await;
    let call = order.call().await;

    for moved in [
        json!({ "contractId": address("anotherContract") }),
        json!({ "onChainId": 7 }),
    ] {
        let reply = app.post("prepare", &with(order.body(), moved)).await;
        reply.fails(409, "invalid_state");
    }

    let same = json!({ "contractId": call["contractId"], "onChainId": number_in(&call) });
    let reply = app.post("prepare", &with(order.body(), same)).await;
    assert_eq!(*reply.replays().call(), call);
}

#[tokio::test]
async fn staff_alone_may_choose_a_number_and_only_a_free_one() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let first = Order::new(&world, &app, "ann").await;
    let second = Order::new(&world, &app, "bob").await;
    let largest = u64::MAX.to_string();
    node.forgets(&payment(8));

    let by_customer = first.prepare_with(json!({ "onChainId": 7 })).await;
    by_customer.fails(403, "forbidden");
    let chosen = app.post("prepare", &first.numbered(7)).await;
    assert_eq!(number_in(chosen.is(201).call()), 7);

    for (number, why) in [(7, "another escrow"), (8, "in the contract")] {
        let mut funding = funding_of(&payment(number), number, "100", second.delivery);
        funding["transactionHash"] = Value::Null;

        for (route, body) in [
            ("prepare", second.numbered(number)),
            ("prepare?dryRun=true", second.numbered(number)),
            ("fund?dryRun=true", funding),
        ] {
            let reply = app.post(route, &body).await;
            reply.fails(409, "number_in_use").mentions(why);
        }
    }

    let body = with(second.body(), json!({ "onChainId": largest }));
    let reply = app.post("prepare", &body).await;
    assert_eq!(number_in(reply.is(201).call()), u64::MAX);
    node.publish(&signed(reply.call()));
    second.becomes_funded(&world).await;
}

#[tokio::test]
async fn one_number_given_to_several_deliveries_at_once_goes_to_one() {
    for world in World::both().await {
        let (_node, app) = following(&world).await;
        for number in 1..=5 {
            let orders = join_all((0..4).map(|_| Order::new(&world, &app, "ann"))).await;
            let bodies = Vec::from_iter(orders.iter().map(|order| order.numbered(number)));

            let replies = join_all(bodies.iter().map(|body| prepare_patiently(&app, body))).await;

            let (won, lost): (Vec<_>, Vec<_>) =
                replies.iter().partition(|reply| reply.status == 201);
            assert_eq!(won.len(), 1, "{replies:?}");
            for reply in lost {
                reply.fails(409, "number_in_use");
            }
        }
        assert_eq!(world.all("escrows", doc! {}).await.len(), 5);
    }
}

#[tokio::test]
async fn a_squatters_dust_costs_the_customer_only_a_new_number() {
    for world in World::both().await {
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let taken = order.call().await;
        let dust = altered(&altered(&taken, "sender", address("admin")), "amount", "1");
        node.publish(&signed(&dust));
        discrepancy_names(&app, order.delivery).await;

        let reply = order.prepare().await;

        let call = reply.is(200).call();
        assert_ne!(number_in(call), number_in(&taken));
        node.publish(&signed(call));
        order.becomes_funded(&world).await;
        assert_eq!(books(&world).await, [Booked::locked(number_in(call))]);
        assert_eq!(only_discrepancy(&app).await["onChainId"], number_in(&taken));
    }
}

#[tokio::test]
async fn terms_cannot_change_between_a_payment_and_its_recording() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let call = order.call().await;
    let paid = signed(&call);
    node.execute(&paid);

    assert_eq!(*order.prepare().await.replays().call(), call);
    order
        .prepare_with(json!({ "payer": address("admin") }))
        .await
        .fails(409, "invalid_state")
        .mentions("has been paid");

    node.publish(&paid);
    order.becomes_funded(&world).await;
}

#[tokio::test]
async fn a_payment_on_earlier_terms_holds_the_number_until_it_is_recorded_or_taken_back() {
    for fate in ["recorded", "Released", "Refunded"] {
        let world = World::new().await;
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let earlier = order.call().await;
        let number = number_in(&earlier);
        let other_payer = json!({ "payer": address("admin") });
        order.prepare_with(other_payer.clone()).await.is(200);
        let paid = signed(&earlier);
        node.publish(&paid);
        discrepancy_names(&app, order.delivery).await;

        let blocked = order.prepare_with(other_payer.clone()).await;
        blocked
            .fails(409, "number_in_use")
            .mentions("earlier terms");

        if fate == "recorded" {
            app.post("fund", &order.report_of(&paid)).await.is(201);
            app.discrepancies_become(&[]).await;
        } else {
            node.forgets(&paid.storing("status", tuple(vec![symbol(fate)])));
        }

        let reply = order.prepare_with(other_payer).await;
        if fate == "Refunded" {
            assert_ne!(number_in(reply.is(200).call()), number);
        } else if fate == "Released" {
            // The driver has the money, so another call would pay for the delivery again.
            reply.fails(409, "number_in_use");
        } else {
            reply.fails(409, "invalid_state");
        }
    }
}

#[tokio::test]
async fn going_back_to_the_terms_that_were_paid_records_that_payment() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let earlier = order.call().await;
    let other_payer = json!({ "payer": address("admin") });
    order.prepare_with(other_payer).await.is(200);
    node.publish(&signed(&earlier));
    discrepancy_names(&app, order.delivery).await;

    assert_eq!(*order.prepare().await.is(200).call(), earlier);

    order.becomes_funded(&world).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn preparing_the_terms_of_a_payment_that_was_taken_back_draws_a_new_number() {
    for latest_payer in ["sender", "admin"] {
        let world = World::new().await;
        let (node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;
        let paid = order.call().await;
        let latest = json!({ "payer": address(latest_payer) });
        assert_eq!(order.prepare_with(latest).await.status, 200);
        node.forgets(&signed(&paid).storing("status", tuple(vec![symbol("Refunded")])));

        let again = order.prepare().await;

        assert_ne!(number_in(again.is(200).call()), number_in(&paid));
    }
}

#[tokio::test]
async fn a_correction_of_an_unpaid_escrow_keeps_its_number() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let call = order.call().await;
    let id = order.escrow().await["_id"].take();
    let id = id.as_str().unwrap();

    for revival in [
        json!({ "deliveryStatus": "pending" }),
        json!({ "deliveryStatus": "pending", "lockStatus": "pending" }),
    ] {
        order.change(&world, doc! { "status": "cancelled" }).await;
        app.correct(id, revival).await.is(200);
        assert_eq!(*order.prepare().await.replays().call(), call);
    }
    app.correct(id, json!({ "onChainId": 7 })).await.is(400);

    node.publish(&signed(&call));
    order.becomes_funded(&world).await;
}
