//! Statements for each driver or customer, over closed and open time.

use crate::support::{client::funding, statements::*, *};

#[tokio::test]
async fn the_pages_of_groups_come_from_one_reading_and_older_cursors_read_the_books_again() {
    let world = World::new().await;
    let (app, other) = (world.app().await, world.app().await);
    for (amount, driver) in [
        (1, "again"),
        (2, "b"),
        (3, "b b"),
        (4, "c"),
        (5, "é"),
        (6, "b"),
    ] {
        paid(&world, amount, driver, doc! {}).await;
    }
    close(&app, "2025-10-01").await;
    let after = async |cursor: &Value, query: &str| {
        statement(
            &other,
            &format!(
                "groupBy=driver&limit=2&{query}&cursor={}",
                cursor.as_str().unwrap()
            ),
        )
        .await
    };
    let first = statement(&app, &format!("groupBy=driver&limit=2&{OCTOBER}")).await;

    paid(&world, 40, "c", doc! {}).await;
    let second = after(&first["nextCursor"], OCTOBER).await;
    let third = after(&second["nextCursor"], OCTOBER).await;

    assert_eq!(
        [&first, &second, &third].map(group_lines).concat(),
        [
            "again: opening 1, released 1",
            "b: opening 8, released 8",
            "b b: opening 3, released 3",
            "c: opening 4, released 4",
            "é: opening 5, released 5"
        ]
    );
    assert_eq!(
        (line(&third).as_str(), &third["nextCursor"]),
        ("opening 21, released 21", &Value::Null)
    );
    assert_eq!(
        group_lines(&after(&first["nextCursor"], SEPTEMBER).await),
        ["b b: funded 3, closing 3", "c: funded 4, closing 4"]
    );
    // Version 0.3 gave this cursor after the driver "again".
    assert_eq!(
        group_lines(&after(&json!("PmFnYWlu"), OCTOBER).await),
        ["b: opening 8, released 8", "b b: opening 3, released 3"]
    );
    world
        .collection("escrow_drafts")
        .delete_many(doc! {})
        .await
        .unwrap();
    assert_eq!(
        group_lines(&after(&first["nextCursor"], OCTOBER).await),
        [
            "b b: opening 3, released 3",
            "c: opening 4, funded 40, released 44"
        ]
    );
}

#[tokio::test]
async fn drivers_and_customers_read_their_own_statement_and_nobody_elses() {
    let world = World::new().await;
    let app = world.app().await;
    paid(&world, 100, "ann", shares(0, 98, 2)).await;
    let split = held(
        &world,
        50,
        "ann",
        doc! { "lockStatus": "resolved", "resolvedAt": on("10-07") },
    )
    .await;
    world.set("escrows", split.id, shares(20, 29, 1)).await;
    held(&world, 9, "ann", doc! { "amount": "many" }).await;
    let body =
        funding(json!({ "amount": 7, "createDelivery": { "userId": "kiosk", "driverId": "ann" } }));
    let live = app.post("fund", &body).await.is(201).escrow().clone();
    app.release(live["_id"].as_str().unwrap(), "paid")
        .await
        .is(200);
    let delivery: ObjectId = body["deliveryId"].as_str().unwrap().parse().unwrap();
    world
        .set(
            "deliveries",
            delivery,
            doc! { "driverId": "bob", "userId": "stall" },
        )
        .await;
    let own = async |user: &str, role: &str, query: &str| {
        app.acting_as(user, role)
            .get(&format!("/api/v1/statement?{query}"))
            .await
            .is(200)
            .body["data"]
            .clone()
    };

    for closes in [false, true] {
        if closes {
            close(&app, &now()).await;
            world
                .set("deliveries", split.delivery, doc! { "driverId": "bob" })
                .await;
        }
        assert_eq!(
            line(&own("ann", "driver", "").await),
            "funded 157, released 134, refunded 20, fees 3"
        );
        assert_eq!(
            line(&own("ann", "driver", OCTOBER).await),
            "opening 150, released 127, refunded 20, fees 3"
        );
        assert_eq!(line(&own("ann", "driver", "asset=USDC").await), "");
        assert_eq!(
            line(&own("shop", "user", "").await),
            "funded 150, released 127, refunded 20, fees 3"
        );
        assert_eq!(
            line(&own("kiosk", "user", "asset=xlm").await),
            "funded 7, released 7"
        );
        for (stranger, role) in [
            ("bob", "driver"),
            ("stall", "user"),
            ("eve", "user"),
            ("boss", "admin"),
        ] {
            let seen = own(stranger, role, "").await;
            assert_eq!(
                json!([seen["assets"], seen["unreadable"], seen["unreadableIds"]]),
                json!([[], 0, []]),
                "{stranger}"
            );
        }
    }
    app.acting_as("eve", "user")
        .get("/api/v1/statement?driverId=ann")
        .await
        .fails(400, "invalid_request");
    assert_eq!(
        app.with_token(None).get("/api/v1/statement").await.status,
        401
    );
}

#[tokio::test]
async fn a_long_statement_outlasts_the_replacement_of_the_connections() {
    let world = World::new().await;
    let (app, proxy) = world
        .app_behind_proxy(&[("REQUEST_TIMEOUT_MS", "2000")])
        .await;
    let escrow = paid(&world, 100, "ann", doc! {}).await;
    world
        .collection("deliveries")
        .insert_many((0..4500).map(|_| doc! { "driverId": "ann" }))
        .await
        .unwrap();
    let replace_connections = async |count| {
        // The health probe reads that collection too, with `$lte`.
        let _unanswered = proxy.trap_when(
            |request| {
                request.contains("find\0")
                    && request.contains("escrows\0")
                    && !request.contains("$lte\0")
            },
            Effect::HoldRequest,
        );
        app.read(&escrow).await.fails(500, "database_unavailable");
        let replaced = || {
            app.process
                .output()
                .matches("Opened new connections")
                .count()
        };
        eventually("the connections are replaced", async || replaced() >= count).await;
    };
    // Only connections that nothing else holds are closed, and that is not so of the first.
    replace_connections(1).await;
    let first_page = proxy.trap_when(
        |it| it.contains("escrows\0") && it.contains("delivery\0"),
        Effect::HoldReply,
    );
    let time_out = async {
        first_page.sprung().await;
        replace_connections(2).await;
        drop(first_page);
    };

    let (figures, ()) = tokio::join!(figures(&app, "driverId=ann"), time_out);

    assert_eq!(figures, "funded 100, released 100");
}
