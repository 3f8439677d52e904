//! Shedding load, and readers who take more than their share.

use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{statements::*, *};

const LIMIT: &str = "escrow_in_flight_limit";
const FEWEST_SLOTS: f64 = 16.0;
const PATIENT: (&str, &str) = ("REQUEST_TIMEOUT_MS", "60000");

/// Keeps `count` releases in flight, without a write, behind locks that someone else holds.
async fn waiting_for_locks(world: &World, app: &App, count: usize) {
    let before = app.metric("escrow_requests_in_flight").await;
    for escrow in world.escrows(count).await {
        world
            .redis
            .run::<()>(&["SET", &escrow.lock_key(), "other"])
            .await;
        app.begin_release(&escrow, &new_hash());
    }
    let are_in_flight =
        async || app.metric("escrow_requests_in_flight").await == before + count as f64;
    eventually("they are in flight", are_in_flight).await;
}

#[tokio::test]
async fn quick_writes_open_slots_and_a_calm_closes_them() {
    let world = World::new().await;
    let app = world.app().await;
    assert_eq!(app.metric(LIMIT).await, FEWEST_SLOTS);

    eventually("more slots are open", async || {
        let escrows = world.escrows(16).await;
        let releases = escrows.iter().map(async |escrow| {
            app.release(escrow, &new_hash()).await.is(200);
        });
        join_all(releases).await;
        app.metric(LIMIT).await > FEWEST_SLOTS
    })
    .await;

    let have_closed = async || app.metric(LIMIT).await == FEWEST_SLOTS;
    eventually("they have closed", have_closed).await;
}

#[tokio::test]
async fn requests_that_wait_for_locks_leave_room_for_others() {
    let world = World::new().await;
    let settings = [
        PATIENT,
        ("REDIS_LOCK_RETRY_COUNT", "100"),
        ("REDIS_LOCK_RETRY_DELAY_MS", "1000"),
    ];
    let app = world.app_with(&settings).await;
    waiting_for_locks(&world, &app, 64).await;

    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn one_readers_statements_leave_room_for_admins_and_other_readers() {
    let world = World::new().await;
    let (app, proxy) = world
        .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "16000")])
        .await;
    paid(&world, 100, "ann", doc! {}).await;
    // As many as one reader may have running. Each is held while it looks for a driver's escrows.
    let reads = [(); 4].map(|()| proxy.trap("settledFor", Effect::HoldReply));
    let greedy = app.acting_as("greedy", "finance");
    let statements = join_all((0..4).map(|_| greedy.get("/api/v1/admin/statement?driverId=ann")));

    let others = async {
        join_all(reads.iter().map(|read| read.sprung())).await;
        greedy
            .get("/api/v1/admin/statement")
            .await
            .fails(503, "overloaded");
        app.get("/api/v1/admin/locks").await.is(200);
        app.get("/api/v1/admin/audit").await.is(200);
        assert_eq!(
            figures(&app.acting_as("other", "finance"), "").await,
            "funded 100, released 100"
        );
        drop(reads);
    };
    assert!(
        tokio::join!(statements, others)
            .0
            .iter()
            .all(|reply| reply.status == 200)
    );
}

#[tokio::test]
async fn reads_that_stall_leave_connections_for_a_release_to_be_written() {
    let mut world = World::new().await;
    world.uri += "&maxPoolSize=8";
    let ((app, proxy), escrow) = (
        world.app_behind_proxy(&[PATIENT]).await,
        world.escrow().await,
    );
    let write = proxy.trap("releasedAt", Effect::HoldRequest);
    let release = app.begin_release(&escrow, &new_hash());
    write.sprung().await;
    // Enough to take the whole pool, and with it the connection that the commit needs.
    let reads = [(); 8].map(|()| proxy.trap("escrow_periods", Effect::HoldReply));
    let statements = join_all((0..16).map(|_| app.get("/api/v1/admin/statement")));

    let commit = async {
        join_all(reads[..6].iter().map(|it| it.sprung())).await;
        drop(write);
        release.await.unwrap().unwrap().is(200);
        assert_eq!(reads.iter().filter(|it| it.has_sprung()).count(), 6);
        drop(reads);
    };
    assert!(
        tokio::join!(statements, commit)
            .0
            .iter()
            .all(|reply| reply.status == 200)
    );
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn hanging_up_on_ones_own_statement_does_not_give_its_turn_back() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    paid(&world, 100, "ann", doc! {}).await;
    let (ann, scan) = (
        app.acting_as("ann", "driver"),
        proxy.trap("settledFor", Effect::HoldReply),
    );
    tokio::select! {
        reply = ann.get("/api/v1/statement") => panic!("the scan was not held: {}", reply.text),
        () = scan.sprung() => {}
    }
    app.notices_a_hang_up().await;

    ann.get("/api/v1/statement").await.fails(503, "overloaded");
    app.acting_as("bob", "driver")
        .get("/api/v1/statement")
        .await
        .is(200);
    drop(scan);
    assert_eq!(
        line(&ann.get("/api/v1/statement").await.is(200).body["data"]),
        "funded 100, released 100"
    );
}

#[tokio::test]
async fn files_that_one_reader_reads_slowly_shut_out_only_that_reader() {
    let world = World::new().await;
    let app = world.app_with(&[("REQUEST_TIMEOUT_MS", "16000")]).await;
    // Larger than the sockets' buffers, so that each file stays open.
    let text = "📦".repeat(500);
    let wide = |n| doc! { "amount": 1, "lockStatus": "pending", "contractId": &text, "asset": &text, "assetIssuer": &text, "fundedBy": &text, "payeeAddress": &text, "createdAt": bson::DateTime::from_millis(n) };
    world
        .collection("escrows")
        .insert_many((0..2400).map(wide))
        .await
        .unwrap();
    let (slow, other) = (
        app.acting_as("slow", "finance"),
        app.acting_as("other", "finance"),
    );
    let mut readers = Vec::new();
    for _ in 0..4 {
        let mut file = slow
            .request(reqwest::Method::GET, "/api/v1/admin/escrows.csv")
            .send()
            .await
            .unwrap();
        assert_eq!(file.status(), 200);
        // At 500 KB/s, since the service cuts off a reader who stops.
        readers.push(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(chunk) = file.chunk().await.unwrap() {
                pause(chunk.len() as u64 / 500).await;
            }
        })));
    }

    slow.get("/api/v1/admin/movements.csv")
        .await
        .fails(503, "overloaded");
    other.get("/api/v1/admin/statement").await.is(200);
    other.get("/api/v1/admin/movements.csv").await.is(200);
    assert!(readers.iter().all(|it| !it.is_finished()));
}

#[tokio::test]
async fn beyond_the_bound_requests_are_shed_while_health_and_operators_are_served() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[("MAX_IN_FLIGHT", "1")]).await;
    let (first, second) = (world.escrow().await, world.escrow().await);
    let write = proxy.trap("releasedAt", Effect::HoldRequest);
    let in_flight = app.begin_release(&first, "first");
    write.sprung().await;
    // Hanging up does not give the permit back: the work is still going on.
    in_flight.abort();
    app.notices_a_hang_up().await;

    assert_eq!(
        app.release(&second, "second")
            .await
            .fails(503, "overloaded")
            .header("retry-after"),
        Some("1")
    );
    world.assert_untouched(&second).await;
    app.get("/health").await.is(200);
    assert_eq!(
        app.get("/api/v1/admin/locks").await.body["data"]["locks"][0]["escrowId"],
        first.to_string()
    );

    drop(write);
    app.release_patiently(&second, "second").await.is(200);
}
