//! Readiness, shutdown and rolling restarts behind a proxy.

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// Blank, so the production default.
const REAL_DELAY: (&str, &str) = ("SHUTDOWN_DELAY_MS", "");

async fn nginx(instances: &[App; 2]) -> (Process, Client) {
    nginx::nginx(
        include_str!("../../../ops/nginx.conf"),
        [(3001, instances[0].port), (3002, instances[1].port)],
    )
    .await
}

#[tokio::test]
async fn a_rolling_restart_behind_nginx_fails_no_request() {
    let world = World::new().await;
    let mut instances = [
        world.app_with(&[REAL_DELAY]).await,
        world.app_with(&[REAL_DELAY]).await,
    ];
    let ((_nginx, front), done) = (nginx(&instances).await, CancellationToken::new());
    let caller = async || {
        let mut released = 0;
        while !done.is_cancelled() {
            let escrow = world.escrow().await;
            let reply = front.release(&escrow, &new_hash()).await;
            assert_eq!(reply.status, 200, "{}", reply.text);
            world.assert_released_once(&escrow).await;
            released += 1;
        }
        released
    };
    let rollout = async {
        for instance in &mut instances {
            instance.process.signal(Signal::SIGTERM);
            assert!(instance.process.exit().await.success());
            instance.restart().await;
        }
        done.cancel();
    };

    let (released, ()) = tokio::join!(join_all((0..8).map(|_| caller())), rollout);

    assert!(released.iter().all(|count| *count > 2));
    assert_eq!(front.get("/metrics").await.status, 404);
}

#[tokio::test]
async fn after_sigterm_it_is_not_ready_but_serves_until_the_delay_is_over_or_a_second_signal() {
    let world = World::new().await;
    let mut app = world.app_with(&[("SHUTDOWN_DELAY_MS", "600000")]).await;
    assert_eq!(
        app.with_token(None)
            .get("/health/ready")
            .await
            .is(200)
            .header("connection"),
        None
    );

    app.process.signal(Signal::SIGTERM);
    app.logged("Shutting down").await;

    app.get("/health/ready").await.fails(503, "overloaded");
    app.get("/health").await.fails(503, "overloaded");
    app.get("/health/live").await.is(200);
    assert_eq!(
        app.release(world.escrow().await, "hash")
            .await
            .is(200)
            .header("connection"),
        Some("close")
    );
    app.process.signal(Signal::SIGTERM);
    assert!(app.process.exit().await.success());
}

#[tokio::test]
async fn a_signal_is_handled_while_indexes_are_built_and_during_other_commands() {
    let world = World::new().await;
    let proxy = Proxy::to(world.mongo_port).await;
    for (command, step, code) in [("serve", "createIndexes", 0), ("check", "listIndexes", 143)] {
        let stall = proxy.trap(step, Effect::HoldRequest);
        let mut process = Process::start(|_| {
            let mut service = app::command(&[
                ("MONGODB_URI", &world.uri_through(&proxy)),
                ("REDIS_URL", &world.redis.url()),
            ]);
            service.arg(command);
            service
        });
        stall.sprung().await;

        process.signal(Signal::SIGTERM);

        // Without a handler there would be no exit code.
        assert_eq!(process.exit().await.code(), Some(code));
    }
}

#[tokio::test]
async fn readiness_depends_on_mongodb_and_not_on_redis() {
    let mut world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;

    world.redis.process.kill();
    app.health_becomes("redis", "reconnecting")
        .await
        .fails(503, "lock_unavailable");
    app.get("/health/ready").await.is(200);

    proxy.cut();
    eventually("it is not ready", async || {
        app.get("/health/ready").await.code() == "database_unavailable"
    })
    .await;
    proxy.restore();
    eventually("it is ready", async || {
        app.get("/health/ready").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn an_idle_connection_lasts_as_long_as_the_setting_and_unfinished_headers_do_not() {
    const REQUEST: &[u8] = b"GET /health/live HTTP/1.1\r\nHost: x\r\n\r\n";
    let world = World::new().await;
    let (patient, hasty) = (
        world.app().await,
        world.app_with(&[("KEEP_ALIVE_TIMEOUT_MS", "200")]).await,
    );
    let ask = async |socket: &mut TcpStream| {
        let mut reply = Vec::new();
        socket.write_all(REQUEST).await.unwrap();
        while !reply.ends_with(b"}") {
            reply.push(socket.read_u8().await.unwrap());
        }
    };
    let used = async |app: &App| {
        let mut socket = TcpStream::connect(("127.0.0.1", app.port)).await.unwrap();
        ask(&mut socket).await;
        socket
    };
    let (mut idle, mut unfinished, mut short_lived) = (
        used(&patient).await,
        used(&patient).await,
        used(&hasty).await,
    );
    let closes = async |socket: &mut TcpStream| {
        assert!(
            tokio::time::timeout(PATIENCE, socket.read_u8())
                .await
                .expect("it stayed open")
                .is_err()
        );
    };

    closes(&mut short_lived).await;
    unfinished.write_all(&REQUEST[..20]).await.unwrap();

    closes(&mut unfinished).await;
    ask(&mut idle).await;
}

#[tokio::test]
async fn behind_nginx_a_failed_retry_does_not_deny_the_first_instances_commit() {
    let world = World::new().await;
    let ((first, to_first), (second, to_second)) = (
        world.app_behind_proxy(&[]).await,
        world
            .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "1000")])
            .await,
    );
    let (mut instances, escrow) = ([first, second], world.escrow().await);
    let (_nginx, front) = nginx(&instances).await;
    let commit = to_first.trap("commitTransaction", Effect::HoldReply);
    let release = front.begin_release(&escrow, "hash");
    commit.sprung().await;
    to_second.cut();

    instances[0].process.kill();

    assert!(
        release
            .await
            .unwrap()
            .unwrap()
            .fails(500, "outcome_unknown")
            .header("retry-after")
            .is_some()
    );
    to_second.restore();
    front.release_patiently(&escrow, "hash").await.replays();
    front
        .release(&escrow, "another")
        .await
        .fails(409, "already_released");
}

#[test]
fn a_rollout_waits_longer_than_a_first_start_may_take() {
    let manifest = include_str!("../../../ops/kubernetes.yml");
    let first = |name: &str| {
        manifest
            .lines()
            .find_map(|line| line.trim().strip_prefix(name)?.parse::<u32>().ok())
            .unwrap()
    };
    assert!(
        first("progressDeadlineSeconds: ") > first("periodSeconds: ") * first("failureThreshold: ")
    );
}
