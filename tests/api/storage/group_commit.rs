//! Concurrent changes share a transaction, and one that fails spares the others.

use std::time::Instant;

use futures_util::future::join_all;

use crate::support::{mongo::mongod, *};

#[tokio::test]
async fn concurrent_releases_share_transactions_and_each_keeps_its_own_reply_and_entry() {
    let world = World::new().await;
    let (app, escrows) = (world.app().await, world.escrows(100).await);
    let hashes: Vec<String> = escrows.iter().map(|_| new_hash()).collect();

    let replies = join_all(
        escrows
            .iter()
            .zip(&hashes)
            .map(|(escrow, hash)| app.release(escrow, hash)),
    )
    .await;

    for ((escrow, hash), reply) in escrows.iter().zip(&hashes).zip(replies) {
        assert_eq!(reply.is(200).escrow()["_id"], escrow.to_string());
        let entry = world
            .audit_entry(doc! { "escrowId": escrow.id, "transactionHash": hash })
            .await;
        assert_eq!(
            entry.get_str("requestId").ok(),
            reply.header("x-request-id")
        );
        world.assert_released_once(escrow).await;
    }
    assert_eq!(app.metric("escrow_batch_size_sum").await, 100.0);
    assert!(app.metric("escrow_batch_size_count").await < 100.0);
}

#[tokio::test]
async fn a_bad_command_neither_fails_nor_holds_up_the_others() {
    let world = World::new().await;
    let (app, good) = (
        world.app_with(&[("REQUEST_TIMEOUT_MS", "30000")]).await,
        world.escrows(60).await,
    );
    let [reused, held, rejected] = [
        world.escrow().await,
        world.escrow().await,
        world.escrow_with(doc! { "frozen": true }, doc! {}).await,
    ];
    let unreadable = world.escrow_with(doc! { "amount": "ten" }, doc! {}).await;
    // Only the unique key can tell that this spelling is taken, so it fails the whole transaction.
    let digits = format!("ab{}", &new_hash()[2..]);
    app.release(world.escrow().await, &format!("aB{}", &digits[2..]))
        .await
        .is(200);
    world
        .db
        .run_command(doc! { "collMod": "escrows", "validator": { "frozen": { "$exists": false } } })
        .await
        .unwrap();
    let mut intruder = world.db.client().start_session().await.unwrap();
    intruder.start_transaction().await.unwrap();
    let touch = doc! { "$set": { "note": 1 } };
    world
        .collection("escrows")
        .update_one(doc! { "_id": held.id }, touch)
        .session(&mut intruder)
        .await
        .unwrap();

    let begin_all = |escrows: &[Escrow]| {
        escrows
            .iter()
            .map(|escrow| app.begin_release(escrow, &new_hash()))
            .collect::<Vec<_>>()
    };
    let mut others = begin_all(&good[..30]);
    let [reused_reply, held_reply, rejected_reply, unreadable_reply] = [
        (&reused, digits.as_str()),
        (&held, "held"),
        (&rejected, "rejected"),
        (&unreadable, "unreadable"),
    ]
    .map(|(escrow, hash)| app.begin_release(escrow, hash));
    others.extend(begin_all(&good[30..]));

    for reply in join_all(others).await {
        reply.unwrap().unwrap().is(200);
    }
    reused_reply
        .await
        .unwrap()
        .unwrap()
        .fails(409, "hash_reused");
    rejected_reply
        .await
        .unwrap()
        .unwrap()
        .fails(500, "database_unavailable");
    unreadable_reply
        .await
        .unwrap()
        .unwrap()
        .fails(500, "invalid_record");
    // The others were answered while the document was still held.
    intruder.commit_transaction().await.unwrap();
    held_reply.await.unwrap().unwrap().is(200);
    for escrow in good.iter().chain([&held]) {
        world.assert_released_once(escrow).await;
    }
    world.assert_untouched(&reused).await;
    world.assert_untouched(&rejected).await;
}

#[tokio::test]
async fn each_delivery_that_a_validator_rejects_costs_one_transaction() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (app, escrows) = (world.app().await, world.escrows(100).await);
    for escrow in escrows.iter().step_by(20) {
        world
            .set("deliveries", escrow.delivery, doc! { "frozen": true })
            .await;
    }
    let rule = doc! { "$nor": [{ "frozen": true, "status": "completed" }] };
    world
        .db
        .run_command(doc! { "collMod": "deliveries", "validator": rule })
        .await
        .unwrap();
    let before = mongo.aborted_transactions().await;

    let replies = join_all(
        escrows
            .iter()
            .map(|escrow| app.begin_release(escrow, &new_hash())),
    )
    .await;

    assert_eq!(mongo.aborted_transactions().await - before, 5);
    for (position, (escrow, reply)) in escrows.iter().zip(replies).enumerate() {
        let reply = reply.unwrap().unwrap();
        if position % 20 == 0 {
            reply.fails(500, "database_unavailable");
            world.assert_untouched(escrow).await;
        } else {
            reply.is(200);
            world.assert_released_once(escrow).await;
        }
    }
}

