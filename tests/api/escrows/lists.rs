//! The list of escrows: its order, its filters and the size of its pages.

use futures_util::future::join_all;

use crate::support::{
    statements::{day, *},
    *,
};

/// The amounts on every page, which tell the escrows apart, and how many were unreadable.
async fn listed(client: &Client, filter: &str) -> (String, u64) {
    let (mut amounts, mut unreadable, mut cursor) = (Vec::new(), 0, Some(String::new()));
    while let Some(after) = cursor {
        let page = client
            .get(&format!("/api/v1/escrows?{filter}&limit=2&cursor={after}"))
            .await
            .is(200)
            .body["data"]
            .clone();
        amounts.extend(
            page["escrows"]
                .as_array()
                .unwrap()
                .iter()
                .map(|escrow| escrow["amount"].to_string()),
        );
        unreadable += page["unreadable"].as_u64().unwrap();
        cursor = page["nextCursor"].as_str().map(str::to_owned);
    }
    (amounts.join(" "), unreadable)
}

#[tokio::test]
async fn a_page_of_the_list_reads_few_escrows_however_many_are_stored() {
    let world = World::new().await;
    let app = world.app().await;
    let escrows = (0..5000).map(|n| {
        let created = bson::DateTime::from_millis(day(1).timestamp_millis() + n * 30_000);
        let state = if n % 10 == 0 { "locked" } else { "released" };
        let asset = if n % 100 == 0 { "EURC" } else { "XLM" };
        let mut escrow = doc! {
            "delivery": ObjectId::new(), "contractId": format!("C{}", n % 3), "amount": n + 1,
            "asset": asset, "lockStatus": state, "createdAt": created,
        };
        if n % 3 != 0 {
            escrow.extend(doc! { "status": state, "assetCode": asset, "expiresAt": created });
        }
        escrow
    });
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();
    world.db.run_command(doc! { "profile": 2 }).await.unwrap();

    for (filter, count) in [
        ("status=released", 10),
        ("status=locked", 10),
        ("status=refunded", 0),
        ("status=released&to=2026-01-02", 10),
        ("asset=xlm", 10),
        ("asset=eurc", 10),
        ("contractId=C1", 10),
        ("overdue=true", 10),
    ] {
        let page = app
            .get(&format!("/api/v1/escrows?{filter}&limit=10"))
            .await
            .is(200)
            .body["data"]
            .clone();
        assert_eq!(page["escrows"].as_array().unwrap().len(), count, "{filter}");
        let wasteful = doc! { "command.find": "escrows", "keysExamined": { "$gt": 250 } };
        assert_eq!(world.all("system.profile", wasteful).await, [], "{filter}");
    }
}

#[tokio::test]
async fn the_list_is_newest_first_in_both_layouts_and_each_filter_narrows_it() {
    let (world, gone, sender) = (World::new().await, Bson::Undefined, ObjectId::new());
    let app = world.app().await;
    let escrows = [
        (
            doc! { "createdAt": &gone, "asset": "usdc" },
            doc! { "userId": "ann" },
        ),
        (
            doc! { "createdAt": day(1), "lockStatus": "released", "contractId": "CSHARED" },
            doc! { "sender": sender, "driverId": "dan" },
        ),
        (
            doc! { "createdAt": day(2), "lockStatus": &gone, "asset": &gone, "status": "expired", "assetCode": "USDC", "expiresAt": day(3) },
            doc! { "userId": "ann" },
        ),
        (
            doc! { "createdAt": day(2), "status": "released", "expiresAt": day(3), "releaseTransactionHash": "AB".repeat(32) },
            doc! {},
        ),
        (
            doc! { "createdAt": day(2), "status": "locked", "syncedStatus": "locked", "lockStatus": "released", "expiresAt": day(3) },
            doc! {},
        ),
        (
            doc! { "createdAt": day(3), "status": "locked", "contractId": "CSHARED", "expiresAt": bson::DateTime::MAX },
            doc! { "driverId": "dan" },
        ),
    ];
    for (amount, (mut escrow, delivery)) in (1..).zip(escrows) {
        escrow.insert("amount", amount);
        world.escrow_with(escrow, delivery).await;
    }
    for broken in [doc! { "amount": "ten" }, doc! { "createdAt": "yesterday" }] {
        world.escrow_with(broken, doc! {}).await;
    }

    for (filter, amounts, unreadable) in [
        ("", "6 5 4 3 2 1", 2),
        ("status=Released", "5 4 2", 0),
        ("status=locked", "6 1", 2),
        ("asset=Usdc", "3 1", 0),
        ("contractId=CSHARED", "6 2", 0),
        (&format!("transactionHash=0x{}", "ab".repeat(32)), "4", 0),
        (&format!("userId={sender}"), "2", 0),
        ("driverId=dan&status=locked", "6", 0),
        ("overdue=true", "3", 0),
        ("overdue=false&asset=usdc", "1", 0),
        ("from=2026-01-02&to=2026-01-03T01:00:00+01:00", "5 4 3", 1),
    ] {
        assert_eq!(
            listed(&app, filter).await,
            (amounts.to_owned(), unreadable),
            "{filter}"
        );
    }
    let (ann, dan) = (app.acting_as("ann", "user"), app.acting_as("dan", "driver"));
    assert_eq!(
        [listed(&ann, "").await.0, listed(&dan, "").await.0],
        ["3 1", "6 2"]
    );
    for filter in [
        "driverId=dan",
        "contractId=CSHARED",
        &format!("userId={sender}"),
        "status=released",
    ] {
        assert_eq!(listed(&ann, filter).await, (String::new(), 0));
    }
    let staffs_cursor = app.get("/api/v1/escrows?limit=1").await.body["data"]["nextCursor"].take();
    let page = ann
        .get(&format!(
            "/api/v1/escrows?cursor={}",
            staffs_cursor.as_str().unwrap()
        ))
        .await;
    assert_eq!(page.body["data"]["escrows"].as_array().unwrap().len(), 2);
    for bad in [
        "status=gone",
        "overdue=maybe",
        "from=01/02/2026",
        "cursor=x",
        "limit=501",
        "state=locked",
    ] {
        app.get(&format!("/api/v1/escrows?{bad}"))
            .await
            .fails(400, "invalid_request")
            .mentions(bad.split('=').next().unwrap());
    }
}

