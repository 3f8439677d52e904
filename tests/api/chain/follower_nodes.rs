//! The follower on uneven nodes and on networks that change.

use super::{books_become, first_released, proving};
use crate::support::{stellar::*, *};

#[tokio::test]
async fn a_transaction_that_some_nodes_lack_is_asked_for_until_it_is_found() {
    let (world, node, app) = proving(&[]).await;
    node.fund(&app, 1).await;
    node.ledger.lock().unwrap().lookups_to_miss = usize::MAX;
    node.publish(&recorded("release-1"));
    app.discrepancies_become(&["unreadable_event"]).await;

    node.ledger.lock().unwrap().lookups_to_miss = 0;

    books_become(&world, &[first_released()]).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn a_node_that_fails_on_wide_ranges_is_asked_for_less_and_the_lag_is_true_meanwhile() {
    let (world, node, app) = proving(&[]).await;
    node.fund(&app, 1).await;
    node.followed(&world).await;
    node.ledger.lock().unwrap().widest_scan = Some(0);
    node.publish(&ChainTransaction {
        ledger: 3000,
        ..recorded("release-1")
    });
    eventually("the lag shows", async || {
        app.get("/api/v1/admin/status").await.body["data"]["chain"]["lagLedgers"] == 2000
    })
    .await;

    node.ledger.lock().unwrap().widest_scan = Some(700);

    books_become(&world, &[first_released()]).await;
}

#[tokio::test]
async fn events_that_begin_later_than_the_node_says_are_found() {
    let (world, node) = (World::new().await, Node::start().await);
    node.publish(&ChainTransaction {
        ledger: 1234,
        ..recorded("release-1")
    });
    node.ledger.lock().unwrap().events_from = 1234;
    node.ledger.lock().unwrap().latest = 5000;
    let app = node.app(&world, &[]).await;

    node.fund(&app, 1).await;

    books_become(&world, &[first_released()]).await;
}

#[tokio::test]
async fn a_recent_ledger_that_some_nodes_of_a_pool_refuse_is_waited_for() {
    let (world, node, app) = proving(&[]).await;
    node.fund(&app, 1).await;
    node.followed(&world).await;

    // The release's ledger is refused as a node that lags would, and the next one is served.
    node.ledger.lock().unwrap().events_from = 1_000_000;
    node.publish_next(&recorded("release-1"));
    {
        let mut ledger = node.ledger.lock().unwrap();
        ledger.latest += 1;
        ledger.events_from = ledger.latest;
    }
    let before = node.calls("getHealth");
    eventually("it has asked again", async || {
        node.calls("getHealth") > before + 4
    })
    .await;
    node.ledger.lock().unwrap().events_from = 0;

    books_become(&world, &[first_released()]).await;
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn another_network_is_raised_until_the_right_one_is_back() {
    let (world, node, app) = proving(&[]).await;
    node.followed(&world).await;

    node.ledger.lock().unwrap().passphrase = Some("Another network");

    app.discrepancies_become(&["network_changed"]).await;
    eventually("the gauge says so", async || {
        app.metric("escrow_network_changed").await == 1.0
    })
    .await;
    eventually("the lag is unknown", async || {
        app.metric("escrow_follower_lag_ledgers")
            .await
            .is_infinite()
    })
    .await;
    node.ledger.lock().unwrap().passphrase = None;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn after_a_reset_the_contract_is_retired_and_its_numbers_are_used_again() {
    let (world, node, app) = proving(&[]).await;
    let (escrow, _) = node.fund(&app, 1).await;
    ["release-1", "refund-2"]
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));
    node.followed(&world).await;
    world.set("escrows", escrow, doc! { "__v": null }).await;
    *node.ledger.lock().unwrap() = Ledger {
        oldest: 1,
        latest: 5,
        ..Ledger::default()
    };
    app.discrepancies_become(&["network_changed", "unrecorded_funding 2"])
        .await;
    assert!(
        app.get("/api/v1/admin/discrepancies")
            .await
            .text
            .contains("escrow-release retire")
    );

    assert_eq!(
        world
            .run(&["retire", address("escrowContract"), "--apply"])
            .await
            .0,
        0
    );

    let again = |name: &str, number| ChainTransaction {
        ledger: 6,
        ..recorded(name).for_number(number)
    };
    for (number, amount) in [(1, "100"), (2, "40")] {
        let fund = again(&format!("fund-{number}"), number);
        node.publish(&fund);
        app.post("fund", &funding_of(&fund, number, amount, ObjectId::new()))
            .await
            .is(201);
    }
    node.publish(&again("release-1", 1));
    books_become(
        &world,
        &[first_released(), first_released(), Booked::locked(2)],
    )
    .await;
    app.discrepancies_become(&[]).await;
    assert_eq!(
        world
            .all(
                "escrow_audit",
                doc! { "action": "release", "outcome": "success" }
            )
            .await
            .len(),
        2
    );
}

#[tokio::test]
async fn an_instance_that_cannot_reach_the_node_hands_the_work_to_one_that_can() {
    for trouble in [Trouble::Answers(502, String::new()), Trouble::Silent] {
        let (world, node, unreachable) =
            (World::new().await, Node::start().await, Node::start().await);
        unreachable.suffer(Some(trouble));
        let _sick = unreachable.app(&world, &[]).await;
        eventually("it has the lease", async || {
            !world
                .all("escrow_state", doc! { "_id": "lease follower" })
                .await
                .is_empty()
        })
        .await;
        let healthy = node.app(&world, &[]).await;
        node.fund(&healthy, 1).await;

        node.publish(&recorded("release-1"));

        eventually("the release is followed", async || {
            let first = &books(&world).await[0];
            first.number == 1 && first.state == "released"
        })
        .await;
    }
}