#[tokio::test]
async fn after_a_conflict_the_delivery_is_claimed_and_a_refusal_leaves_no_mark_on_it() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    let (busy, cancelled) = (world.escrow().await, world.escrow().await);
    let mut replies = Vec::new();
    for (escrow, change) in [
        (&busy, doc! { "note": 1 }),
        (&cancelled, doc! { "status": "cancelled" }),
    ] {
        let write = proxy.trap("releasedAt", Effect::HoldRequest);
        let release = app.begin_release(escrow, &new_hash());
        write.sprung().await;
        world.set("deliveries", escrow.delivery, change).await;
        let before = world.stored("deliveries", escrow.delivery).await;
        let is_claim =
            |request: &str| request.contains("startTransaction") && request.contains("updatedAt");
        let claim = proxy.trap_when(is_claim, Effect::HoldRequest);
        drop(write);
        claim.sprung().await;
        drop(claim);
        replies.push((release.await.unwrap().unwrap(), before));
    }

    replies[0].0.is(200);
    world.assert_released_once(&busy).await;
    replies[1].0.fails(409, "delivery_blocked");
    assert_eq!(
        world.stored("deliveries", cancelled.delivery).await,
        replies[1].1
    );
}

#[tokio::test]
async fn a_commit_that_is_interrupted_is_asked_about_again() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let data = doc! { "failCommands": ["commitTransaction"], "errorCode": 11601 };
    let once = doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": data };
    mongo.members[0]
        .admin()
        .await
        .run_command(once)
        .await
        .unwrap();

    app.release(&escrow, "hash").await.is(200);

    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn transactions_that_hang_do_not_block_the_queue() {
    let world = World::new().await;
    let ((app, proxy), escrows) = (world.app_behind_proxy(&[]).await, world.escrows(4).await);
    let mut hung = Vec::new();
    for escrow in &escrows[1..] {
        let trap = proxy.trap("releasedAt", Effect::HoldRequest);
        let release = app.begin_release(escrow, &new_hash());
        trap.sprung().await;
        hung.push((trap, release));
    }

    app.release(&escrows[0], "hash").await.is(200);

    for (trap, release) in hung {
        assert!(!release.is_finished());
        drop(trap);
        release.await.unwrap().unwrap().is(200);
    }
}

#[tokio::test]
async fn on_a_standalone_server_a_rejected_delivery_does_not_leave_the_others_unfinished() {
    let world = World::standalone().await;
    let (app, mut escrows) = (world.app().await, world.escrows(60).await);
    escrows.insert(
        30,
        world.escrow_with(doc! {}, doc! { "frozen": true }).await,
    );
    let rule = doc! { "$nor": [{ "frozen": true, "status": "completed" }] };
    world
        .db
        .run_command(doc! { "collMod": "deliveries", "validator": rule })
        .await
        .unwrap();

    let replies = join_all(
        escrows
            .iter()
            .map(|escrow| app.begin_release(escrow, &new_hash())),
    )
    .await;

    // Before the sweep can have helped.
    let owing = world
        .all("escrows", doc! { "owedWrites": { "$exists": true } })
        .await;
    let rejected = escrows.remove(30);
    assert_eq!(
        owing
            .iter()
            .map(|it| it.get_object_id("_id").unwrap())
            .collect::<Vec<_>>(),
        [rejected.id]
    );
    assert!(
        replies
            .into_iter()
            .all(|reply| reply.unwrap().unwrap().status == 200)
    );
    assert_eq!(
        world.outcome(&rejected).await,
        ("released".into(), "in_progress".into(), 1, 1)
    );
    for escrow in &escrows {
        world.assert_released_once(escrow).await;
    }
}