#[tokio::test]
async fn large_escrows_come_in_short_pages_and_none_is_lost_or_repeated() {
    let world = World::new().await;
    let (app, mut stored) = (world.app().await, Vec::new());
    for number in 0..40 {
        // Each layout has a query of its own, and the two are cut at different places.
        let (state, size) = if number % 2 == 0 {
            ("lockStatus", 300_000)
        } else {
            ("status", 100_000)
        };
        let changes = doc! { state: "disputed", "resolutionNotes": "x".repeat(size) };
        stored.insert(0, held(&world, 1, "ann", changes).await.to_string());
    }

    let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = app
            .get(&format!(
                "/api/v1/escrows?status=disputed&limit=500&cursor={after}"
            ))
            .await;
        assert!(page.is(200).text.len() < 2_500_000);
        let escrows = page.body["data"]["escrows"].as_array().unwrap();
        listed.extend(
            escrows
                .iter()
                .map(|it| it["_id"].as_str().unwrap().to_owned()),
        );
        cursor = page.body["data"]["nextCursor"].as_str().map(str::to_owned);
    }
    assert_eq!(listed, stored);
    for filter in ["", "driverId=ann"] {
        let file = app
            .get(&format!("/api/v1/admin/escrows.csv?{filter}"))
            .await;
        assert_eq!(columns(&file.is(200).text, "id"), stored);
        assert_eq!(figures(&app, filter).await, "funded 40, closing 40");
    }
}

#[tokio::test]
async fn the_reasons_of_corrections_count_towards_a_pages_size() {
    let world = World::new().await;
    let (app, escrows) = (world.app().await, world.escrows(16).await);
    let correct_often = async |escrow: &Escrow| {
        for amount in 1..=20 {
            app.correct(
                escrow,
                json!({ "amount": amount, "reason": "𝄞".repeat(2000) }),
            )
            .await
            .is(200);
        }
    };
    join_all(escrows.iter().map(correct_often)).await;

    let page = app.get("/api/v1/escrows").await;
    assert!(page.is(200).text.len() < 2_500_000 && page.body["data"]["nextCursor"].is_string());
}

#[tokio::test]
async fn a_page_of_escrows_whose_ids_are_text_is_passed_over() {
    let world = World::new().await;
    let (app, oldest) = (world.app().await, world.escrow().await);
    let imported = |n: i64| doc! { "_id": format!("imported-{n}"), "createdAt": bson::DateTime::from_millis(1_750_000_000_000 + n), "notes": "x".repeat(100_000) };
    world
        .collection("escrows")
        .insert_many((0..30).map(imported))
        .await
        .unwrap();

    let page = app.get("/api/v1/escrows").await.is(200).body["data"].clone();

    assert_eq!(
        (&page["escrows"][0]["_id"], &page["unreadable"]),
        (&json!(oldest.to_string()), &json!(30))
    );
}
