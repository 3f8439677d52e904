//! Which tokens are accepted, and what each role may do.

use jsonwebtoken::{Algorithm, Header, get_current_timestamp};

use crate::support::{
    admin::record_path,
    client::{funding, sign},
    stellar::*,
    *,
};

#[tokio::test]
async fn the_whole_table_of_callers_against_actions() {
    let world = World::new().await;
    let app = world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await;
    let (sender, recipient) = (ObjectId::new().to_hex(), ObjectId::new().to_hex());
    let people = doc! {
        "userId": "customer", "driverId": "driver",
        "sender": sender.parse::<ObjectId>().unwrap(), "recipient": recipient.parse::<ObjectId>().unwrap(),
    };
    let table = [
        ("boss", "admin", "release read fund refund admin"),
        ("machine", "service", "release read fund refund"),
        ("customer", "user", "release read"),
        ("customer", "driver", "release read"),
        (&sender, "enterprise", "release read"),
        (&recipient.to_uppercase(), "user", "release read"),
        ("driver", "driver", "read"),
        ("Customer", "user", ""),
        ("stranger", "user", ""),
        ("stranger", "driver", ""),
        ("stranger", "enterprise", ""),
        ("stranger", "superuser", ""),
    ];
    for (user, role, allowed) in table {
        let caller = app.acting_as(user, role);
        let (escrow, refundable) = (
            world.escrow_with(doc! {}, people.clone()).await,
            world.escrow_with(doc! {}, people.clone()).await,
        );
        world.redis.set("escrow:release:CSTUCK", "stuck").await;
        let replies = [
            ("read", caller.read(&escrow).await),
            (
                "read",
                caller.read(format!("delivery/{}", escrow.delivery)).await,
            ),
            (
                "read",
                caller.read(format!("contract/{}", escrow.contract)).await,
            ),
            ("release", caller.release(&escrow, &new_hash()).await),
            ("fund", caller.post("fund", &funding(json!({}))).await),
            ("refund", caller.refund(&refundable, &new_hash()).await),
            ("admin", caller.get("/api/v1/admin/audit").await),
            ("admin", caller.get("/api/v1/admin/locks").await),
            ("admin", caller.get("/api/v1/admin/locks/history").await),
            ("admin", caller.delete("/api/v1/admin/locks/CSTUCK").await),
        ];
        for (action, reply) in replies {
            let expected = if !allowed.contains(action) {
                403
            } else if action == "fund" {
                201
            } else {
                200
            };
            assert_eq!(
                reply.status, expected,
                "{user} as {role} tries {action}: {}",
                reply.text
            );
        }
        assert_eq!(
            world.outcome(&escrow).await.0 == "released",
            allowed.contains("release")
        );
    }
}

#[tokio::test]
async fn every_api_route_needs_a_token() {
    let world = World::new().await;
    let app = world.app().await;
    let description = app.get("/openapi.json").await.body;
    let routes: Vec<_> = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.starts_with("/api/"))
        .collect();
    assert!(routes.len() >= 20, "the description lists the routes");
    for (path, methods) in routes {
        let method = methods
            .as_object()
            .unwrap()
            .keys()
            .next()
            .unwrap()
            .to_uppercase()
            .parse()
            .unwrap();
        Reply::to(app.with_token(None).request(method, path))
            .await
            .unwrap()
            .fails(401, "unauthenticated");
    }
}

