//! The feed of events: order, cursors, long polls and retention.

use futures_util::future::join_all;

use crate::support::{client::funding, stellar::recorded, *};

const FEED: &str = "/api/v1/events";

fn types(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn each_change_makes_one_event_and_replays_and_refusals_make_none() {
    for world in World::both().await {
        let (app, escrows) = (world.app().await, world.escrows(2).await);
        let funded = app.post("fund", &funding(json!({}))).await;
        let id = funded.escrow()["_id"].as_str().unwrap();
        let released = app.release(id, "hash").await;
        app.release(id, "hash").await.replays();
        app.refund(id, "other").await.is(409);
        let refunded = app.refund(&escrows[0], "refund").await;
        let resolved = app
            .resolve(&escrows[1], "split", json!({ "payerAmount": 1 }))
            .await;

        let (events, cursor) = app.events("", 4).await;

        let changes = [
            ("funded", funded, "funded"),
            ("released", released, "completed"),
            ("refunded", refunded, "cancelled"),
            ("resolved", resolved, "in_progress"),
        ];
        let expected = changes.iter().zip(&events).map(|((kind, reply, delivery), event)| {
            json!({
                "id": event["id"], "type": format!("escrow.{kind}"), "timestamp": reply.escrow()["updatedAt"],
                "data": { "escrow": reply.escrow(), "deliveryStatus": delivery },
            })
        });
        assert_eq!(events, Vec::from_iter(expected));
        let next = app
            .acting_as("reader", "service")
            .get(&format!("{FEED}?cursor={cursor}&wait=1"))
            .await;
        assert_eq!(
            next.body["data"],
            json!({ "events": [], "nextCursor": cursor })
        );
        app.acting_as("customer", "user")
            .get(FEED)
            .await
            .fails(403, "forbidden");
        for bad in ["cursor=x", "wait=61", "limit=0", "type=x"] {
            app.get(&format!("{FEED}?{bad}"))
                .await
                .fails(400, "invalid_request")
                .mentions(bad.split('=').next().unwrap());
        }
    }
}

#[tokio::test]
async fn the_followers_changes_are_announced_too() {
    let (world, node) = (World::new().await, stellar::Node::start().await);
    let app = node.app(&world, &[]).await;
    node.fund(&app, 5).await;

    ["dispute-5", "resolve-5-split-6000-bps"]
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));

    assert_eq!(
        types(&app.events("", 3).await.0),
        ["escrow.funded", "escrow.disputed", "escrow.resolved"]
    );
}

#[tokio::test]
async fn a_reader_sees_concurrent_changes_once_each_and_in_order_while_two_instances_number_them() {
    for world in World::both().await {
        // On a busy machine, a hundred changes at once may wait long for their slots.
        let patient = [("REQUEST_TIMEOUT_MS", "60000")];
        let apps = [
            world.app_with(&patient).await,
            world.app_with(&patient).await,
        ];
        let lives = join_all((0..100).map(async |i| {
            let funded = apps[i % 2].post("fund", &funding(json!({}))).await;
            apps[1 - i % 2]
                .release(
                    funded.is(201).escrow()["_id"].as_str().unwrap(),
                    &new_hash(),
                )
                .await
                .is(200);
        }));
        let steal_the_lease = async {
            loop {
                world
                    .collection("escrow_state")
                    .delete_one(doc! { "_id": "lease event relay" })
                    .await
                    .unwrap();
                pause(20).await;
            }
        };

        let work = async { tokio::join!(apps[0].events("", 200), lives).0.0 };
        let events =
            tokio::select! { events = work => events, () = steal_the_lease => unreachable!() };

        assert_eq!(events.len(), 200);
        for event in &events {
            let its_life: Vec<Value> = events
                .iter()
                .filter(|it| it["data"]["escrow"]["_id"] == event["data"]["escrow"]["_id"])
                .cloned()
                .collect();
            assert_eq!(types(&its_life), ["escrow.funded", "escrow.released"]);
        }
    }
}

#[tokio::test]
async fn an_event_that_commits_late_is_not_skipped_and_one_that_never_commits_is_not_seen() {
    let world = World::new().await;
    let ((slow, proxy), quick) = (world.app_behind_proxy(&[]).await, world.app().await);
    let (escrows, commit) = (
        world.escrows(2).await,
        proxy.trap("commitTransaction", Effect::HoldRequest),
    );
    let late = slow.begin_release(&escrows[0], "late");
    commit.sprung().await;
    quick.release(&escrows[1], "prompt").await.is(200);
    let (first, cursor) = quick.events("", 1).await;

    drop(commit);
    late.await.unwrap().unwrap().is(200);

    let seen = [first, quick.events(&cursor, 1).await.0].concat();
    assert_eq!(
        Vec::from_iter(
            seen.iter()
                .map(|it| &it["data"]["escrow"]["transactions"][1]["hash"])
        ),
        ["prompt", "late"]
    );
}

