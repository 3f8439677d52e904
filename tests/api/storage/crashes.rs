//! Killed processes, lost replies and unconfirmed commits leave the data whole.

use crate::support::{mongo::mongod, proxy::Trap, *};

/// Catches the `step`th command of a release: one that names its escrow, delivery or hash, or commits.
fn trap_step(proxy: &Proxy, mut step: usize, escrow: &Escrow, hash: &str) -> Trap {
    let ids = [escrow.id, escrow.delivery].map(|id| id.bytes().to_vec());
    let marks = [&ids[..], &[hash.into(), b"commitTransaction\0".into()]].concat();
    let is_the_step = move |request: &[u8]| {
        step -= usize::from(
            marks
                .iter()
                .any(|mark| request.windows(mark.len()).any(|bytes| bytes == mark)),
        );
        step == 0
    };
    proxy.trap_bytes(is_the_step, Effect::HoldReply)
}

async fn kill_at_every_step(world: World) {
    let (mut app, proxy) = world
        .app_behind_proxy(&[("REDIS_LOCK_TTL_MS", "500")])
        .await;
    let mut attempts = Vec::new();
    for step in 1.. {
        let (escrow, hash) = (world.escrow().await, new_hash());
        // The server has carried the step out, and the process dies before it hears so.
        let trap = trap_step(&proxy, step, &escrow, &hash);
        let mut release = app.begin_release(&escrow, &hash);
        let is_acknowledged = tokio::select! {
            () = trap.sprung() => false,
            reply = &mut release => reply.unwrap().unwrap().is(200).status == 200,
        };
        app.process.kill();
        drop(trap);
        app.restart().await;
        attempts.push((escrow, hash));
        if is_acknowledged {
            break;
        }
    }

    eventually("the sweep is done", async || {
        world
            .all("escrows", doc! { "owedWrites": { "$exists": true } })
            .await
            .is_empty()
    })
    .await;
    let mut states = Vec::new();
    for (escrow, hash) in &attempts {
        states.push(world.outcome(escrow).await.0);
        let was_released = states.last().unwrap() == "released";
        if was_released {
            world.assert_released_once(escrow).await
        } else {
            world.assert_untouched(escrow).await
        }
        let repeat = app.release_patiently(escrow, hash).await;
        assert_eq!(
            (repeat.status, repeat.is_replay()),
            (200, was_released),
            "{}",
            repeat.text
        );
        world.assert_released_once(escrow).await;
    }
    // Some deaths came before the commit and some after it; the last came after the reply.
    assert_eq!(states[..3], ["locked"; 3]);
    assert_eq!(states[states.len() - 2..], ["released"; 2]);
}

#[tokio::test]
async fn a_process_killed_at_any_step_leaves_a_replica_set_whole() {
    kill_at_every_step(World::new().await).await;
}

#[tokio::test]
async fn a_process_killed_at_any_step_leaves_a_standalone_server_whole_after_the_sweep() {
    kill_at_every_step(World::standalone().await).await;
}

#[tokio::test]
async fn a_client_that_hangs_up_does_not_stop_its_release_halfway() {
    for world in World::both().await {
        let ((app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
        let write = proxy.trap("releasedAt", Effect::HoldReply);
        let release = app.begin_release(&escrow, "hash");
        write.sprung().await;

        release.abort();
        app.notices_a_hang_up().await;
        drop(write);

        app.logged("Escrow released").await;
        world.assert_released_once(&escrow).await;
        assert_eq!(world.redis.lock_keys().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_repeated_and_its_body_is_not() {
    let world = World::new().await;
    let ((app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
    // The driver repeats a commit once by itself.
    let losses = [(); 3].map(|()| proxy.trap("commitTransaction", Effect::LoseReply));

    app.release(&escrow, "hash").await.is(200);

    assert!(losses.iter().all(Trap::has_sprung));
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn a_commit_that_is_never_confirmed_is_reported_as_unknown_and_a_repeat_settles_it() {
    let cases = [
        ("commitTransaction", Effect::HoldReply),
        ("releasedAt", Effect::LoseReply),
    ];
    for (world, (commit, effect)) in World::both().await.into_iter().zip(cases) {
        let ((app, proxy), escrow) = (
            world
                .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "4000")])
                .await,
            world.escrow().await,
        );
        let _silence = proxy.trap(commit, effect);

        let reply = app.release(&escrow, "hash").await;

        assert_eq!(
            reply.fails(500, "outcome_unknown").header("retry-after"),
            Some("1")
        );
        app.release_patiently(&escrow, "hash").await.replays();
        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn a_commit_that_is_not_on_disk_is_not_acknowledged() {
    let program = mongod();
    let (replica_set, standalone) =
        tokio::join!(Mongo::replica_set(&program), Mongo::standalone(&program));
    for (mongo, commit) in [
        (replica_set, "commitTransaction"),
        (standalone, "releasedAt"),
    ] {
        let world = World::on(&mongo).await;
        let ((app, proxy), escrow) = (
            world
                .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "3000")])
                .await,
            world.escrow().await,
        );
        let commit = proxy.trap(commit, Effect::HoldRequest);
        let release = app.begin_release(&escrow, "hash");
        commit.sprung().await;

        mongo.members[0].pause_journal().await;
        drop(commit);

        release
            .await
            .unwrap()
            .unwrap()
            .fails(500, "outcome_unknown");
        app.release(&escrow, "hash").await.is(500);
        mongo.members[0].resume_journal().await;
        app.release_patiently(&escrow, "hash").await.replays();
        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn sigterm_finishes_releases_in_flight_and_frees_their_locks() {
    let world = World::new().await;
    let ((mut app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
    let write = proxy.trap("releasedAt", Effect::HoldRequest);
    let release = app.begin_release(&escrow, "hash");
    write.sprung().await;

    app.process.signal(Signal::SIGTERM);
    app.health_becomes("redis", "disconnecting")
        .await
        .fails(503, "overloaded");
    app.release(ObjectId::new(), "other")
        .await
        .fails(503, "overloaded");
    drop(write);

    release.await.unwrap().unwrap().is(200);
    assert!(app.process.exit().await.success());
    world.assert_released_once(&escrow).await;
    assert_eq!(world.redis.lock_keys().await, [""; 0]);
}

#[tokio::test]
async fn a_reservation_whose_reply_is_lost_does_not_use_up_the_hash() {
    let world = World::standalone().await;
    let ((app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
    let _loss = proxy.trap("writers\0", Effect::LoseReply);

    app.release(&escrow, "hash")
        .await
        .fails(500, "database_unavailable");

    world.assert_untouched(&escrow).await;
    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn a_delivery_that_a_standalone_server_rejects_is_owed_and_the_audit_entry_is_not() {
    let world = World::standalone().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let validate = async |rule: Document| {
        world
            .db
            .run_command(doc! { "collMod": "deliveries", "validator": rule })
            .await
            .unwrap();
    };
    validate(doc! { "status": { "$ne": "completed" } }).await;

    app.release(&escrow, "hash").await.is(200);

    assert_eq!(
        world.outcome(&escrow).await,
        ("released".into(), "in_progress".into(), 1, 1)
    );
    validate(doc! {}).await;
    app.logged("Finished an interrupted change").await;
    world.assert_released_once(&escrow).await;
}
