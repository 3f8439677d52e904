//! Who is kept out: users who are gone, revoked machines, and strangers to a service without a real secret.

use reqwest::Method;

use crate::support::{client::sign, *};

const SAMPLE_SECRET: &str = "local_dev_only_jwt_secret_change_me_32chars";
const LIST: &str = "/api/v1/escrows";

async fn is_shut_out(caller: &Client) -> Reply {
    eventually("the token is refused", async || {
        caller.get(LIST).await.status != 200
    })
    .await;
    caller.get(LIST).await
}

async fn machine(app: &App, name: &str) -> Client {
    let (_, token) = app::run(
        &["token", "--role", "service", "--user", name],
        &[("JWT_SECRET", SECRET)],
    )
    .await;
    app.with_token(Some(token.trim()))
}

#[tokio::test]
async fn a_user_who_is_removed_from_users_is_refused_and_a_machine_needs_no_record() {
    let (world, admin) = (World::new().await, ObjectId::new());
    let (app, escrow) = (world.app().await, world.escrow().await);
    // Where no backend keeps users, the token is all there is.
    app.acting_as(ObjectId::new(), "admin")
        .get(LIST)
        .await
        .is(200);
    for id in [admin, ObjectId::new()] {
        world
            .insert("users", doc! { "_id": id, "role": "admin" })
            .await;
    }
    let removed = app.acting_as(admin, "admin");
    removed.get(LIST).await.is(200);

    world
        .collection("users")
        .delete_one(doc! { "_id": admin })
        .await
        .unwrap();

    is_shut_out(&removed).await.fails(401, "unauthenticated");
    for caller in [
        removed,
        app.acting_as(admin.to_hex().to_uppercase(), "admin"),
    ] {
        let reply = caller.release(&escrow, "hash").await;
        assert_eq!(
            reply
                .fails(401, "unauthenticated")
                .header("www-authenticate"),
            Some("Bearer")
        );
        for path in ["locks", "status", "totals"] {
            caller
                .get(&format!("/api/v1/admin/{path}"))
                .await
                .fails(401, "unauthenticated");
        }
    }
    app.acting_as("indexer", "service")
        .release(&escrow, "hash")
        .await
        .is(200);
}

#[tokio::test]
async fn revoking_a_name_ends_its_tokens_on_every_instance_and_a_new_one_works_at_once() {
    let world = World::new().await;
    let apps = [world.app().await, world.app().await];
    // The tests' own tokens have no `iat`.
    let old = [
        machine(&apps[0], "indexer").await,
        apps[1].acting_as("indexer", "service"),
    ];
    let other = machine(&apps[0], "billing").await;
    for caller in &old {
        caller.get(LIST).await.is(200);
    }

    let (code, output) = world.run(&["token", "--revoke", "indexer"]).await;

    assert_eq!(code, 0, "{output}");
    let new = machine(&apps[0], "indexer").await;
    for caller in &old {
        is_shut_out(caller)
            .await
            .fails(401, "unauthenticated")
            .mentions("revoked");
    }
    new.get(LIST).await.is(200);
    other.get(LIST).await.is(200);
    world
        .audit_entry(doc! { "action": "revoke_tokens", "detail": "indexer" })
        .await;

    world.run(&["token", "--revoke", "indexer"]).await;
    is_shut_out(&new).await.fails(401, "unauthenticated");
}

#[tokio::test]
async fn a_reader_who_is_revoked_while_it_waits_gets_no_events() {
    let world = World::new().await;
    let app = world.app().await;
    let reader = machine(&app, "indexer").await;
    reader.get(LIST).await.is(200);
    let waiting = tokio::spawn(Reply::to(
        reader.request(Method::GET, "/api/v1/events?wait=50"),
    ));

    world.run(&["token", "--revoke", "indexer"]).await;
    is_shut_out(&reader).await;
    assert!(!waiting.is_finished());
    app.release(world.escrow().await, "hash").await.is(200);

    waiting
        .await
        .unwrap()
        .unwrap()
        .fails(401, "unauthenticated");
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
