//! A standalone server forgets, when it is killed, the writes that it had not yet journaled.

use crate::support::{mongo::mongod, proxy::Trap, *};

const PATIENT: [(&str, &str); 1] = [("REQUEST_TIMEOUT_MS", "60000")];

/// On a server of its own, which journals as late as it may.
async fn forgetful_world() -> (World, Mongo) {
    let mongo = Mongo::standalone(&mongod()).await;
    let late = doc! { "setParameter": 1, "journalCommitInterval": 500 };
    mongo.members[0]
        .admin()
        .await
        .run_command(late)
        .await
        .unwrap();
    (World::on(&mongo).await, mongo)
}

/// Kills the server as soon as it has answered, and has it back before the service hears the answer.
async fn restart_during(held_reply: &Trap, mongo: &mut Mongo, app: &App) {
    held_reply.sprung().await;
    let server = &mut mongo.members[0];
    server.process.restart();
    server.process.listens_on(server.port).await;
    app.health_becomes("mongodb", "connected").await;
}

#[tokio::test]
async fn a_hash_stays_reserved_across_a_restart_of_the_server() {
    let (world, mut mongo) = forgetful_world().await;
    let (first, second) = (world.escrow().await, world.escrow().await);
    let (app, proxy) = world.app_behind_proxy(&PATIENT).await;
    let reservation = proxy.trap("writers\0", Effect::HoldReply);
    let release = app.begin_release(&first, "hash");
    restart_during(&reservation, &mut mongo, &app).await;

    app.release(&second, "hash").await.fails(409, "hash_reused");
    drop(reservation);

    release.await.unwrap().unwrap();
    assert_eq!(app.release_patiently(&first, "hash").await.status, 200);
    world.assert_released_once(&first).await;
    world.assert_untouched(&second).await;
}

#[tokio::test]
async fn a_delivery_stays_completed_across_a_restart_of_the_server() {
    let (world, mut mongo) = forgetful_world().await;
    let escrow = world.escrow().await;
    let (app, proxy) = world.app_behind_proxy(&PATIENT).await;
    let completion = proxy.trap("completed\0", Effect::HoldReply);
    let release = app.begin_release(&escrow, "hash");
    restart_during(&completion, &mut mongo, &app).await;
    drop(completion);

    release.await.unwrap().unwrap().is(200);
    app.release_patiently(&escrow, "hash").await.replays();
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn a_commit_that_was_read_and_then_forgotten_is_not_finished() {
    let world = World::standalone().await;
    let ((app, proxy), escrow) = (world.app_behind_proxy(&PATIENT).await, world.escrow().await);
    let before = world.stored("escrows", escrow.id).await;
    let sweep = proxy.trap("owedWrites.since", Effect::HoldReply);
    sweep.sprung().await;
    let _loss = proxy.trap("releasedAt", Effect::LoseReply);
    app.release(&escrow, "hash")
        .await
        .fails(500, "outcome_unknown");
    // A refund that finds the note reads again, by itself.
    let mut readings = 0;
    let is_second_reading = move |request: &str| {
        readings += usize::from(request.contains("proofOfDelivery"));
        readings == 2
    };
    let reading = proxy.trap_when(is_second_reading, Effect::HoldReply);
    let refund = app.refund(&escrow, "other");

    let forget = async {
        reading.sprung().await;
        world
            .collection("escrows")
            .replace_one(doc! { "_id": escrow.id }, before)
            .await
            .unwrap();
        drop(reading);
    };
    tokio::join!(refund, forget).0.is(200);

    assert_eq!(
        world.outcome(&escrow).await,
        ("refunded".into(), "cancelled".into(), 1, 1)
    );
}

#[tokio::test]
async fn a_commit_does_not_bring_back_an_escrow_that_was_deleted_after_it_was_read() {
    let world = World::standalone().await;
    let ((app, proxy), escrow) = (world.app_behind_proxy(&PATIENT).await, world.escrow().await);
    let commit = proxy.trap("releasedAt", Effect::HoldRequest);
    let release = app.begin_release(&escrow, "hash");
    commit.sprung().await;

    world
        .collection("escrows")
        .delete_one(doc! { "_id": escrow.id })
        .await
        .unwrap();
    drop(commit);

    release
        .await
        .unwrap()
        .unwrap()
        .fails(404, "escrow_not_found");
    assert_eq!(world.all("escrows", doc! {}).await, []);
    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn a_release_whose_last_write_arrives_late_does_not_undo_a_correction_of_the_delivery() {
    let world = World::standalone().await;
    let ((slow, proxy), other) = (world.app_behind_proxy(&PATIENT).await, world.app().await);
    let escrow = world.escrow().await;
    let is_completion =
        |request: &str| request.contains("completed\0") && !request.contains("owedWrites");
    let completion = proxy.trap_when(is_completion, Effect::HoldRequest);
    let release = slow.begin_release(&escrow, "hash");
    completion.sprung().await;
    other
        .delete(&format!("/api/v1/admin/locks/{}", escrow.id))
        .await
        .is(200);

    other
        .correct(
            &escrow,
            json!({ "lockStatus": "locked", "deliveryStatus": "in_progress" }),
        )
        .await
        .is(200);
    drop(completion);

    release.await.unwrap().unwrap().is(200);
    let (state, delivery_status, ..) = world.outcome(&escrow).await;
    assert_eq!(
        (state.as_str(), delivery_status.as_str()),
        ("locked", "in_progress")
    );
}

#[tokio::test]
async fn a_standalone_release_whose_delivery_is_rejected_is_still_a_replay_when_repeated() {
    let world = World::standalone().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let validate = async |rule| {
        world
            .db
            .run_command(doc! { "collMod": "deliveries", "validator": rule })
            .await
            .unwrap()
    };
    validate(doc! { "status": "in_progress" }).await;

    app.release(&escrow, "hash").await.is(200);

    app.release(&escrow, "hash").await.replays();
    app.release(&escrow, "another")
        .await
        .fails(409, "already_released");
    validate(doc! {}).await;
    app.release(&escrow, "hash").await.replays();
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn events_that_were_stored_together_are_not_stored_again_when_each_is_finished_alone() {
    let world = World::standalone().await;
    let (app, escrows) = (world.app().await, world.escrows(40).await);
    // A rejected delivery fails the shared finish, after its events were stored.
    let reject = doc! { "collMod": "deliveries", "validator": { "status": "in_progress" } };
    world.db.run_command(reject).await.unwrap();

    let releases: Vec<_> = escrows
        .iter()
        .map(|escrow| app.begin_release(escrow, &new_hash()))
        .collect();
    for release in releases {
        release.await.unwrap().unwrap().is(200);
    }

    let batches = world.all("escrow_events", doc! {}).await;
    let stored: usize = batches
        .iter()
        .map(|batch| batch.get_array("events").unwrap().len())
        .sum();
    assert_eq!(stored, escrows.len());
}
