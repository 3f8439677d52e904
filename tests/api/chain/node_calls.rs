//! How often the node is asked, and what is kept of its answers.

use futures_util::future::join_all;

use super::{books_become, first_released, proving};
use crate::support::{stellar::*, *};

/// The key of the node's answer about this hash, once it is stored.
async fn answer_key(world: &World, hash: &str) -> String {
    let pattern = format!("escrow:chain:*:{hash}");
    let keys = async || world.redis.run::<Vec<String>>(&["KEYS", &pattern]).await;
    eventually("the answer is stored", async || {
        match keys().await.first() {
            Some(key) => world.redis.run::<usize>(&["STRLEN", key]).await > 0,
            None => false,
        }
    })
    .await;
    keys().await.remove(0)
}

#[tokio::test]
async fn an_escrows_life_costs_one_call_for_each_payment_also_with_two_instances() {
    let (world, node, follower) = proving(&[("RECONCILE_INTERVAL_MS", "0")]).await;
    node.followed(&world).await;
    let other = node.app(&world, &[("RECONCILE_INTERVAL_MS", "0")]).await;

    let (escrow, _) = node.fund(&other, 1).await;
    node.publish(&recorded("fund-1"));
    node.followed(&world).await;

    let release = recorded("release-1");
    node.publish(&release);
    let reports = [&follower, &other].map(|app| app.release_patiently(escrow, &release.hash));
    for reply in join_all(reports).await {
        assert_eq!(reply.status, 200);
    }
    node.followed(&world).await;

    books_become(&world, &[first_released()]).await;
    assert_eq!(node.lookups(), 2);
    assert_eq!(node.calls("getLedgerEntries"), 0);
}

#[tokio::test]
async fn a_fee_bump_is_fetched_once_under_either_hash() {
    for is_reported_by_inner_hash in [true, false] {
        let (world, node, app) = proving(&[]).await;
        let (escrow, _) = node.fund(&app, 1).await;
        let release = recorded("release-1").fee_bumped();
        let inner_hash = release.inner_hash.as_ref().unwrap();
        let (reported, other) = if is_reported_by_inner_hash {
            (inner_hash, &release.hash)
        } else {
            (&release.hash, inner_hash)
        };
        let before = node.lookups();

        node.execute(&release);
        app.release(escrow, reported).await.is(200);
        answer_key(&world, other).await;
        node.publish(&release);
        node.followed(&world).await;

        app.release(escrow, other).await.replays();
        assert_eq!(node.lookups() - before, 1);
        books_become(&world, &[first_released()]).await;
        app.discrepancies_become(&[]).await;
    }
}

#[tokio::test]
async fn an_entry_that_another_program_wrote_in_redis_proves_nothing() {
    let (world, node, app) = proving(&[]).await;
    let (first, _) = node.fund(&app, 1).await;
    let (second, _) = node.fund(&app, 2).await;

    // Reported for the wrong escrow, the first one's release leaves a true answer in Redis.
    let release = recorded("release-1");
    node.execute(&release);
    let misplaced = app.release(second, &release.hash).await;
    misplaced.fails(422, "transaction_mismatch");
    let true_key = answer_key(&world, &release.hash).await;
    let copied: Vec<u8> = world.redis.run(&["GET", &true_key]).await;

    let unsigned = copied[32..].to_vec();
    let badly_signed = [&[0; 32], unsigned.as_slice()].concat();
    let endless_claim = Vec::new();
    let mut redis = world.redis.connect().await.unwrap();
    for forged in [copied, unsigned, badly_signed, endless_claim] {
        let hash = new_hash();
        let set = ::redis::Cmd::set(true_key.replace(&release.hash, &hash), forged);
        set.exec_async(&mut redis).await.unwrap();
        let before = node.lookups();

        let reply = app.release(first, &hash).await;

        reply.fails(422, "transaction_not_found");
        assert_eq!(node.lookups() - before, 1);
    }
    books_become(&world, &[Booked::locked(1), Booked::locked(2)]).await;
}

#[tokio::test]
async fn an_unknown_hash_is_asked_for_again_only_after_a_later_ledger() {
    let (world, node, app) = proving(&[]).await;
    let (escrow, _) = node.fund(&app, 1).await;
    let release = recorded("release-1");
    let before = node.lookups();

    let early = app.release(escrow, &release.hash).await;
    early.fails(422, "transaction_not_found");
    // It would expire by itself, and this test must not depend on when.
    let key = answer_key(&world, &release.hash).await;
    assert!(world.redis.run::<bool>(&["PERSIST", &key]).await);
    for _ in 0..3 {
        let again = app.release(escrow, &release.hash).await;
        again.fails(422, "transaction_not_found");
    }
    assert_eq!(node.lookups() - before, 1);

    node.execute(&release);
    node.ledger.lock().unwrap().latest += 1;
    node.followed(&world).await;

    app.release(escrow, &release.hash).await.is(200);
    assert_eq!(node.lookups() - before, 2);
}

#[tokio::test]
async fn a_customers_further_unknown_hashes_are_refused_unasked_and_those_of_staff_are_not() {
    const REPORTS: usize = 6;
    let (_world, node, app) = proving(&[]).await;
    let (escrow, _) = node.fund(&app, 1).await;
    let report_many = async |caller: &Client| {
        let hashes: [String; REPORTS] = std::array::from_fn(|_| new_hash());
        join_all(hashes.iter().map(|hash| caller.release(escrow, hash))).await
    };
    let before = node.lookups();

    let replies = report_many(&app.acting_as("customer", "user")).await;

    let (refused, asked): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 429);
    assert!(!refused.is_empty() && !asked.is_empty());
    for reply in refused {
        reply.fails(429, "rate_limited");
        assert!(reply.header("retry-after").is_some());
    }
    assert_eq!(node.lookups() - before, asked.len());

    for reply in report_many(&app).await {
        reply.fails(422, "transaction_not_found");
    }
    assert_eq!(node.lookups() - before, asked.len() + REPORTS);
}

#[tokio::test]
async fn a_node_that_answers_429_is_healthy_and_is_used_again_when_it_serves() {
    let (world, node) = (World::new().await, Node::start().await);
    node.suffer(Some(Trouble::Answers(429, "Slow down".into())));

    // The first probe has ended when the service listens.
    let app = node.app(&world, &[]).await;

    assert!(node.calls("getHealth") > 0);
    let health = app.get("/health").await;
    assert_eq!(health.is(200).body["stellar"], "connected");

    node.suffer(None);
    node.fund(&app, 1).await;
}
