//! What is logged, and what never is.

use crate::support::*;

#[tokio::test]
async fn each_event_is_logged_once_at_its_level() {
    let world = World::new().await;
    let app = world
        .app_with(&[("LOG_LEVEL", "DEBUG"), ("REDIS_LOCK_RETRY_COUNT", "0")])
        .await;
    let (escrow, held) = (world.escrow().await, world.escrow().await);
    world.redis.set(&held.lock_key(), "node").await;

    let released = app.release(&escrow, "hash").await;
    app.release(&escrow, "other").await;
    app.release(&held, "other").await;
    app.release(
        world.escrow_with(doc! { "amount": "ten" }, doc! {}).await,
        "other",
    )
    .await;

    app.logged("invalid_record").await;
    let lines: Vec<Value> = app
        .process
        .output()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let events = lines
        .iter()
        .skip_while(|line| line["message"] != "Lock taken");
    let events: Vec<String> = events
        .map(|line| format!("{} {}", line["level"], line["message"]).replace('"', ""))
        .collect();
    let (taken, freed) = ("DEBUG Lock taken", "DEBUG Lock freed");
    let expected = [
        vec![taken, freed, "INFO Escrow released"],
        vec![taken, freed, "WARN Escrow already released"],
        vec!["WARN Failed to acquire lock"],
        vec![taken, freed, "ERROR Failed"],
    ];
    assert_eq!(events, expected.concat());
    assert!(
        app.logged("Escrow released")
            .await
            .contains(released.header("x-request-id").unwrap())
    );
}

#[tokio::test]
async fn each_line_about_a_funding_names_its_delivery_amount_and_asset() {
    let (world, node, delivery) = (
        World::new().await,
        stellar::Node::start().await,
        ObjectId::new(),
    );
    let (app, paid) = (node.app(&world, &[]).await, stellar::recorded("fund-5"));
    let body = stellar::funding_of(&paid, 5, "100.0000001", delivery);
    let is_logged = async |request: reqwest::RequestBuilder, status| {
        let reply = Reply::to(request.json(&body)).await.unwrap();
        let line: Value = app
            .logged(reply.header("x-request-id").unwrap())
            .await
            .parse()
            .unwrap();
        assert_eq!(
            json!([
                reply.status,
                line["delivery_id"],
                line["amount"],
                line["asset"]
            ]),
            json!([status, delivery.to_hex(), "100.0000001", "USDC"]),
            "{line}"
        );
    };

    is_logged(app.change("fund"), 422).await;
    node.execute(&paid);
    let ask = async || {
        Reply::to(app.change("fund?dryRun=true").json(&body))
            .await
            .unwrap()
    };
    eventually("the node is asked again", async || {
        ask().await.status == 200
    })
    .await;
    is_logged(app.change("fund"), 201).await;
    is_logged(app.change("fund"), 200).await;
}

#[tokio::test]
async fn a_callers_text_cannot_forge_a_line() {
    let world = World::new().await;
    let app = world.app_with(&[("LOG_FORMAT", "text")]).await;

    app.acting_as("me\nERROR forged\u{1b}[2J", "admin")
        .release(world.escrow().await, "hash")
        .await
        .is(200);

    assert!(app.logged("forged").await.contains("Escrow released"));
    assert!(!app.process.output().contains('\u{1b}'));
}

#[tokio::test]
async fn no_secret_or_token_reaches_a_log_or_an_error() {
    let world = World::new().await;
    let mut redis = RedisServer::with(free_port(), "requirepass hunter2-redis", &[]).await;
    world
        .db
        .run_command(
            doc! { "createUser": "escrow", "pwd": "hunter2-mongo", "roles": ["readWrite"] },
        )
        .await
        .unwrap();
    let (mongodb_uri, redis_url) = (
        world.uri.replace("//", "//escrow:hunter2-mongo@"),
        redis.url().replace("//", "//:hunter2-redis@"),
    );
    let rpc_url = format!(
        "http://user:hunter2-rpc@127.0.0.1:{}/hunter2-key",
        free_port()
    );
    let settings = [
        ("MONGODB_URI", mongodb_uri.as_str()),
        ("REDIS_URL", &redis_url),
        ("STELLAR_RPC_URL", &rpc_url),
        ("STELLAR_CONTRACT_IDS", stellar::address("escrowContract")),
        ("LOG_LEVEL", "trace"),
    ];
    let mut service = world.app_with(&settings).await;
    let on_chain = doc! { "contractId": stellar::address("escrowContract"), "onChainId": 1 };
    let (good, escrow) = (
        token("someone", "admin"),
        world.escrow_with(on_chain, doc! {}).await,
    );
    let mut seen = String::new();

    redis.process.kill();
    service.health_becomes("redis", "reconnecting").await;
    for token in [&good, &format!("{good}x")] {
        let caller = service.with_token(Some(token));
        seen += &caller.release(&escrow, &new_hash()).await.text;
        for path in [
            "/health",
            "/metrics",
            "/api/v1/admin/locks",
            "/api/v1/admin/audit",
        ] {
            seen += &caller.get(path).await.text;
        }
    }
    service.process.signal(Signal::SIGTERM);
    service.process.exit().await;
    seen += &service.process.output();
    seen += &app::run(&["check"], &settings).await.1;
    let lenient = [
        ("REDIS_URL", redis_url.as_str()),
        ("MONGODB_URI", &mongodb_uri),
        ("SOROBAN_RPC_URL", &rpc_url),
        ("ESCROW_CONTRACT_ID", stellar::address("escrowContract")),
    ];
    let broken = [
        ("MONGODB_URI", mongodb_uri.replace("mongo@", "wrong@")),
        (
            "MONGODB_URI",
            "mongodb://escrow:hunter2/x@127.0.0.1/db".to_owned(),
        ),
        ("REDIS_URL", "redis://:hunter2/x@127.0.0.1".to_owned()),
        ("STELLAR_RPC_URL", "hunter2".to_owned()),
        ("SOROBAN_RPC_URL", "hunter2".to_owned()),
    ];
    for (name, value) in broken {
        let (code, output) = app::run(&[], &[&lenient[..], &[(name, &value)]].concat()).await;
        assert!(
            code == 1 && output.lines().last().unwrap().contains(name),
            "{output}"
        );
        seen += &output;
    }

    assert!(
        seen.contains("Stellar RPC is unavailable")
            && seen.contains("No valid token")
            && seen.contains("did not accept")
    );
    for secret in ["hunter2", SECRET, good.rsplit('.').next().unwrap()] {
        assert!(!seen.contains(secret), "{secret} is in:\n{seen}");
    }
}
