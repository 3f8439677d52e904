//! Reading and rotating secrets, and who is served without a real one.

use std::fs;

use jsonwebtoken::Header;
use reqwest::Method;
use tempfile::TempDir;

use crate::support::{client::sign, *};

const SAMPLE_SECRET: &str = "local_dev_only_jwt_secret_change_me_32chars";
const LIST: &str = "/api/v1/escrows";

fn signed_with(secret: &str, exp: u64) -> String {
    sign(
        &Header::default(),
        &json!({ "userId": "someone", "role": "admin", "exp": exp }),
        secret,
    )
}

fn file(folder: &TempDir, name: &str, text: &str) -> String {
    fs::write(folder.path().join(name), text).unwrap();
    folder.path().join(name).display().to_string()
}

#[tokio::test]
async fn the_previous_secret_is_accepted_and_never_signs() {
    let (world, previous) = (World::new().await, "sixteen-letters!");
    let app = world.app_with(&[("JWT_SECRET_PREVIOUS", previous)]).await;
    let list = async |token: &str| {
        app.with_token(Some(token.trim()))
            .get("/api/v1/escrows")
            .await
    };

    list(&signed_with(SECRET, u32::MAX.into())).await.is(200);
    list(&signed_with(previous, u32::MAX.into())).await.is(200);
    list(&signed_with(previous, 1))
        .await
        .fails(401, "unauthenticated")
        .mentions("expired")
        .mentions("escrow-release token");
    list(&signed_with("another", u32::MAX.into()))
        .await
        .fails(401, "unauthenticated");
    assert!(
        app.logged("JWT_SECRET_PREVIOUS is shorter")
            .await
            .contains("WARN")
    );

    let both = [("JWT_SECRET", SECRET), ("JWT_SECRET_PREVIOUS", previous)];
    let (_, issued) = app::run(&["token", "--role", "admin"], &both).await;
    world
        .app()
        .await
        .with_token(Some(issued.trim()))
        .get("/api/v1/escrows")
        .await
        .is(200);
}

#[tokio::test]
async fn secrets_are_read_from_files_however_an_editor_saved_them() {
    let (world, folder) = (World::new().await, TempDir::new().unwrap());
    let app = App::start(&[
        ("APP_ENV", "production"),
        (
            "JWT_SECRET_FILE",
            &file(&folder, "jwt", &format!("\u{feff}{SECRET}\r\n")),
        ),
        ("JWT_SECRET_PREVIOUS_FILE", &file(&folder, "previous", "\n")),
        (
            "MONGODB_URI_FILE",
            &file(&folder, "mongodb", &format!("{}\n", world.uri)),
        ),
        (
            "REDIS_URL_FILE",
            &file(&folder, "redis", &world.redis.url()),
        ),
    ])
    .await;

    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn a_secret_or_a_ca_file_that_cannot_be_used_is_named() {
    let folder = TempDir::new().unwrap();
    let (empty, other) = (
        file(&folder, "empty", "\n"),
        file(&folder, "other", "hunter2"),
    );
    let cases: [(&[_], _); 6] = [
        (
            &[("JWT_SECRET_FILE", "nowhere")],
            "cannot be read from JWT_SECRET_FILE",
        ),
        (&[("JWT_SECRET_FILE", &empty)], "names an empty file"),
        (
            &[("JWT_SECRET_FILE", &other), ("JWT_SECRET", SECRET)],
            "are both set",
        ),
        (&[("JWT_SECRET_PREVIOUS", SECRET)], "needs JWT_SECRET"),
        (
            &[
                ("APP_ENV", "production"),
                ("JWT_SECRET", SECRET),
                ("JWT_SECRET_PREVIOUS", "change-me"),
            ],
            "placeholder",
        ),
        (
            &[(
                "MONGODB_URI",
                "mongodb://127.0.0.1:1/db?tls=true&tlsCAFile=nowhere.pem",
            )],
            "tlsCAFile",
        ),
    ];
    for (settings, cause) in cases {
        let (code, output) = app::run(
            &[],
            &[settings, &[("REDIS_URL", "redis://127.0.0.1:1")]].concat(),
        )
        .await;
        assert!(
            code == 1 && output.contains(cause) && !output.contains("hunter2"),
            "{output}"
        );
    }
}

#[tokio::test]
async fn without_a_real_secret_only_requests_made_on_this_machine_are_served() {
    let world = World::new().await;
    let claims = json!({ "userId": "operator", "role": "admin", "exp": u32::MAX });
    let from_elsewhere = [
        ("Forwarded", "for=192.0.2.7"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Host", "escrow.example"),
        ("X-Real-IP", "192.0.2.7"),
        ("Host", "escrow.example"),
        ("Host", "localhost.example:3000"),
        ("Host", "192.0.2.7:3000"),
    ];
    for (secret, previous, is_real) in [
        ("", "", false),
        (SAMPLE_SECRET, "", false),
        (SECRET, SAMPLE_SECRET, false),
        (SECRET, "", true),
    ] {
        let settings = [
            ("APP_ENV", "development"),
            ("JWT_SECRET", secret),
            ("JWT_SECRET_PREVIOUS", previous),
        ];
        let (app, escrow) = (world.app_with(&settings).await, world.escrow().await);
        let token = (!secret.is_empty()).then(|| sign(&Default::default(), &claims, secret));
        let caller = app.with_token(token.as_deref());
        let get = async |path, name, value| {
            Reply::to(
                caller
                    .request(Method::GET, path)
                    .header::<&str, &str>(name, value),
            )
            .await
            .unwrap()
        };

        for host in [
            "localhost:3000",
            "LOCALHOST",
            "app.localhost",
            "127.0.0.2",
            "[::1]:3000",
            "0.0.0.0:3000",
        ] {
            get(LIST, "Host", host).await.is(200);
        }
        for (name, value) in from_elsewhere {
            get("/health", name, value).await.is(200);
            if is_real {
                get(LIST, name, value).await.is(200);
                continue;
            }
            let body = json!({ "escrowId": escrow.to_string(), "transactionHash": new_hash() });
            let release = Reply::to(caller.change("release").header(name, value).json(&body))
                .await
                .unwrap();
            for reply in [
                release,
                get(LIST, name, value).await,
                get("/api/v1/admin/status", name, value).await,
            ] {
                reply
                    .fails(403, "forbidden")
                    .mentions(name)
                    .mentions("JWT_SECRET");
            }
        }
        world.assert_untouched(&escrow).await;
    }
}

#[tokio::test]
async fn a_host_beyond_loopback_is_production_whatever_node_env_says() {
    let world = World::new().await;
    let servers = [
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &world.redis.url()),
        ("PORT", "0"),
    ];
    for (secret, problem) in [
        (SAMPLE_SECRET, "is a placeholder"),
        ("short", "must be at least"),
        ("", "is required"),
    ] {
        for node_env in ["", "development"] {
            let exposed = [
                ("HOST", "0.0.0.0"),
                ("NODE_ENV", node_env),
                ("JWT_SECRET", secret),
            ];

            let (code, output) = app::run(&[], &[&servers[..], &exposed].concat()).await;

            assert!(
                code == 1 && output.starts_with(&format!("error: JWT_SECRET {problem}")),
                "{output}"
            );
            assert!(output.contains("unless APP_ENV says otherwise"), "{output}");
        }
    }
}
