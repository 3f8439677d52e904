//! Reading settings from the environment and `.env`, and refusing bad ones at start-up.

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
        ("CORS_ORIGIN", "https://*.shop.example"),
        ("CORS_ORIGIN", "https://shop.example?page=1"),
        ("CORS_ORIGIN", "https://name@shop.example"),
        ("REDIS_URL", "redis://127.0.0.1:1?keyPrefix=shop:"),
        ("REDIS_URL", "redis://127.0.0.1:1?tls=false"),
        ("REDIS_URL", "redis://127.0.0.1:1?path=/run/redis.sock"),
        ("REDIS_URL", "redis://127.0.0.1:1?db=three"),
        ("REDIS_URL", "redis://127.0.0.1:1?family=6"),
        ("RATE_LIMIT_PER_MINUTE", "1,000"),
        ("REQUIRE_PROOF_OF_DELIVERY", "maybe"),
        ("TRUST_CUSTOMER_REPORTS", "maybe"),
        ("STELLAR_CONTRACT_IDS", "CABC123"),
        ("STELLAR_CONTRACT_IDS", stellar::address("escrowContract")),
        ("STELLAR_ASSETS", "USDC"),
        ("WEBHOOK_URL", "example.com/hook"),
        ("EVENT_RETENTION_DAYS", "0"),
        ("LOG_LEVEL", "loud"),
        ("LOG_FORMAT", "xml"),
    ];
    for (name, value) in cases {
        let (code, output) = app::run(&["check"], &[(name, value)]).await;
        assert!(
            code == 1 && output.starts_with(&format!("error: {name} ")),
            "{name}={value}: {output}"
        );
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
    let compose = include_str!("../../../docker-compose.yml");
    let placeholder = compose
        .split("${JWT_SECRET:-")
        .nth(1)
        .unwrap()
        .split('}')
        .next()
        .unwrap();
    let cases: [(app::Settings, &str); 7] = [
        (
            &[
                ("APP_ENV", "production"),
                ("JWT_SECRET", "your-super-secret-jwt-key-change-this"),
            ],
            "is a placeholder",
        ),
        (
            &[
                ("APP_ENV", "production"),
                ("JWT_SECRET", "local_dev_only_jwt_secret_change_me_32chars"),
            ],
            "is a placeholder",
        ),
        (&[("APP_ENV", "production")], "is required in production"),
        (
            &[("NODE_ENV", "staging"), ("JWT_SECRET", " ")],
            "is required in production",
        ),
        (
            &[("APP_ENV", "production"), ("JWT_SECRET", "short")],
            "must be at least 32 bytes",
        ),
        (
            &[("APP_ENV", "production"), ("JWT_SECRET", placeholder)],
            "is a placeholder",
        ),
        (
            &[
                ("APP_ENV", "Test"),
                ("NODE_ENV", "production"),
                ("HOST", "0.0.0.0"),
            ],
            "is required unless HOST is a loopback",
        ),
    ];
    for (settings, problem) in cases {
        let (code, output) = app::run(&[], settings).await;
        assert!(
            code == 1 && output.starts_with(&format!("error: JWT_SECRET {problem}")),
            "{output}"
        );
    }
}

#[tokio::test]
async fn a_missing_server_stops_start_up_with_what_to_do() {
    let (redis, nowhere) = (
        RedisServer::start().await,
        format!("127.0.0.1:{}", free_port()),
    );
    let (no_redis, no_mongodb) = (
        format!("redis://{nowhere}"),
        format!("mongodb://{nowhere}/db"),
    );
    let production = [
        ("APP_ENV", "production"),
        ("JWT_SECRET", SECRET),
        ("MONGODB_URI", &no_mongodb),
    ];
    let start = async |more: app::Settings<'_>| {
        let (code, output) = app::run(&[], &[&production, more].concat()).await;
        assert_eq!(code, 1);
        output
    };

    assert!(
        start(&[("REDIS_URL", &no_redis)])
            .await
            .contains("production needs it; check REDIS_URL")
    );
    let output = start(&[("REDIS_URL", &redis.url())]).await;
    assert!(
        output.contains(&format!(
            "MongoDB cannot be reached at {nowhere}. Start it, or point MONGODB_URI"
        )),
        "{output}"
    );
    let unnamed = format!("mongodb://{nowhere}");
    let output = start(&[("REDIS_URL", &redis.url()), ("MONGODB_URI", &unnamed)]).await;
    for hint in [
        "must name the database",
        "the one called test",
        "authSource=admin",
    ] {
        assert!(output.contains(hint), "{output}");
    }
}

