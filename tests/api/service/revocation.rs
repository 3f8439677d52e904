//! Shutting out removed users and revoked machines.

use futures_util::future::join_all;
use reqwest::Method;

use crate::support::*;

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
