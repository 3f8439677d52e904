//! Racing requests, lost locks and stalled writers settle an escrow only once.

use futures_util::future::join_all;

use crate::support::*;

/// Holds a release just before it writes its escrow, after it has read it and decided.
const ESCROW_WRITE: &str = "releasedAt";

#[tokio::test]
async fn a_hundred_simultaneous_releases_over_two_instances_have_one_winner() {
    for world in World::both().await {
        let (first, second) = (world.app().await, world.app().await);
        world.assert_storm_has_one_winner(&[&first, &second]).await;
        assert_eq!(world.redis.lock_keys().await, [""; 0]);
    }
}

#[tokio::test]
async fn there_is_still_one_winner_while_the_lock_keys_are_being_deleted() {
    for world in World::both().await {
        let (first, second) = (world.app().await, world.app().await);
        let storms = async {
            for _ in 0..3 {
                world.assert_storm_has_one_winner(&[&first, &second]).await;
            }
        };
        let vandal = async {
            let mut redis = world.redis.connect().await.unwrap();
            loop {
                ::redis::cmd("FLUSHALL")
                    .exec_async(&mut redis)
                    .await
                    .unwrap();
            }
        };
        tokio::select! { () = storms => {}, () = vandal => {} }
        let lost = "escrow_lock_failures_total{cause=\"unlock\"}";
        assert!(
            first.metric(lost).await + second.metric(lost).await > 0.0,
            "no held lock was deleted"
        );
    }
}

