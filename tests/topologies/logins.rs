use crate::support::*;

/// The rights that `docs/deployment.md` asks for.
pub fn documented_acl() -> &'static str {
    include_str!("../../docs/deployment.md")
        .lines()
        .find(|line| line.starts_with("user escrow "))
        .unwrap()
}

/// As what it is, and not as a time-out.
pub async fn assert_rejected_at_start(world: &World, settings: app::Settings<'_>) {
    let production = [
        ("APP_ENV", "production"),
        ("JWT_SECRET", SECRET),
        ("MONGODB_URI", &world.uri),
        ("PORT", "0"),
    ];
    let (code, output) = app::run(&[], &[&production, settings].concat()).await;
    assert!(
        code == 1 && output.contains("the password, ACL user or certificate was not accepted"),
        "{output}"
    );
}

#[tokio::test]
async fn a_password_or_an_acl_user_works_and_a_wrong_one_is_reported_as_that() {
    let world = World::new().await;
    let config = format!(
        "requirepass p@ss/word\n{}\nuser reader on >reads ~* +@read +@connection",
        documented_acl()
    );
    let redis = RedisServer::with(free_port(), &config, &[]).await;
    let url = |login: &str| format!("redis://{login}127.0.0.1:{}/2", redis.port);

    for login in [":p%40ss%2Fword@", "escrow:PASSWORD@"] {
        let app = world
            .app_with(&[
                ("REDIS_URL", &url(login)),
                ("REDIS_CACHE_TTL_SECONDS", "500"),
            ])
            .await;
        let escrow = world.escrow().await;
        app.release(&escrow, &new_hash()).await.is(200);
        assert_eq!(app.read(&escrow).await.text, app.read(&escrow).await.text);
        assert_eq!(
            app.metric(r#"escrow_cache_reads_total{result="hit"}"#)
                .await,
            1.0
        );
        assert_eq!(
            app.get("/api/v1/admin/locks").await.is(200).body["data"]["locks"],
            json!([])
        );
    }
    for login in ["", ":wrong@", "escrow:wrong@", "reader:reads@"] {
        assert_rejected_at_start(&world, &[("REDIS_URL", &url(login))]).await;
    }
}

#[tokio::test]
async fn a_login_that_stops_working_shows_as_end_until_it_works_again() {
    let world = World::new().await;
    world
        .redis
        .run::<()>(&["ACL", "SETUSER", "escrow", "on", ">password", "~*", "+@all"])
        .await;
    let app = world
        .app_with(&[(
            "REDIS_URL",
            &world.redis.url().replace("//", "//escrow:password@"),
        )])
        .await;

    world
        .redis
        .run::<()>(&["ACL", "SETUSER", "escrow", "off"])
        .await;
    world
        .redis
        .run::<()>(&["CLIENT", "KILL", "USER", "escrow"])
        .await;
    app.health_becomes("redis", "end")
        .await
        .fails(503, "lock_unavailable");
    app.logged("was not accepted").await;

    world
        .redis
        .run::<()>(&["ACL", "SETUSER", "escrow", "on"])
        .await;
    app.health_becomes("redis", "ready").await.is(200);
}

#[tokio::test]
async fn a_user_who_lacks_any_right_that_a_lock_needs_is_not_healthy() {
    let world = World::new().await;
    let url = world.redis.url().replace("//", "//escrow:password@");
    let grant = async |keys: &str, less: &str| {
        world
            .redis
            .run::<()>(&[
                "ACL",
                "SETUSER",
                "escrow",
                "resetkeys",
                keys,
                "on",
                ">password",
                "+@all",
                less,
            ])
            .await;
    };
    grant("~escrow:release:*", "-flushall").await;
    let app = world.app_with(&[("REDIS_URL", &url)]).await;

    for (keys, less) in [
        ("~*", "-@scripting"),
        ("~*", "-del"),
        ("~*", "-pexpire"),
        ("~escrow:probe*", "-flushall"),
    ] {
        grant(keys, less).await;

        app.health_becomes("redis", "end")
            .await
            .fails(503, "lock_unavailable");
        let (_, report) = world.run_with(&["check"], &[("REDIS_URL", &url)]).await;
        assert!(report.contains("FAIL  Redis"), "{report}");

        grant("~escrow:release:*", "-flushall").await;
        app.health_becomes("redis", "ready").await.is(200);
    }
}

#[tokio::test]
async fn the_options_in_a_url_lead_to_the_lock_that_ioredis_takes() {
    let world = World::new().await;
    world
        .redis
        .run::<()>(&["ACL", "SETUSER", "escrow", "on", ">p%ss", "~*", "+@all"])
        .await;
    world
        .redis
        .run::<()>(&["ACL", "SETUSER", "default", "off"])
        .await;
    let port = world.redis.port;
    let login = "username=escrow&password=p%25ss";
    let urls = [
        format!("redis://127.0.0.1:{port}?db=3&family=4&{login}"),
        format!("redis://127.0.0.1:{port}/5?db=3&{login}"),
        format!("redis://127.0.0.1?port={port}&db=1&db=2&DB=9&{login}"),
        format!("redis://escrow:p%25ss@127.0.0.1:{port}?password=wrong&connectionName=shop"),
    ];
    for url in urls {
        let escrow = world.escrow().await;
        let mut backend = Process::start(|_| {
            let script = "const redis = new (require('ioredis'))(process.argv[1]); \
                          redis.set(process.argv[2], 'backend').then(() => redis.quit())";
            let mut node = std::process::Command::new(process::tool("nodejs", "node"));
            node.env(
                "NODE_PATH",
                format!("{}/load-tests/baseline/node_modules", process::ROOT),
            );
            node.args(["-e", script, &url, &escrow.lock_key()]);
            node
        });
        assert!(backend.exit().await.success(), "{}", backend.output());
        let app = world
            .app_with(&[("REDIS_URL", &url), ("REDIS_LOCK_RETRY_COUNT", "0")])
            .await;

        app.release(&escrow, &new_hash())
            .await
            .fails(500, "lock_unavailable");
        app.release(world.escrow().await, &new_hash()).await.is(200);
    }
}
