//! A round of reconciliation reads only a fixed share of the settled history.

use crate::support::{stellar::*, *};

/// As text this number sorts last, so the pass over the numbers reaches it last.
const DELETED: i64 = 9999;
const HOUR_MS: i64 = 3_600_000;

#[derive(Debug, PartialEq)]
struct Cost {
    node_calls: usize,
    documents: i64,
    keys: i64,
}

/// This many escrows were released long ago, and one of them has been deleted since.
async fn history(count: i64) -> (World, Node) {
    let world = World::new().await;
    let node = Node::start().await;
    let contract = address("escrowContract");
    let release = recorded("release-1");
    let long_ago = bson::DateTime::from_millis(0);

    let mut escrows = Vec::new();
    let mut numbers = Vec::new();
    for number in 1..=count {
        node.forgets(&release.clone().for_number(number as u64));
        numbers.push(doc! { "_id": format!("{contract} {number} in") });
        if number != DELETED {
            escrows.push(doc! {
                "delivery": ObjectId::new(), "contractId": contract, "onChainId": number,
                "amount": 100, "asset": "USDC", "status": "released", "lockStatus": "released",
                "createdAt": long_ago, "updatedAt": long_ago,
            });
        }
    }
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();
    world
        .collection("escrow_numbers")
        .insert_many(numbers)
        .await
        .unwrap();

    let (code, output) = world.run_with(&["migrate"], &node.full_proof()).await;
    assert_eq!(code, 0, "{output}");
    (world, node)
}

/// Starts the service with a round overdue, and none due for an hour after it.
async fn cost_of_one_round(world: &World, node: &Node) -> Cost {
    let now = bson::DateTime::now().timestamp_millis();
    let overdue = doc! {
        "_id": "reconciliation",
        "beganAt": bson::DateTime::from_millis(now - 2 * HOUR_MS),
    };
    world.insert("escrow_state", overdue.clone()).await;

    let log = doc! { "create": "system.profile", "capped": true, "size": 64 << 20 };
    world.db.run_command(log).await.unwrap();
    let name = world.db.name();
    let filter = doc! {
        "ns": { "$in": [format!("{name}.escrows"), format!("{name}.escrow_numbers")] },
        "op": { "$in": ["query", "getmore"] },
    };
    let profile = doc! { "profile": 1, "filter": filter };
    world.db.run_command(profile).await.unwrap();

    let hourly = HOUR_MS.to_string();
    let app = node.app(world, &[("RECONCILE_INTERVAL_MS", &hourly)]).await;
    eventually("the round has ended", async || {
        world.all("escrow_state", overdue.clone()).await.is_empty()
    })
    .await;
    assert_eq!(app.discrepancies().await, [""; 0]);

    let reads = world.all("system.profile", doc! {}).await;
    let total = |field: &str| -> i64 {
        let counts = reads.iter().filter_map(|read| read.get(field));
        counts
            .map(|count| count.to_string().parse::<i64>().unwrap())
            .sum()
    };
    Cost {
        node_calls: node.calls("getLedgerEntries") + node.calls("getTransaction"),
        documents: total("docsExamined"),
        keys: total("keysExamined"),
    }
}

#[tokio::test]
async fn a_round_costs_no_more_with_twice_the_settled_history() {
    let (world, node) = history(11_000).await;
    let shorter = cost_of_one_round(&world, &node).await;
    let (world, node) = history(22_000).await;
    let longer = cost_of_one_round(&world, &node).await;

    // Five pages of 1,000 escrows, at 200 to a call.
    assert_eq!([shorter.node_calls, longer.node_calls], [25, 25]);
    assert!(shorter.documents >= 5000, "{shorter:?}");
    assert!(
        longer.documents <= shorter.documents * 11 / 10,
        "{shorter:?} {longer:?}"
    );
    assert!(
        longer.keys <= shorter.keys * 11 / 10,
        "{shorter:?} {longer:?}"
    );
}

#[tokio::test]
async fn a_deleted_escrow_beyond_one_rounds_share_is_found_when_the_share_reaches_it() {
    let (world, node) = history(11_000).await;

    let app = node.app(&world, OFTEN).await;

    let raised = format!("contradicts_record {DELETED}");
    app.discrepancies_become(&[&raised]).await;
    // It stays open while the share is elsewhere.
    for _ in 0..2 {
        rounds(&world, 1).await;
        assert_eq!(app.discrepancies().await, [raised.as_str()]);
    }
}