#[tokio::test]
async fn an_event_survives_a_kill_just_after_a_standalone_commit() {
    let world = World::standalone().await;
    let ((mut app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
    let commit = proxy.trap("releasedAt", Effect::HoldReply);
    let _release = app.begin_release(&escrow, "hash");
    commit.sprung().await;

    app.restart().await;

    assert_eq!(types(&app.events("", 1).await.0), ["escrow.released"]);
}

#[tokio::test]
async fn a_long_poll_outlasts_the_request_deadline_holds_no_permit_and_ends_at_shutdown() {
    let world = World::new().await;
    let (mut app, proxy) = world
        .app_behind_proxy(&[("MAX_IN_FLIGHT", "1"), ("REQUEST_TIMEOUT_MS", "1500")])
        .await;
    // The look-up of a new reader's account shows that its poll has arrived.
    let poll = async |cursor: &str| {
        let reader = ObjectId::new();
        world
            .insert(
                "users",
                doc! { "_id": reader, "role": "admin", "status": "active", "isActive": true },
            )
            .await;
        let (lookup, path) = (
            proxy.trap("isActive", Effect::HoldReply),
            format!("{FEED}?wait=50&cursor={cursor}"),
        );
        let reply = tokio::spawn(Reply::to(
            app.acting_as(reader, "admin")
                .request(reqwest::Method::GET, &path),
        ));
        lookup.sprung().await;
        // The reply is awaited later, so it is handed back in a tuple.
        (reply,)
    };
    let (waiting,) = poll("").await;
    // Lets the request deadline pass.
    pause(2000).await;

    // On a busy machine the short deadline may pass during the commit, and the repeat is then a replay.
    assert_eq!(
        app.release_patiently(world.escrow().await, "hash")
            .await
            .status,
        200
    );

    let page = waiting.await.unwrap().unwrap().is(200).body["data"].clone();
    assert_eq!(page["events"][0]["type"], "escrow.released");
    let (waiting,) = poll(page["nextCursor"].as_str().unwrap()).await;
    app.process.signal(Signal::SIGTERM);
    assert_eq!(
        waiting.await.unwrap().unwrap().is(200).body["data"],
        json!({ "events": [], "nextCursor": page["nextCursor"] })
    );
    assert!(app.process.exit().await.success());
}

#[tokio::test]
async fn events_expire_and_a_cursor_before_them_is_told_so() {
    let world = World::new().await;
    let (app, mut cursors) = (
        world.app_with(&[("EVENT_RETENTION_DAYS", "2")]).await,
        vec![String::new()],
    );
    for escrow in world.escrows(3).await {
        app.release(&escrow, &new_hash()).await.is(200);
        cursors.push(app.events(cursors.last().unwrap(), 1).await.1);
    }
    let batch = world
        .all("escrow_events", doc! { "number": 1 })
        .await
        .remove(0);
    let hours = (batch.get_datetime("expiresAt").unwrap().timestamp_millis()
        - batch.get_datetime("at").unwrap().timestamp_millis())
        / 3_600_000;
    let indexes = world
        .db
        .run_command(doc! { "listIndexes": "escrow_events" })
        .await
        .unwrap();
    assert!(hours == 48 && indexes.to_string().contains(r#""expireAfterSeconds": 0"#));
    let expire = async |through: i32| {
        world
            .collection("escrow_events")
            .delete_many(doc! { "number": { "$lte": through } })
            .await
            .unwrap()
    };

    expire(2).await;
    app.get(&format!("{FEED}?cursor={}", cursors[1]))
        .await
        .fails(410, "cursor_expired");
    assert_eq!(app.events(&cursors[2], 1).await, app.events("", 1).await);

    // Numbers go on from where they were, so a reader that had seen everything loses nothing.
    expire(3).await;
    app.release(world.escrow().await, "later").await.is(200);
    assert_eq!(app.events(&cursors[3], 1).await.0.len(), 1);
}

#[tokio::test]
async fn a_shorter_retention_leaves_no_hole_in_the_feed() {
    let (world, mut cursor) = (World::new().await, String::new());
    for days in ["30", "1"] {
        let app = world.app_with(&[("EVENT_RETENTION_DAYS", days)]).await;
        app.release(world.escrow().await, &new_hash()).await.is(200);
        cursor = app.events(&cursor, 1).await.1;
    }

    let expiry = async |number: i32| {
        *world.all("escrow_events", doc! { "number": number }).await[0]
            .get_datetime("expiresAt")
            .unwrap()
    };
    assert_eq!(expiry(2).await, expiry(1).await);
}

#[tokio::test]
async fn a_cursor_of_each_shape_that_readers_have_stored_still_works() {
    let world = World::new().await;
    let app = world.app().await;
    app.release(world.escrow().await, "first").await.is(200);
    let (_, cursor) = app.events("", 1).await;
    app.release(world.escrow().await, "second").await.is(200);
    let rest = app.events(&cursor, 1).await;
    let mark: i64 = cursor
        .strip_prefix("2-0-")
        .expect("a batch, an index and a mark")
        .parse()
        .unwrap();
    // This shape names the batch that was read, and has a raised mark in place of an index.
    let with_raised = |mark: i64| format!("1-{}", 100_000_000_000_000_000 + mark);

    for stored in ["2-0", &with_raised(mark)] {
        assert_eq!(app.events(stored, 1).await, rest, "{stored}");
    }
    app.get(&format!("{FEED}?cursor={}", with_raised(mark ^ 1)))
        .await
        .fails(410, "cursor_expired");
}

#[tokio::test]
async fn large_batches_of_events_come_in_short_pages_and_none_is_lost() {
    let world = World::new().await;
    let (app, mut cursor) = (world.app().await, String::new());
    for escrow in world.escrows(8).await {
        app.release(&escrow, &new_hash()).await.is(200);
        cursor = app.events(&cursor, 1).await.1;
    }
    let padding = doc! { "$set": { "padding": "x".repeat(700_000) } };
    world
        .collection("escrow_events")
        .update_many(doc! {}, padding)
        .await
        .unwrap();

    let first = app.get("/api/v1/events").await;

    assert_eq!(
        first.is(200).body["data"]["events"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(app.events("", 8).await.1, cursor);
}
