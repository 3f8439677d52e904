//! What MongoDB reads for a request, by its own counters.

use crate::support::{statements::*, *};

/// Escrows of two drivers that were funded and released on this day.
async fn settle_many(world: &World, count: usize, at: bson::DateTime) {
    let mut deliveries = Vec::new();
    let mut escrows = Vec::new();
    for number in 0..count {
        let delivery = ObjectId::new();
        let driver = ["ann", "bob"][number % 2];
        deliveries.push(doc! { "_id": delivery, "userId": "shop", "driverId": driver });
        escrows.push(doc! {
            "_id": ObjectId::new(), "delivery": delivery, "amount": 10, "asset": "XLM",
            "lockStatus": "released", "lockedAt": at, "releasedAt": at, "updatedAt": at,
        });
    }

    world
        .collection("deliveries")
        .insert_many(deliveries)
        .await
        .unwrap();
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();
}

/// The documents and index keys that MongoDB examines for one request.
async fn cost(world: &World, client: &Client, path: &str) -> i64 {
    let collections = "\\.(escrows|deliveries|escrow_period.*|escrow_drafts)$";
    let profile = doc! { "profile": 1, "filter": { "ns": { "$regex": collections } } };
    world.db.run_command(profile).await.unwrap();
    client.get(&format!("/api/v1/{path}")).await.is(200);
    world.db.run_command(doc! { "profile": 0 }).await.unwrap();

    let mut total = 0;
    for operation in world.all("system.profile", doc! {}).await {
        assert_ne!(
            operation.get_str("planSummary").ok(),
            Some("COLLSCAN"),
            "{path}"
        );
        for counter in ["docsExamined", "keysExamined"] {
            if let Some(count) = operation.get(counter) {
                total += count.to_string().parse::<i64>().unwrap();
            }
        }
    }

    world.collection("system.profile").drop().await.unwrap();
    total
}

/// The cost of each request about November, open and then closed, after so many closed days.
async fn costs_after(days: i64) -> Vec<(String, i64)> {
    let world = World::new().await;
    let app = world.app().await;
    for number in 0..days {
        let start = on("08-01").saturating_add_millis(number * 86_400_000);
        settle_many(&world, 60, start).await;

        let end = start.saturating_add_millis(86_400_000);
        close(&app, &end.try_to_rfc3339_string().unwrap()).await;
    }
    held(&world, 7, "ann", doc! {}).await;
    close(&app, "2025-11-01").await;
    settle_many(&world, 20, on("11-10")).await;

    let ann = app.acting_as("ann", "driver");
    let mut costs = Vec::new();
    for state in ["open", "closed"] {
        assert_eq!(
            figures(&app, &format!("{NOVEMBER}&driverId=ann")).await,
            "opening 7, funded 100, released 100, closing 7"
        );

        let own = cost(&world, &ann, &format!("statement?{NOVEMBER}")).await;
        costs.push((format!("{state} own statement"), own));
        for route in [
            "statement?",
            "statement?steps=30&",
            "statement?userId=shop&",
            "statement?groupBy=driver&",
            "statement?groupBy=customer&",
            "statement/exceptions?",
            "movements.csv?",
            "totals?",
        ] {
            let read = cost(&world, &app, &format!("admin/{route}{NOVEMBER}")).await;
            costs.push((format!("{state} {route}"), read));
        }

        if state == "open" {
            close(&app, "2025-12-01").await;
        }
    }
    costs
}

#[tokio::test]
async fn ten_times_the_closed_history_makes_no_request_read_half_as_much_again() {
    let (short, long) = tokio::join!(costs_after(2), costs_after(20));

    for ((request, few), (_, many)) in short.into_iter().zip(long) {
        // The background review may look at the last period and its balances meanwhile.
        let background = 5;
        assert!(few > 0, "{request} was not counted");
        assert!(
            many <= few * 3 / 2 + background,
            "{request}: {few}, and then {many}"
        );
    }
}