#[tokio::test]
async fn simultaneous_repeats_of_one_request_all_succeed_and_change_it_once() {
    for mut world in World::both().await {
        world.redis.process.kill();
        let lenient = [("APP_ENV", "development")];
        let (apps, escrow) = (
            [
                world.app_with(&lenient).await,
                world.app_with(&lenient).await,
            ],
            world.escrow().await,
        );

        let replies = join_all((0..40).map(|i| apps[i % 2].release(&escrow, "hash"))).await;

        assert_eq!(
            replies.iter().map(|reply| reply.status).collect::<Vec<_>>(),
            [200; 40]
        );
        assert_eq!(replies.iter().filter(|reply| !reply.is_replay()).count(), 1);
        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn a_holder_that_outlives_its_lock_neither_releases_twice_nor_frees_its_successors() {
    for world in World::both().await {
        let (slow, proxy) = world
            .app_behind_proxy(&[("REDIS_LOCK_TTL_MS", "300")])
            .await;
        let (quick, escrow) = (world.app().await, world.escrow().await);
        let write = proxy.trap(ESCROW_WRITE, Effect::HoldRequest);
        let late = slow.begin_release(&escrow, "late");
        write.sprung().await;
        slow.process.signal(Signal::SIGSTOP);
        eventually("the lock expires", async || {
            world.redis.lock_keys().await.is_empty()
        })
        .await;

        quick.release(&escrow, "prompt").await.is(200);
        world.redis.set(&escrow.lock_key(), "successor").await;
        drop(write);
        slow.process.signal(Signal::SIGCONT);

        late.await.unwrap().unwrap().fails(409, "already_released");
        world.assert_released_once(&escrow).await;
        assert_eq!(
            world.redis.get(&escrow.lock_key()).await.unwrap(),
            "successor"
        );
        quick.release(world.escrow().await, "late").await.is(200);
    }
}

#[tokio::test]
async fn a_forced_unlock_cannot_cause_a_double_release() {
    for world in World::both().await {
        let (slow, proxy) = world.app_behind_proxy(&[]).await;
        let (quick, escrow) = (world.app().await, world.escrow().await);
        let write = proxy.trap(ESCROW_WRITE, Effect::HoldRequest);
        let first = slow.begin_release(&escrow, "first");
        write.sprung().await;

        quick
            .delete(&format!("/api/v1/admin/locks/{escrow}"))
            .await
            .is(200);
        quick.release(&escrow, "second").await.is(200);
        drop(write);

        first.await.unwrap().unwrap().fails(409, "already_released");
        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn a_change_by_the_node_backend_between_read_and_write_wins() {
    for world in World::both().await {
        let ((app, proxy), escrow) = (world.app_behind_proxy(&[]).await, world.escrow().await);
        let write = proxy.trap(ESCROW_WRITE, Effect::HoldRequest);
        let release = app.begin_release(&escrow, "hash");
        write.sprung().await;

        world
            .set("escrows", escrow.id, doc! { "lockStatus": "disputed" })
            .await;
        drop(write);

        release.await.unwrap().unwrap().fails(409, "invalid_state");
        assert_eq!(
            world.outcome(&escrow).await,
            ("disputed".into(), "in_progress".into(), 0, 0)
        );
    }
}

#[tokio::test]
async fn a_release_racing_a_refund_has_one_winner() {
    for world in World::both().await {
        // Each has a Redis of its own, so nothing but the database stands between them.
        let other_redis = RedisServer::start().await;
        let (releaser, refunder) = (
            world.app().await,
            world.app_with(&[("REDIS_URL", &other_redis.url())]).await,
        );
        for escrow in world.escrows(20).await {
            let hashes = [new_hash(), new_hash()];
            let (release, refund) = tokio::join!(
                releaser.release(&escrow, &hashes[0]),
                refunder.refund(&escrow, &hashes[1])
            );

            let expected = match (release.status, refund.status) {
                (200, 409) => ("released".into(), "completed".into(), 1, 1),
                (409, 200) => ("refunded".into(), "cancelled".into(), 1, 1),
                _ => panic!("{} and {}", release.text, refund.text),
            };
            assert_eq!(world.outcome(&escrow).await, expected);
        }
    }
}

#[tokio::test]
async fn one_hash_sent_for_many_escrows_at_once_releases_one() {
    for world in World::both().await {
        let (apps, escrows) = (
            [world.app().await, world.app().await],
            world.escrows(30).await,
        );

        let replies = join_all(
            escrows
                .iter()
                .zip(apps.iter().cycle())
                .map(|(escrow, app)| app.release(escrow, "hash")),
        )
        .await;

        assert_eq!(
            replies
                .iter()
                .filter(|reply| reply.code() == "hash_reused")
                .count(),
            29
        );
        assert_eq!(
            world
                .all("escrows", doc! { "lockStatus": "released" })
                .await
                .len(),
            1
        );
    }
}

#[tokio::test]
async fn a_stalled_writer_does_not_settle_an_escrow_whose_state_was_put_back() {
    for world in World::both().await {
        let (slow, proxy) = world.app_behind_proxy(&[]).await;
        let (quick, escrow) = (world.app().await, world.escrow().await);
        let write = proxy.trap(ESCROW_WRITE, Effect::HoldRequest);
        let stalled = slow.begin_release(&escrow, "stalled");
        write.sprung().await;
        world.redis.run::<()>(&["FLUSHALL"]).await;

        quick.release(&escrow, "prompt").await.is(200);
        world
            .set("escrows", escrow.id, doc! { "lockStatus": "locked" })
            .await;
        drop(write);

        stalled
            .await
            .unwrap()
            .unwrap()
            .fails(409, "already_released");
        assert_eq!(
            world.outcome(&escrow).await,
            ("locked".into(), "completed".into(), 1, 1)
        );
    }
}

#[tokio::test]
async fn a_stalled_writer_decides_again_if_anything_that_it_read_has_changed() {
    for world in World::both().await {
        let (app, proxy) = world.app_behind_proxy(&[]).await;
        for (change, code) in [
            (doc! { "amount": 5 }, "invalid_request"),
            (doc! { "status": "disputed" }, "invalid_state"),
            (doc! { "refundTransactionHash": "by-node" }, "invalid_state"),
            (doc! { "delivery": ObjectId::new() }, "delivery_blocked"),
        ] {
            let (escrow, write) = (
                world.escrow().await,
                proxy.trap(ESCROW_WRITE, Effect::HoldRequest),
            );
            let body = json!({ "escrowId": escrow.to_string(), "transactionHash": "hash", "amount": 1000 });
            let interfere = async {
                write.sprung().await;
                world.set("escrows", escrow.id, change).await;
                drop(write);
            };

            assert_eq!(
                tokio::join!(app.post("release", &body), interfere).0.code(),
                code
            );
            world.assert_untouched(&escrow).await;
        }
    }
}
