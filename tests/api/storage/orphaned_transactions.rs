//! Aborting the transactions that a dead instance left open.

use tokio_util::task::AbortOnDropHandle;

use crate::support::{mongo::mongod, *};

/// Kills an instance between its writes and its commit, and waits until the delivery is free again.
async fn orphan_a_transaction(world: &World, (mut killed, link): (App, Proxy)) {
    let (escrow, commit) = (
        world.escrow().await,
        link.trap("commitTransaction", Effect::HoldRequest),
    );
    let _release = killed.begin_release(&escrow, &new_hash());
    commit.sprung().await;
    killed.process.kill();
    world
        .set("deliveries", escrow.delivery, doc! { "note": 1 })
        .await;
}

#[tokio::test]
async fn orphaned_transactions_are_aborted_and_another_applications_are_not() {
    // On a server of its own, where no other test's instance can help.
    let mongo = Mongo::replica_set(&mongod()).await;
    World::on(&mongo)
        .await
        .assert_orphaned_transactions_are_aborted()
        .await;
}

#[tokio::test]
async fn an_orphan_is_aborted_although_the_first_try_gets_no_answer() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (killed, (survivor, link)) = (
        world.app_behind_proxy(&[]).await,
        world.app_behind_proxy(&[]).await,
    );
    let first_try = link.trap("killSessions", Effect::HoldRequest);

    orphan_a_transaction(&world, killed).await;

    assert!(first_try.has_sprung());
    // The first try is still held, so this was a second one and not MongoDB's own limit.
    survivor.logged("Aborted transactions").await;
}

#[tokio::test]
async fn an_orphan_is_aborted_on_a_server_that_is_slow_to_list_it() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (killed, (survivor, link)) = (
        world.app_behind_proxy(&[]).await,
        world.app_behind_proxy(&[]).await,
    );
    let slow_lists = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let list = link.trap("$currentOp", Effect::HoldReply);
            list.sprung().await;
            pause(1500).await;
        }
    }));

    orphan_a_transaction(&world, killed).await;

    survivor.logged("Aborted transactions").await;
    drop(slow_lists);
}

#[tokio::test]
async fn a_server_that_refuses_to_show_transactions_is_reported_once() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    mongo.members[0]
        .fail_commands(&["killSessions"], doc! { "errorCode": 13 })
        .await;
    let app = world.app().await;

    app.release(world.escrow().await, "hash").await.is(200);

    app.logged("Escrow released").await;
    assert_eq!(
        app.process
            .output()
            .matches("MongoDB refuses $currentOp")
            .count(),
        1
    );
}