#[tokio::test]
async fn a_dotenv_as_people_save_it_gives_the_same_secret() {
    let secret = "s3cr$t-$HOME";
    let utf16 = format!("\u{feff}JWT_SECRET={secret}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files = [
        format!("JWT_SECRET={secret}"),
        format!("\u{feff}# Don't share\r\n\r\nJWT_SECRET={secret}\r\n"),
        format!("# Old line ends\rJWT_SECRET={secret}\r"),
        format!(" \t\n  # Indented\nJWT_SECRET={secret}\t\n   "),
        format!("export JWT_SECRET=\"{secret}\"\n"),
        format!("  JWT_SECRET = '{secret}'  # the main backend's\n"),
        format!("PORT=1  # it's first\nJWT_SECRET={secret}  # it's second\n"),
        format!(
            "NIGHTLY=*/5 * * * *\nGREETING=it's \"fine\nmy-app.name: x\nJWT_SECRET=\"{secret}\"\n"
        ),
        format!("JWT_SECRET={secret}\nKEY=\"-----BEGIN\nJWT_SECRET=inside\n-----END\" # a key\n"),
        format!("JWT_SECRET={secret}\nA='one\nJWT_SECRET=inside'\nB=`one\nJWT_SECRET=inside\n`\n"),
        format!("UNQUOTED={{\n  \"a\": 1\n}}\nPATH_ON_WINDOWS=C:\\Users\nJWT_SECRET={secret}\n"),
        format!("JWT_SECRET=earlier\nJWT_SECRET={secret}\n"),
    ];
    for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
        let mut process = with_dotenv(&file, &["token", "--role", "Admin"], &[("JWT_SECRET", "")]);
        assert!(process.exit().await.success(), "{}", process.output());

        let key = jsonwebtoken::DecodingKey::from_secret(secret.as_bytes()).unwrap();
        let verified =
            jsonwebtoken::decode::<Value>(process.output().trim(), &key, &Default::default());
        assert!(verified.is_ok(), "{}", String::from_utf8_lossy(&file));
    }
}

#[tokio::test]
async fn a_blank_last_value_in_a_dotenv_takes_an_earlier_one_away() {
    let mut process = with_dotenv(
        "JWT_SECRET=earlier\nJWT_SECRET=\n",
        &["token", "--role", "admin"],
        &[],
    );

    assert!(!process.exit().await.success());
    assert!(
        process.output().contains("JWT_SECRET"),
        "{}",
        process.output()
    );
}

#[tokio::test]
async fn a_dotenv_that_cannot_be_parsed_stops_start_up_without_quoting_it() {
    for line in [
        "JWT_SECRET=hunter2 and more",
        "JWT_SECRET=\"hunter2",
        "JWT_SECRET hunter2",
        "just words",
    ] {
        let mut process = with_dotenv(
            format!("# A comment\nPORT=0\n{line}\nLOG_LEVEL=info\n"),
            &["check"],
            &[],
        );

        assert_eq!(process.exit().await.code(), Some(1));
        let output = process.output();
        assert!(
            output.starts_with("error: .env line 3 ") && !output.contains("hunter2"),
            "{output}"
        );
    }
}

#[tokio::test]
async fn the_example_dotenv_works_as_copied_and_the_environment_overrules_it() {
    let (world, port) = (World::new().await, free_port());
    let settings = [
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &world.redis.url()),
        ("PORT", &port.to_string()),
    ];
    let mut process = with_dotenv(include_str!("../../../.env.example"), &[], &settings);
    process.listens_on(port).await;

    Client::new(port)
        .with_token(None)
        .release(world.escrow().await, "hash")
        .await
        .is(200);
}