#[tokio::test]
async fn while_mongodb_refuses_everything_a_batch_stays_whole_and_waits() {
    let mongo = Mongo::replica_set(&mongo::mongod()).await;
    let world = World::on(&mongo).await;
    let (app, escrows) = (
        world.app_with(&[("REQUEST_TIMEOUT_MS", "4000")]).await,
        world.escrows(128).await,
    );
    // LockTimeout, which a transaction may try again. The delay lets the requests gather into batches.
    let refusal = doc! { "errorCode": 24, "blockConnection": true, "blockTimeMS": 30, "namespace": format!("{}.escrows", world.db.name()) };
    mongo.members[0]
        .fail_commands(&["aggregate"], refusal)
        .await;

    let replies = futures_util::future::join_all(
        escrows
            .iter()
            .map(async |escrow| app.release(escrow, &new_hash()).await),
    )
    .await;

    let off = mongo.members[0]
        .admin()
        .await
        .run_command(doc! { "configureFailPoint": "failCommand", "mode": "off" })
        .await
        .unwrap();
    // No write earns a slot, so those who come last are turned away.
    let codes: Vec<&str> = replies.iter().map(Reply::code).collect();
    let is_expected = |code: &&str| ["database_unavailable", "overloaded"].contains(code);
    assert!(codes.iter().all(is_expected), "{codes:?}");
    let admitted = codes.iter().filter(|code| **code != "overloaded").count() as i32;
    assert!(admitted >= 16, "{codes:?}");
    // Halved down to lone commands, each would make about twenty.
    assert!(
        (1..admitted * 8).contains(&off.get_i32("count").unwrap()),
        "{off}"
    );
}

#[tokio::test]
async fn a_living_instances_stalled_transaction_is_aborted_and_its_release_is_still_made_once() {
    let world = World::new().await;
    let ((app, proxy), escrow) = (
        world
            .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "60000")])
            .await,
        world.escrow().await,
    );
    let stall = proxy.trap("commitTransaction", Effect::HoldRequest);
    let (release, aborted) = (
        app.begin_release(&escrow, "hash"),
        world.collection("escrows"),
    );
    stall.sprung().await;

    // This write waits for the transaction, whichever instance's reaper ends it.
    aborted
        .update_one(doc! { "_id": escrow.id }, doc! { "$set": { "note": "x" } })
        .await
        .unwrap();
    drop(stall);

    release.await.unwrap().unwrap().is(200);
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn retries_for_held_escrows_stay_out_of_other_transactions_and_are_few() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    let (app, held) = (
        world.app_with(&[("REQUEST_TIMEOUT_MS", "8000")]).await,
        world.escrows(40).await,
    );
    let mut holder = world.db.client().start_session().await.unwrap();
    holder.start_transaction().await.unwrap();
    let touch = doc! { "$set": { "note": 1 } };
    world
        .collection("deliveries")
        .update_many(doc! {}, touch)
        .session(&mut holder)
        .await
        .unwrap();
    let retry_all = || {
        join_all(
            held.iter()
                .map(|escrow| app.begin_release(escrow, &escrow.to_string())),
        )
    };
    // A few at a time, so that each is admitted and found to be held.
    for some in held.chunks(20) {
        join_all(
            some.iter()
                .map(|escrow| app.begin_release(escrow, &escrow.to_string())),
        )
        .await;
    }
    let others = world.escrows(100).await;
    let (began, before) = (Instant::now(), mongo.aborted_transactions().await);

    let (retries, releases) = tokio::join!(
        retry_all(),
        join_all(others.iter().map(|it| app.begin_release(it, &new_hash())))
    );

    assert!(
        retries
            .into_iter()
            .all(|reply| reply.unwrap().unwrap().code() == "database_unavailable")
    );
    releases
        .into_iter()
        .for_each(|reply| _ = reply.unwrap().unwrap().is(200));
    // Twenty a second, which a slow machine only lowers. Unpaced, each escrow alone would make about that many.
    let aborted = mongo.aborted_transactions().await - before;
    assert!(
        aborted as f64 <= 20.0 * began.elapsed().as_secs_f64() + 10.0,
        "{aborted}"
    );
    holder.commit_transaction().await.unwrap();
    assert!(
        retry_all()
            .await
            .into_iter()
            .all(|reply| reply.unwrap().unwrap().status == 200)
    );
}

#[tokio::test]
async fn a_refused_bulk_write_falls_back_to_plain_commands() {
    let mongo = Mongo::replica_set(&mongod()).await;
    let world = World::on(&mongo).await;
    for code in [8000, 13, 2] {
        mongo.members[0]
            .fail_commands(&["bulkWrite"], doc! { "errorCode": code })
            .await;
        let escrow = world.escrow().await;

        world
            .app()
            .await
            .release(&escrow, &new_hash())
            .await
            .is(200);

        world.assert_released_once(&escrow).await;
    }
}