#[tokio::test]
async fn a_stranger_learns_nothing_of_an_escrow() {
    let world = World::new().await;
    let app = world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await;
    let (released, locked_by_node) = (world.escrow().await, world.escrow().await);
    app.release(&released, "hash").await.is(200);
    world.redis.set(&locked_by_node.lock_key(), "node").await;
    let twin = world
        .escrow_with(
            doc! { "contractId": &released.contract, "amount": "ten" },
            doc! { "userId": "customer" },
        )
        .await;
    let without_delivery = world
        .escrow_with(doc! { "delivery": Bson::Null }, doc! {})
        .await;

    let stranger = app.acting_as("stranger", "user");
    for name in [&released, &locked_by_node, &twin, &without_delivery]
        .map(Escrow::to_string)
        .into_iter()
        .chain([released.contract.clone()])
    {
        stranger
            .release(&name, "hash")
            .await
            .fails(403, "forbidden");
        stranger.read(&name).await.fails(403, "forbidden");
    }
    let customer = app.acting_as("customer", "user");
    customer
        .release(&released.contract, "hash")
        .await
        .fails(409, "ambiguous_contract");
    customer
        .release(&twin, "hash")
        .await
        .fails(500, "invalid_record");
}

#[tokio::test]
async fn only_an_unexpired_hs256_token_signed_with_the_secret_is_accepted() {
    let world = World::new().await;
    let (app, now) = (world.app().await, get_current_timestamp());
    let (hs256, good) = (
        Header::default(),
        json!({ "userId": "a", "role": "admin", "exp": now + 600 }),
    );
    let with = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        sign(&hs256, &claims, SECRET)
    };
    // The header is {"alg":"none"}.
    let unsigned = format!(
        "eyJhbGciOiJub25lIn0.{}.",
        sign(&hs256, &good, SECRET).split('.').nth(1).unwrap()
    );
    let refused = [
        unsigned,
        sign(&Header::new(Algorithm::HS384), &good, SECRET),
        sign(&Header::new(Algorithm::HS512), &good, SECRET),
        sign(&hs256, &good, "another-secret-that-is-long-enough"),
        with("exp", Value::Null),
        with("exp", json!("never")),
        with("exp", json!(now - 5)),
        with("nbf", json!(now + 300)),
        with("userId", Value::Null),
        with("userId", json!("")),
        "nonsense".to_owned(),
    ];
    for token in refused {
        let reply = app
            .with_token(Some(&token))
            .release(ObjectId::new(), "hash")
            .await;
        assert_eq!(
            reply
                .fails(401, "unauthenticated")
                .header("www-authenticate"),
            Some("Bearer")
        );
    }
    app.with_token(Some(&with("aud", json!("swiftchain"))))
        .get("/api/v1/admin/locks")
        .await
        .is(200);
    app.logged("No valid token").await;
    assert_eq!(world.all("escrow_audit", doc! {}).await, []);
}

#[tokio::test]
async fn the_users_record_soon_overrules_the_token() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let changes = [
        doc! { "role": "user" },
        doc! { "status": "suspended" },
        doc! { "status": "banned" },
        doc! { "isActive": false },
        doc! { "isDeleted": true },
    ];
    let users = changes.map(|change| (ObjectId::new(), change));
    for (id, change) in &users {
        world
            .insert(
                "users",
                doc! { "_id": id, "role": "admin", "status": "active", "isActive": true },
            )
            .await;
        app.acting_as(id, "user").read(&escrow).await.is(200);
        world.set("users", id, change.clone()).await;
    }

    for (id, _) in users {
        let user = app.acting_as(id, "admin");
        eventually("the change is seen", async || {
            user.get("/api/v1/admin/locks").await.status == 403
        })
        .await;
        user.release(&escrow, "hash").await.fails(403, "forbidden");
    }
}

#[tokio::test]
async fn a_role_that_is_not_text_has_a_users_rights_unless_the_users_record_says_otherwise() {
    let world = World::new().await;
    let (app, own) = (
        world.app().await,
        world.escrow_with(doc! {}, doc! { "userId": "ann" }).await,
    );
    world
        .insert("users", doc! { "_id": "boss", "role": "admin" })
        .await;
    for role in [
        json!(["admin"]),
        json!({ "name": "admin" }),
        json!(1),
        json!(true),
    ] {
        let [ann, boss] = ["ann", "boss"].map(|user| {
            let claims = json!({ "userId": user, "role": role, "exp": u32::MAX });
            app.with_token(Some(&sign(&Header::default(), &claims, SECRET)))
        });

        ann.read(&own).await.is(200);
        ann.get("/api/v1/admin/locks").await.fails(403, "forbidden");
        boss.get("/api/v1/admin/locks").await.is(200);
    }
}

