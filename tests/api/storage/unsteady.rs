//! What a failover does to work that is under way: lost cursors, failed reads and late reads.

use mongodb::options::WriteConcern;

use crate::support::{mongo::mongod, orders::*, statements::*, stellar::*, *};

/// More than a cursor's first batch. Each has three rows, so a batch ends among one escrow's.
const ESCROWS: usize = 2500;

fn released_with_a_fee() -> Document {
    let mut escrow = doc! {
        "amount": 10, "asset": "XLM", "lockStatus": "released",
        "lockedAt": on("09-03"), "releasedAt": on("09-04"), "updatedAt": on("09-04"),
    };
    escrow.extend(shares(0, 9, 1));
    escrow
}

fn lose_reply(proxy: &Proxy, command: &'static str, collection: &'static str) -> proxy::Trap {
    let is_it = move |request: &str| {
        request.contains(&format!("{command}\0")) && request.contains(&format!("\0{collection}\0"))
    };
    proxy.trap_when(is_it, Effect::LoseReply)
}

#[tokio::test]
async fn a_close_goes_on_where_it_was_when_its_connections_break() {
    let world = World::new().await;
    let escrows = vec![released_with_a_fee(); ESCROWS];
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();
    let (app, proxy) = world.app_behind_proxy(&[]).await;

    let traps = [
        lose_reply(&proxy, "getMore", "escrows"),
        lose_reply(&proxy, "insert", "escrow_period_rows"),
        lose_reply(&proxy, "getMore", "escrow_period_rows"),
    ];
    let september = close(&app, "2025-10-01").await;

    assert!(traps.iter().all(proxy::Trap::has_sprung));
    assert_eq!(line(&september), "funded 25000, released 22500, fees 2500");
    let rows = columns(&period_file(&app, &september).await, "id");
    assert_eq!(rows.len(), 3 * ESCROWS);

    // The next close holds each escrow to its closed rows, so one that is missed or read twice shows.
    let touch = doc! { "$set": { "updatedAt": on("10-04") } };
    world
        .collection("escrows")
        .update_many(doc! {}, touch)
        .await
        .unwrap();
    let trap = lose_reply(&proxy, "getMore", "escrow_period_rows");
    let october = close(&app, "2025-11-01").await;

    assert!(trap.has_sprung());
    assert_eq!(columns(&period_file(&app, &october).await, "id"), [""; 0]);
}

#[tokio::test]
async fn a_round_of_reconciliation_goes_on_when_one_of_its_steps_fails() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let (world, node) = (World::on(&mongo).await, Node::start().await);
    let app = node.app(&world, OFTEN).await;
    node.fund(&app, 1).await;
    node.holds(100);
    rounds(&world, 1).await;

    // Only reconciliation reads this collection.
    let numbers = format!("{}.escrow_numbers", world.db.name());
    let fail_thrice = doc! {
        "configureFailPoint": "failCommand",
        "mode": { "times": 3 },
        "data": { "failCommands": ["find"], "errorCode": 8, "namespace": numbers },
    };
    let have_failed =
        doc! { "waitForFailPoint": "failCommand", "timesEntered": 3, "maxTimeMS": 50_000 };
    let admin = mongo.members[0].admin().await;
    admin.run_command(fail_thrice).await.unwrap();
    admin.run_command(have_failed).await.unwrap();

    rounds(&world, 1).await;
    let log = app.process.output();
    assert!(!log.contains("The reconciler failed"), "{log}");
}

#[tokio::test]
async fn a_customer_is_not_refused_for_a_delivery_that_reads_do_not_show_yet() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let (world, node) = (World::on(&mongo).await, Node::start().await);
    set_wallet(&world, "dan", address("driver")).await;
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;

    // Without its journal the primary counts no further write as safe, like one that was just elected.
    mongo.members[0].pause_journal().await;
    let order = Order {
        customer: app.acting_as("ann", "user"),
        delivery: ObjectId::new(),
    };
    let mut delivery = terms("ann");
    delivery.extend(doc! { "_id": order.delivery, "driverId": "dan" });
    let deliveries = world.collection("deliveries");
    let insert = deliveries.insert_one(delivery);
    insert.write_concern(WriteConcern::nodes(1)).await.unwrap();

    let wait = proxy.trap("linearizable", Effect::HoldRequest);
    let catch_up = async {
        wait.sprung().await;
        drop(wait);
        mongo.members[0].resume_journal().await;
    };
    let (prepared, ()) = tokio::join!(order.prepare(), catch_up);

    prepared.is(201);
}

#[tokio::test]
async fn a_release_that_waits_for_the_lock_is_not_refused_for_an_escrow_that_reads_do_not_show_yet()
{
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    let id = ObjectId::new();
    let lock = format!("escrow:release:{id}");
    world.redis.set(&lock, "node").await;

    mongo.members[0].pause_journal().await;
    let escrow = doc! { "_id": id, "amount": 10, "asset": "XLM", "lockStatus": "locked" };
    let escrows = world.collection("escrows");
    let insert = escrows.insert_one(escrow);
    insert.write_concern(WriteConcern::nodes(1)).await.unwrap();

    let wait = proxy.trap("linearizable", Effect::HoldRequest);
    let catch_up = async {
        wait.sprung().await;
        world.redis.run::<()>(&["DEL", &lock]).await;
        drop(wait);
        mongo.members[0].resume_journal().await;
    };
    let (released, ()) = tokio::join!(app.release(id, "out"), catch_up);

    released.is(200);
}
