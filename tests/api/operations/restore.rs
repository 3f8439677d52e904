//! The database goes back in time, as docs/backup.md describes it.

use crate::support::{stellar::*, *};

const COLLECTIONS: [&str; 11] = [
    "escrows",
    "deliveries",
    "escrow_audit",
    "escrow_events",
    "escrow_discrepancies",
    "escrow_chain_inbox",
    "escrow_webhook_retries",
    "escrow_state",
    "escrow_numbers",
    "escrow_periods",
    "escrow_period_rows",
];

async fn back_up(world: &World) -> Vec<Vec<Document>> {
    futures_util::future::join_all(COLLECTIONS.map(|name| world.all(name, doc! {}))).await
}

/// In one transaction, as a snapshot comes back.
async fn restore(world: &World, backup: &[Vec<Document>]) {
    let mut session = world.db.client().start_session().await.unwrap();
    eventually("the restore commits", async || {
        session.start_transaction().await.unwrap();
        let mut is_sound = true;
        for (name, documents) in COLLECTIONS.into_iter().zip(backup) {
            is_sound &= world
                .collection(name)
                .delete_many(doc! {})
                .session(&mut session)
                .await
                .is_ok();
            is_sound &= documents.is_empty()
                || world
                    .collection(name)
                    .insert_many(documents)
                    .session(&mut session)
                    .await
                    .is_ok();
        }
        if is_sound {
            session.commit_transaction().await.is_ok()
        } else {
            session.abort_transaction().await.is_ok() && is_sound
        }
    })
    .await;
}

#[test]
fn the_runbook_names_every_collection() {
    let page = include_str!("../../../docs/backup.md");
    assert!(
        COLLECTIONS
            .iter()
            .all(|name| page.contains(&format!("`{name}`")))
    );
}

#[tokio::test]
async fn after_a_restore_an_undone_release_leaves_the_cache_a_cursor_is_told_and_webhooks_miss_nothing()
 {
    for is_stopped in [false, true] {
        let (world, receiver) = (World::new().await, Receiver::start().await);
        let mut app = world.app_with(&receiver.settings()).await;
        let escrows = world.escrows(7).await;
        let release = async |app: &App, escrows: &[Escrow], mut cursor: String| {
            for escrow in escrows {
                app.release(escrow, &new_hash()).await.is(200);
                cursor = app.events(&cursor, 1).await.1;
            }
            cursor
        };
        let kept = release(&app, &escrows[..1], String::new()).await;
        let backup = back_up(&world).await;
        let ahead = release(&app, &escrows[1..3], kept.clone()).await;
        receiver.accepts(3).await;
        eventually("the release is cached", async || {
            assert_eq!(
                app.read(&escrows[1]).await.escrow()["lockStatus"],
                "released"
            );
            app.metric(r#"escrow_cache_reads_total{result="hit"}"#)
                .await
                == 1.0
        })
        .await;

        if is_stopped {
            app.process.kill();
        }
        restore(&world, &backup).await;
        if is_stopped {
            app.restart().await;
        }

        eventually("the release is gone", async || {
            app.read(&escrows[1]).await.escrow()["lockStatus"] == "locked"
        })
        .await;
        let feed = async |cursor: &str| app.get(&format!("/api/v1/events?cursor={cursor}")).await;
        for cursor in [&ahead, "4-0"] {
            feed(cursor)
                .await
                .fails(410, "cursor_expired")
                .mentions("gone back");
        }
        release(&app, &escrows[3..], kept).await;
        feed(&ahead)
            .await
            .fails(410, "cursor_expired")
            .mentions("gone back");
        assert_eq!(app.events("2-0", 4).await.0.len(), 4);
        eventually("every new event is sent", async || {
            let heard = Value::from(receiver.accepted()).to_string();
            escrows[3..]
                .iter()
                .all(|escrow| heard.contains(&escrow.to_string()))
        })
        .await;
    }
}

#[tokio::test]
async fn a_sender_that_had_read_past_its_stored_position_misses_nothing_after_a_restore() {
    for (later_changes, is_killed) in [(1, false), (3, false), (1, true)] {
        let (world, receiver) = (World::new().await, Receiver::start().await);
        let (mut app, proxy) = world.app_behind_proxy(&receiver.settings()).await;
        let escrows = world.escrows(2 + later_changes).await;
        let lease = doc! { "_id": { "$regex": "^lease webhook" } };
        eventually("the sender has begun", async || {
            world.all("escrow_state", lease.clone()).await.len() == 1
        })
        .await;
        let backup = back_up(&world).await;
        // An unanswered event keeps the stored position where the backup has it.
        receiver.answer_with(|_, _| None);
        for (sent, escrow) in escrows[..2].iter().enumerate() {
            app.release(escrow, &new_hash()).await.is(200);
            eventually("its event is on its way", async || {
                receiver.requests().len() > sent
            })
            .await;
        }
        receiver.answer_with(|_, _| Some(204));

        restore(&world, &backup).await;
        let position_write = is_killed.then(|| proxy.trap("replays", Effect::HoldReply));
        let mut cursor = String::new();
        for escrow in &escrows[2..] {
            app.release(escrow, &new_hash()).await.is(200);
            cursor = app.events(&cursor, 1).await.1;
        }
        if let Some(write) = position_write {
            write.sprung().await;
            app.process.kill();
            app.restart().await;
        }

        eventually("every new event is sent", async || {
            let heard = Value::from(receiver.accepted()).to_string();
            escrows[2..]
                .iter()
                .all(|escrow| heard.contains(&escrow.to_string()))
        })
        .await;
    }
}

#[tokio::test]
async fn after_a_restore_the_follower_brings_settlements_back_and_lists_the_lost_fundings() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "200")]).await;
    node.fund(&app, 1).await;
    node.followed(&world).await;
    let backup = back_up(&world).await;
    for name in ["release-1", "fund-2", "refund-2"] {
        node.publish(&recorded(name));
    }
    node.fund(&app, 2).await;
    let whole = [
        Booked::released(1).payee("97.5").fee("2.5"),
        Booked::refunded(2).payer("40"),
    ];
    eventually("the books are whole", async || books(&world).await == whole).await;
    let mut app = app;
    app.process.kill();

    restore(&world, &backup).await;
    // As in a real backup. For a follower that ran within the last minute, `check` waits out that minute.
    let an_hour_ago =
        bson::DateTime::from_millis(bson::DateTime::now().timestamp_millis() - 3_600_000);
    let (positions, age) = (
        doc! { "readUntil": { "$exists": true } },
        doc! { "readUntil": an_hour_ago },
    );
    world
        .collection("escrow_state")
        .update_many(positions, doc! { "$set": age })
        .await
        .unwrap();
    assert_eq!(
        node.check(&world, &node.full_proof()).await["unrecordedFundings"]["ids"],
        json!(["2"])
    );
    app.restart().await;

    app.discrepancies_become(&["unrecorded_funding 2"]).await;
    node.fund(&app, 2).await;
    eventually("the books are whole again", async || {
        books(&world).await == whole && app.discrepancies().await.is_empty()
    })
    .await;
}
