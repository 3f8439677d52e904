use std::fs;

use crate::support::*;

fn with_dotenv(contents: impl AsRef<[u8]>, arguments: &[&str], settings: app::Settings) -> Process {
    Process::start(|folder| {
        fs::write(folder.join(".env"), contents).unwrap();
        let mut command = app::command(settings);
        command.args(arguments);
        command
    })
}

#[tokio::test]
async fn a_bad_value_stops_start_up_and_names_its_variable() {
    let cases = [
        ("PORT", "70000"),
        ("HOST", "127.0.0.1:3000"),
        ("REDIS_URL", "localhost:6379"),
        ("REDIS_URL", "redis://127.0.0.1:1,redis://127.0.0.1:1"),
        ("REDIS_MODE", "many"),
        ("REDIS_CA_FILE", "missing.pem"),
        ("REDIS_LOCK_TTL_MS", "10s"),
        ("REDIS_LOCK_RETRY_COUNT", "-1"),
        ("REQUEST_TIMEOUT_MS", "0"),
        ("CORS_ORIGIN", "example.com"),
        ("RATE_LIMIT_PER_MINUTE", "1,000"),
        ("REQUIRE_PROOF_OF_DELIVERY", "maybe"),
        ("LOG_LEVEL", "loud"),
        ("LOG_FORMAT", "xml"),
    ];
    for (name, value) in cases {
        let (code, output) = app::run(&["check"], &[(name, value)]).await;
        assert!(code == 1 && output.starts_with(&format!("error: {name} ")), "{name}={value}: {output}");
    }
    assert!(
        app::run(&["check"], &[("REDIS_MODE", "Sentinel")])
            .await
            .1
            .contains("REDIS_SENTINEL_MASTER is required")
    );
}

#[tokio::test]
async fn an_unsafe_secret_stops_start_up() {
    let compose = include_str!("../../docker-compose.yml");
    let placeholder = compose.split("${JWT_SECRET:-").nth(1).unwrap().split('}').next().unwrap();
    let cases: [(app::Settings, &str); 5] = [
        (&[("APP_ENV", "production")], "is required in production"),
        (&[("NODE_ENV", "staging"), ("JWT_SECRET", " ")], "is required in production"),
        (&[("APP_ENV", "production"), ("JWT_SECRET", "short")], "must be at least 32 bytes"),
        (&[("APP_ENV", "production"), ("JWT_SECRET", placeholder)], "is a placeholder"),
        (
            &[("APP_ENV", "Test"), ("NODE_ENV", "production"), ("HOST", "0.0.0.0")],
            "is required unless HOST is a loopback",
        ),
    ];
    for (settings, problem) in cases {
        let (code, output) = app::run(&[], settings).await;
        assert!(code == 1 && output.starts_with(&format!("error: JWT_SECRET {problem}")), "{output}");
    }
}

#[tokio::test]
async fn a_missing_server_stops_start_up_with_what_to_do() {
    let (redis, nowhere) = (RedisServer::start().await, format!("127.0.0.1:{}", free_port()));
    let (no_redis, no_mongodb) = (format!("redis://{nowhere}"), format!("mongodb://{nowhere}/db"));
    let production = [("APP_ENV", "production"), ("JWT_SECRET", SECRET), ("MONGODB_URI", &no_mongodb)];
    let start = async |more: app::Settings<'_>| {
        let (code, output) = app::run(&[], &[&production, more].concat()).await;
        assert_eq!(code, 1);
        output
    };

    assert!(start(&[("REDIS_URL", &no_redis)]).await.contains("production needs it; check REDIS_URL"));
    let output = start(&[("REDIS_URL", &redis.url())]).await;
    assert!(
        output.contains(&format!("MongoDB cannot be reached at {nowhere}. Start it, or point MONGODB_URI")),
        "{output}"
    );
    let unnamed = format!("mongodb://{nowhere}");
    assert!(
        start(&[("REDIS_URL", &redis.url()), ("MONGODB_URI", &unnamed)])
            .await
            .contains("must name the database")
    );
}

#[tokio::test]
async fn a_dotenv_as_people_save_it_gives_the_same_secret() {
    let secret = "s3cr$t-$HOME";
    let utf16 =
        format!("\u{feff}JWT_SECRET={secret}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [
        format!("JWT_SECRET={secret}"),
        format!("\u{feff}# Don't share\r\n\r\nJWT_SECRET={secret}\r\n"),
        format!("# Old line ends\rJWT_SECRET={secret}\r"),
        format!(" \t\n  # Indented\nJWT_SECRET={secret}\t\n   "),
        format!("export JWT_SECRET=\"{secret}\"\n"),
        format!("  JWT_SECRET = '{secret}'  # the main backend's\n"),
        format!("PORT=1  # it's first\nJWT_SECRET={secret}  # it's second\n"),
        format!("JWT_SECRET=earlier\nJWT_SECRET={secret}\n"),
    ];
    for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
        let mut process = with_dotenv(&file, &["token", "--role", "Admin"], &[("JWT_SECRET", "")]);
        assert!(process.exit().await.success(), "{}", process.output());

        let key = jsonwebtoken::DecodingKey::from_secret(secret.as_bytes()).unwrap();
        let verified = jsonwebtoken::decode::<Value>(process.output().trim(), &key, &Default::default());
        assert!(verified.is_ok(), "{}", String::from_utf8_lossy(&file));
    }
}

#[tokio::test]
async fn a_dotenv_that_cannot_be_parsed_stops_start_up_without_quoting_it() {
    for line in ["JWT_SECRET=hunter2 and more", "JWT_SECRET=\"hunter2", "JWT_SECRET hunter2", "just words"] {
        let mut process =
            with_dotenv(format!("# A comment\nPORT=0\n{line}\nLOG_LEVEL=info\n"), &["check"], &[]);

        assert_eq!(process.exit().await.code(), Some(1));
        let output = process.output();
        assert!(output.starts_with("error: .env line 3 ") && !output.contains("hunter2"), "{output}");
    }
}

#[tokio::test]
async fn the_example_dotenv_works_as_copied_and_the_environment_overrules_it() {
    let (world, port) = (World::new().await, free_port());
    let settings =
        [("MONGODB_URI", world.uri.as_str()), ("REDIS_URL", &world.redis.url()), ("PORT", &port.to_string())];
    let mut process = with_dotenv(include_str!("../../.env.example"), &[], &settings);
    process.listens_on(port).await;

    Client::new(port).with_token(None).release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn the_node_backends_mongodb_uri_works_or_the_option_at_fault_is_pointed_out() {
    let world = World::new().await;
    let with =
        |options: &str| format!("{}{}{options}", world.uri, if world.uri.contains('?') { '&' } else { '?' });

    let usual = with("retryWrites=true&w=majority&socketTimeoutMS=45000");
    world.app_with(&[("MONGODB_URI", &usual)]).await.release(world.escrow().await, "hash").await.is(200);

    let settings = [("MONGODB_URI", &*with("poolSize=5")), ("REDIS_URL", &world.redis.url()), ("PORT", "0")];
    let (code, output) = app::run(&[], &settings).await;
    assert!(code == 1 && output.contains("MONGODB_URI has an option to correct or remove"), "{output}");
}
