//! The contract fixes its payee at funding, and a delivery's driver can change afterwards.

use crate::support::{orders::*, signing::*, statements::by_driver, stellar::*, *};

async fn ask(order: &Order, action: &str) -> Reply {
    let body = json!({ "escrowId": order.escrow().await["_id"] });
    let route = format!("{action}?dryRun=true");
    order.customer.post(&route, &body).await
}

async fn pay(world: &World, node: &Node, order: &Order, call: &Value, amount: i128) {
    node.holds(amount);
    node.publish(&signed(call));
    order.becomes_funded(world).await;
}

async fn release(world: &World, node: &Node, order: &Order, call: &Value) {
    node.publish(&release_of(call));
    node.holds(0);
    eventually("the delivery is completed", async || {
        order.delivery_status(world).await == "completed"
    })
    .await;
    node.followed(world).await;
}

#[tokio::test]
async fn another_driver_is_refused_and_raised_while_the_money_is_held_until_the_first_is_back() {
    for world in World::both().await {
        let (node, app) = following_with(&world, OFTEN).await;
        set_wallet(&world, "eve", address("recipient")).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        pay(&world, &node, &order, &call, 100).await;
        let raised = format!("wrong_payee {}", number_in(&call));

        // The second has no wallet at all.
        for driver in ["eve", "fred"] {
            order.change(&world, doc! { "driverId": driver }).await;

            let refused = ask(&order, "release").await;
            refused
                .fails(409, "wrong_payee")
                .mentions(address("driver"));
            ask(&order, "refund").await.is(200);
            app.discrepancies_become(&[&raised]).await;
            let report = node.check(&world, &node.full_proof()).await;
            assert_eq!(report["wrongPayees"]["count"], 1, "{report}");

            order.change(&world, doc! { "driverId": "dan" }).await;

            app.discrepancies_become(&[]).await;
            ask(&order, "release").await.is(200);
        }
    }
}

#[tokio::test]
async fn a_payer_who_names_another_payee_than_the_call_is_found_out_and_a_refund_ends_it() {
    let world = World::new().await;
    let (node, app) = following_with(&world, OFTEN).await;
    let order = Order::new(&world, &app, "ann").await;
    order.change(&world, doc! { "escrowAmount": 40 }).await;
    let call = altered(&order.call().await, "driver", address("admin"));
    let number = number_in(&call);

    pay(&world, &node, &order, &call, 40).await;

    ask(&order, "release").await.fails(409, "wrong_payee");
    app.discrepancies_become(&[&format!("wrong_payee {number}")])
        .await;
    node.publish(&recorded("refund-2").for_number(number));
    node.holds(0);
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_driver_who_has_changed_wallets_since_is_no_wrong_payee() {
    let world = World::new().await;
    let (node, app) = following_with(&world, OFTEN).await;
    let order = Order::new(&world, &app, "ann").await;
    let call = order.call().await;
    pay(&world, &node, &order, &call, 100).await;

    set_wallet(&world, "dan", address("recipient")).await;

    rounds(&world, 2).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    ask(&order, "release").await.is(200);
    release(&world, &node, &order, &call).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    assert_eq!(
        by_driver(&app, "").await,
        ["dan: funded 100, released 97.5, fees 2.5"]
    );
}

#[tokio::test]
async fn the_platforms_own_account_is_no_wrong_payee_whoever_drives() {
    let world = World::new().await;
    let platform = [("STELLAR_PAYOUT_ADDRESS", address("usdcToken"))];
    let (node, app) = following_with(&world, &[OFTEN, &platform].concat()).await;
    let order = Order::new(&world, &app, "ann").await;
    order.change(&world, doc! { "driverId": null }).await;
    let call = order.call().await;
    pay(&world, &node, &order, &call, 100).await;

    order.change(&world, doc! { "driverId": "dan" }).await;

    rounds(&world, 2).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    ask(&order, "release").await.is(200);
    release(&world, &node, &order, &call).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
    assert_eq!(earners(&app).await, ["dan"]);
}

#[tokio::test]
async fn a_release_to_a_wrong_payee_counts_for_no_driver_and_stays_raised() {
    for world in World::both().await {
        let (node, app) = following_with(&world, OFTEN).await;
        set_wallet(&world, "eve", address("recipient")).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        pay(&world, &node, &order, &call, 100).await;
        order.change(&world, doc! { "driverId": "eve" }).await;
        let raised = format!("wrong_payee {}", number_in(&call));
        app.discrepancies_become(&[&raised]).await;

        release(&world, &node, &order, &call).await;

        rounds(&world, 2).await;
        assert_eq!(app.discrepancies().await, [raised]);
        assert_eq!(earners(&app).await, ["nobody"]);
    }
}

#[tokio::test]
async fn a_correction_that_records_a_wrong_payees_release_counts_it_for_no_driver() {
    for is_in_books in [false, true] {
        let world = World::new().await;
        let (node, app) = following(&world).await;
        set_wallet(&world, "eve", address("recipient")).await;
        let order = Order::new(&world, &app, "ann").await;
        let call = order.call().await;
        pay(&world, &node, &order, &call, 100).await;
        order.change(&world, doc! { "driverId": "eve" }).await;
        let id = order.escrow().await["_id"].take();
        let id = id.as_str().unwrap();

        // The node lists no event that the follower could read.
        let paid = release_of(&call);
        node.execute(&paid);
        if is_in_books {
            let now = bson::DateTime::now();
            let released =
                doc! { "status": "released", "lockStatus": "released", "releasedAt": now };
            world
                .set("escrows", ObjectId::parse_str(id).unwrap(), released)
                .await;
        }
        let correction = json!({ "lockStatus": "released", "transactionHash": paid.hash });
        app.correct(id, correction).await.is(200);

        let raised = format!("wrong_payee {}", number_in(&call));
        assert_eq!(app.discrepancies().await, [raised]);
        assert_eq!(earners(&app).await, ["nobody"]);
    }
}

/// Those for whom the statement shows a release.
async fn earners(app: &App) -> Vec<String> {
    let lines = by_driver(app, "").await;
    let with_release = lines.iter().filter(|line| line.contains("released"));
    with_release
        .map(|line| line.split_once(':').unwrap().0.to_owned())
        .collect()
}
