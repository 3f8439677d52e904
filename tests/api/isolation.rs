//! One failure, or one caller, does not take the rest with it.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{mongo::mongod, *};

async fn send(app: &App, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
    socket.write_all(bytes.as_bytes()).await.unwrap();
    socket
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
    retry_all().await;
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
async fn silent_pooled_connections_are_all_replaced_at_once() {
    for world in World::both().await {
        let uri_options = "&minPoolSize=40&maxConnecting=40";
        let proxy = Proxy::to(world.mongo_port).await;
        let settings = [
            ("MONGODB_URI", &*(world.uri_through(&proxy) + uri_options)),
            ("REQUEST_TIMEOUT_MS", "4000"),
        ];
        let (app, escrows) = (world.app_with(&settings).await, world.escrows(40).await);
        // Forty reads at once, so that forty connections have been used.
        let reads = escrows
            .iter()
            .map(|escrow| proxy.trap(&escrow.contract, Effect::HoldReply))
            .collect::<Vec<_>>();
        let hold = async {
            join_all(reads.iter().map(|read| read.sprung())).await;
            drop(reads);
        };
        tokio::join!(
            join_all(escrows.iter().map(|escrow| app.read(&escrow.contract))),
            hold
        );

        proxy.silence();

        // A connection opened just now may serve some of them before a silent one is met.
        let mut failures = 0;
        for escrow in &escrows {
            failures += usize::from(app.release(escrow, &new_hash()).await.status != 200);
        }
        assert!(failures <= 2, "{failures}");
        app.health_becomes("mongodb", "connected").await;
        eventually("no call is left waiting", async || {
            app.metric(r#"escrow_mongodb_connections{state="in_use"}"#)
                .await
                == 0.0
        })
        .await;
    }
}

#[tokio::test]
async fn requests_that_send_no_body_hold_no_permit() {
    let world = World::new().await;
    let app = world
        .app_with(&[("MAX_IN_FLIGHT", "4"), ("REQUEST_TIMEOUT_MS", "60000")])
        .await;
    let head = format!(
        "POST /api/v1/escrow/release HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\
         Content-Length: 99\r\nExpect: 100-continue\r\n\r\n",
        token("noisy", "user")
    );
    let mut stalled = Vec::new();
    for _ in 0..600 {
        let mut socket = send(&app, &head).await;
        // The service asks for the body once its handler waits for it.
        let mut reply = [0; 12];
        socket.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"HTTP/1.1 100");
        stalled.push(socket);
    }

    app.release(world.escrow().await, "hash").await.is(200);

    assert_eq!(app.metric("escrow_hang_ups_total").await, 0.0);
}

#[tokio::test]
async fn beyond_a_bound_the_oldest_connection_without_a_token_is_closed() {
    let world = World::new().await;
    let app = world.app().await;
    let request =
        |headers: &str| format!("GET /api/v1/admin/locks HTTP/1.1\r\nHost: x\r\n{headers}\r\n");
    let with_token = request(&format!(
        "Authorization: Bearer {}\r\n",
        token("a", "admin")
    ));
    let is_answered =
        async |socket: &mut TcpStream| socket.read(&mut [0; 4096]).await.is_ok_and(|size| size > 0);
    let (mut trusted, mut anonymous) = (
        send(&app, &with_token).await,
        send(&app, &request("")).await,
    );
    assert!(is_answered(&mut trusted).await && is_answered(&mut anonymous).await);

    let mut crowd = Vec::new();
    for _ in 0..600 {
        crowd.push(send(&app, "GET / HTTP/1.1\r\nX-Unfinished: ").await);
    }

    // The two are equally old, so the idle time-out would have closed both.
    assert!(!is_answered(&mut anonymous).await);
    trusted.write_all(with_token.as_bytes()).await.unwrap();
    assert!(is_answered(&mut trusted).await);
    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn connections_that_have_not_spoken_yet_do_not_push_each_other_out() {
    let world = World::new().await;
    let (app, mut pool) = (world.app().await, Vec::new());
    for _ in 0..600 {
        pool.push(send(&app, "").await);
    }
    // Connections are accepted in order, so by now all of those are.
    app.get("/health/live").await.is(200);

    pool[0]
        .write_all(b"GET /health/live HTTP/1.1\r\nHost: x\r\n\r\n")
        .await
        .unwrap();

    let mut reply = [0; 12];
    pool[0].read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 200");
}

#[tokio::test]
async fn a_stalled_read_of_users_fails_no_request() {
    let world = World::new().await;
    let ((app, proxy), escrows) = (world.app_behind_proxy(&[]).await, world.escrows(10).await);
    let stall = proxy.trap("isActive", Effect::HoldReply);

    let replies = join_all(
        escrows
            .iter()
            .map(|escrow| app.begin_release(escrow, &new_hash())),
    )
    .await;

    assert!(
        stall.has_sprung()
            && replies
                .into_iter()
                .all(|reply| reply.unwrap().unwrap().status == 200)
    );
}

#[tokio::test]
async fn rate_limited_requests_are_summarised_even_at_shutdown() {
    let world = World::new().await;
    let mut app = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "1")]).await;
    let (noisy, mut limited) = (app.acting_as("noisy", "user"), 0);
    for _ in 0..300 {
        limited += i64::from(noisy.release(ObjectId::new(), "hash").await.status == 429);
    }

    app.process.signal(Signal::SIGTERM);
    app.process.exit().await;

    let summaries = world
        .all("escrow_audit", doc! { "code": "rate_limited" })
        .await;
    assert!(summaries.len() < 15 && limited > 290);
    assert_eq!(
        summaries
            .iter()
            .map(|entry| entry.get_i64("count").unwrap())
            .sum::<i64>(),
        limited
    );
}