#[tokio::test]
async fn the_node_backends_mongodb_uri_works_or_the_option_at_fault_is_pointed_out() {
    let world = World::new().await;
    let with = |options: &str| {
        format!(
            "{}{}{options}",
            world.uri,
            if world.uri.contains('?') { '&' } else { '?' }
        )
    };

    for options in [
        "retryWrites=true&w=majority&socketTimeoutMS=45000&appName=Cluster0",
        "compressors=zlib&zlibCompressionLevel=6",
        "compressors=zstd,snappy&authMechanism=DEFAULT&",
        "compressors=none&family=4&wtimeout=2500&timeoutMS=100&readPreference=nearest&maxPoolSize=0",
    ] {
        let app = world.app_with(&[("MONGODB_URI", &with(options))]).await;
        app.release(world.escrow().await, &new_hash()).await.is(200);
    }
    for (options, culprit) in [
        ("poolSize=5", "poolSize"),
        ("retryWrites=true&proxyHost=proxy&appName=x", "proxyHost"),
        ("maxPoolSize=many", "maxPoolSize"),
        (
            "tlsCertificateKeyFilePassword=hunter2",
            "tlsCertificateKeyFilePassword",
        ),
    ] {
        let (code, output) = app::run(
            &[],
            &[
                ("MONGODB_URI", &with(options)),
                ("REDIS_URL", &world.redis.url()),
            ],
        )
        .await;
        assert!(
            code == 1 && output.contains("MONGODB_URI has an option to correct or remove"),
            "{output}"
        );
        assert!(
            output.contains(culprit) && !output.contains("hunter2"),
            "{output}"
        );
    }
}

async fn log_of_start(world: &World, dotenv: &str) -> String {
    let settings = [
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &world.redis.url()),
        ("PORT", "0"),
    ];
    let process = with_dotenv(dotenv, &[], &settings);
    eventually("it listens", async || {
        process.output().contains("Listening")
    })
    .await;
    process.output()
}

#[tokio::test]
async fn a_value_that_node_reads_differently_is_kept_with_a_warning() {
    let world = World::new().await;
    for (value, cause) in [
        ("hunter2#more", "at #"),
        ("`hunter2`", "backticks"),
        ("hunter2\\\\x", "backslashes"),
    ] {
        let log = log_of_start(&world, &format!("JWT_SECRET={value}\nOTHER={value}\n")).await;
        assert!(
            log.contains("JWT_SECRET in .env is not the value") && log.contains(cause),
            "{log}"
        );
        assert!(!log.contains("hunter2") && !log.contains("OTHER"), "{log}");
    }
    assert!(
        !log_of_start(&world, "JWT_SECRET='hunter2#more' # quoted\n")
            .await
            .contains("WARN")
    );

    let mut process = with_dotenv(
        "JWT_SECRET=hunter2#more",
        &["token", "--role", "admin"],
        &[],
    );
    process.exit().await;
    let key = jsonwebtoken::DecodingKey::from_secret(b"hunter2#more").unwrap();
    jsonwebtoken::decode::<Value>(process.output().trim(), &key, &Default::default()).unwrap();
}

#[tokio::test]
async fn production_says_whether_payments_are_proved_without_a_warning_and_takes_winstons_levels() {
    let (world, node) = (World::new().await, stellar::Node::start().await);
    let production = format!(
        "NODE_ENV=production\nJWT_SECRET={SECRET}\nSOROBAN_RPC_URL={}\n",
        node.url
    );

    for level in ["http", "Verbose", "silly"] {
        let log = log_of_start(&world, &format!("{production}LOG_LEVEL={level}")).await;
        assert!(
            log.contains("Payments are not proved on chain") && !log.contains("WARN"),
            "{log}"
        );
    }
    let proving = format!(
        "{production}ESCROW_CONTRACT_ID={}",
        stellar::address("escrowContract")
    );
    let log = log_of_start(&world, &proving).await;
    assert!(
        log.contains("Payments are proved on chain") && !log.contains("WARN"),
        "{log}"
    );
}