#[tokio::test]
async fn the_token_command_prints_a_token_that_works() {
    let world = World::new().await;
    let (service, escrow) = (world.app().await, world.escrow().await);
    let arguments = [
        "token",
        "--role",
        "service",
        "--user",
        "indexer",
        "--expires-in",
        "15m",
    ];

    let (code, token) = app::run(&arguments, &[("JWT_SECRET", SECRET)]).await;

    let claims: Value = jsonwebtoken::dangerous::insecure_decode(token.trim())
        .unwrap()
        .claims;
    assert_eq!(
        (
            code,
            claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap()
        ),
        (0, 900)
    );
    service
        .with_token(Some(token.trim()))
        .release(&escrow, "hash")
        .await
        .is(200);
    world
        .audit_entry(doc! { "caller": { "userId": "indexer", "role": "service" } })
        .await;
    let (code, complaint) = app::run(&arguments, &[]).await;
    assert!(code == 1 && complaint.contains("JWT_SECRET is not set"));
}

#[tokio::test]
async fn without_a_secret_development_treats_everyone_as_an_admin() {
    let world = World::new().await;
    let app = world
        .app_with(&[("APP_ENV", "development"), ("JWT_SECRET", "")])
        .await;

    app.with_token(None)
        .get("/api/v1/admin/audit")
        .await
        .is(200);

    assert!(
        app.logged("every caller is treated as an admin")
            .await
            .contains("WARN")
    );
}

#[tokio::test]
async fn a_token_from_the_future_is_refused_since_no_revocation_would_end_it() {
    let world = World::new().await;
    let app = world.app().await;
    let now = jsonwebtoken::get_current_timestamp();
    let list_with = async |issued_at: u64| {
        let claims = json!({ "userId": "indexer", "role": "service", "iat": issued_at, "exp": now + 86_400 });
        let token = client::sign(&jsonwebtoken::Header::default(), &claims, SECRET);
        app.with_token(Some(&token)).get("/api/v1/escrows").await
    };

    list_with(now * 1000)
        .await
        .fails(401, "unauthenticated")
        .mentions("seconds");
    list_with(now + 600)
        .await
        .fails(401, "unauthenticated")
        .mentions("future");
    list_with(now + 30).await.is(200);
}

#[tokio::test]
async fn only_admin_and_finance_may_read_these_and_a_bad_request_is_refused() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (escrow, delivery) = node.fund(&app, 1).await;

    for path in [
        "/api/v1/admin/discrepancies?state=acknowledged".to_owned(),
        format!("/api/v1/admin/deliveries/{delivery}"),
        record_path(1),
        format!("/api/v1/admin/audit?deliveryId={delivery}"),
        "/api/v1/admin/statement/exceptions".to_owned(),
    ] {
        for role in ["admin", "finance"] {
            app.acting_as("someone", role).get(&path).await.is(200);
        }
        for role in ["service", "user", "driver"] {
            app.acting_as("customer", role)
                .get(&path)
                .await
                .fails(403, "forbidden");
        }
        app.with_token(None)
            .get(&path)
            .await
            .fails(401, "unauthenticated");
    }
    for path in [
        "discrepancies?state=closed".to_owned(),
        "deliveries/first".to_owned(),
        format!("deliveries/{delivery}?fields=all"),
        format!("contracts/{}/escrows/-1", address("escrowContract")),
        format!(
            "contracts/{}/escrows/18446744073709551616",
            address("escrowContract")
        ),
        "audit?deliveryId=first".to_owned(),
        format!("audit?deliveryId={delivery}&escrowId={escrow}"),
        "statement/exceptions?from=October".to_owned(),
        "statement/exceptions?groupBy=driver".to_owned(),
    ] {
        app.get(&format!("/api/v1/admin/{path}"))
            .await
            .fails(400, "invalid_request");
    }
}
