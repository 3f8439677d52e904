//! A statement's figures, groups and filters, and who may read them.

use crate::support::{
    client::funding,
    statements::{FIGURES, labelled, on, statement},
    *,
};

/// Each asset's code and its labelled figures.
fn lines(assets: &Value) -> Vec<String> {
    let assets = assets.as_array().unwrap().iter();
    assets
        .map(|asset| {
            let code = asset["asset"].as_str().unwrap();
            format!("{code}: {}", labelled(asset, &FIGURES))
        })
        .collect()
}

#[tokio::test]
async fn a_month_adds_up_in_the_statement_its_groups_and_its_file_and_a_correction_leaves_it_alone()
{
    let world = World::new().await;
    let app = world.app().await;
    let shares = doc! { "payerAmount": 60, "payeeAmount": 39, "feeAmount": 1 };
    let mut escrows = Vec::new();
    for (mut escrow, funded, driver) in [
        (
            doc! { "amount": 0.1, "lockStatus": "released", "releasedAt": on("03-01") },
            "02-10",
            "ann",
        ),
        (
            doc! { "amount": 0.2, "status": "released", "releasedAt": on("04-01") },
            "03-10",
            "ann",
        ),
        (
            doc! { "amount": 100, "lockStatus": "resolved", "resolvedAt": on("03-20"), "settlement": shares },
            "03-11",
            "＝bob",
        ),
        (
            doc! { "amount": 5, "lockStatus": "refunded", "refundedAt": on("02-20") },
            "02-01",
            "cy",
        ),
        (
            doc! { "amount": 7, "asset": "USDC", "assetIssuer": "GA", "lockedAt": on("06-01") },
            "01-01",
            "",
        ),
        (
            doc! { "amount": 8, "asset": "usdc", "assetIssuer": "GB" },
            "03-31",
            "",
        ),
        (
            doc! { "lockStatus": "resolved", "resolvedAt": on("03-05"), "refundTransactionHash": "without-shares" },
            "03-01",
            "ann",
        ),
        (doc! { "amount": "many" }, "03-01", "ann"),
    ] {
        escrow.insert(
            "lockedAt",
            escrow
                .get_datetime("lockedAt")
                .copied()
                .unwrap_or(on(funded)),
        );
        escrow.insert(
            "transactions",
            vec![doc! { "type": "fund", "hash": new_hash(), "recordedAt": on(funded) }],
        );
        escrows.push(
            world
                .escrow_with(escrow, doc! { "driverId": driver, "userId": "shop" })
                .await,
        );
    }
    let (finance, march) = (
        app.acting_as("accountant", "finance"),
        "from=2025-03-01&to=2025-04-01",
    );

    let whole = statement(&finance, &format!("{march}&steps=31")).await;

    assert_eq!(
        lines(&whole["assets"]),
        [
            "USDC: opening 7, closing 7",
            "USDC: funded 8, closing 8",
            "XLM: opening 0.1, funded 1100.2, released 39.1, refunded 60, fees 1, closing 1000.2"
        ]
    );
    assert_eq!(
        (&whole["assets"][2]["held"][11], &whole["unreadable"]),
        (&json!("1100.2"), &json!(2))
    );
    assert!(
        escrows[6..]
            .iter()
            .all(|it| whole["unreadableIds"].to_string().contains(&it.to_string()))
    );
    assert_eq!(
        lines(&statement(&finance, &format!("{march}&driverId=ann&asset=xlm")).await["assets"]),
        ["XLM: opening 0.1, funded 1000.2, released 0.1, closing 1000.2"]
    );
    let (mut groups, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = statement(
            &finance,
            &format!("{march}&groupBy=driver&limit=1&cursor={after}"),
        )
        .await;
        groups.push(format!(
            "{} {}",
            page["groups"][0]["id"],
            lines(&page["groups"][0]["assets"]).len()
        ));
        cursor = page["nextCursor"].as_str().map(str::to_owned);
    }
    assert_eq!(groups, ["null 2", r#""ann" 1"#, r#""＝bob" 1"#]);
    let file = finance
        .get(&format!("/api/v1/admin/movements.csv?{march}"))
        .await
        .text;
    let mut rows: Vec<String> = file
        .lines()
        .skip(1)
        .map(|row| Vec::from_iter(row.split(','))[1..3].join(" "))
        .collect();
    rows.sort();
    assert_eq!(
        rows.join(", "),
        "fee 1, funded 0.2, funded 100, funded 1000, funded 8, refunded 60, released 0.1, released 39, unreadable , unreadable "
    );
    assert!(
        file.contains(",shop,'＝bob,")
            && finance
                .get("/api/v1/admin/escrows.csv")
                .await
                .text
                .contains(",shop,'＝bob\r\n")
    );

    // This reverses the funding and the release of 0.1, and books a funding of 3.
    app.correct(&escrows[0], json!({ "lockStatus": "locked", "amount": 3 }))
        .await
        .is(200);
    app.refund(&escrows[0], "back").await.is(200);
    assert_eq!(
        statement(&finance, &format!("{march}&steps=31")).await,
        whole
    );
    assert_eq!(
        lines(&statement(&finance, "from=2025-04-01&asset=XLM").await["assets"]),
        ["XLM: opening 1000.2, funded 2.9, released 0.1, refunded 3, closing 1000"]
    );

    // Shares that were missing are booked on the day on which they are given. Their funding stays in March.
    app.correct(&escrows[6], json!({ "payerAmount": 300 }))
        .await
        .is(200);
    assert_eq!(
        statement(&finance, &format!("{march}&steps=31")).await["assets"],
        whole["assets"]
    );
    assert_eq!(
        lines(&statement(&finance, "from=2025-04-01&asset=XLM").await["assets"]),
        ["XLM: opening 1000.2, funded 2.9, released 700.1, refunded 303"]
    );
}

#[tokio::test]
async fn finance_reads_the_books_and_changes_nothing_and_no_unknown_filter_is_ignored() {
    let world = World::new().await;
    let (app, escrow) = (
        world.app().await,
        world
            .escrow_with(doc! {}, doc! { "userId": "accountant" })
            .await,
    );
    let (status, token) = app::run(
        &["token", "--role", "finance", "--user", "accountant"],
        &[("JWT_SECRET", client::SECRET)],
    )
    .await;
    assert_eq!(status, 0);
    let finance = app.with_token(Some(token.trim()));

    finance.read(world.escrow().await).await.is(200);
    assert_eq!(finance.listed("").await.len(), 2);
    for route in [
        "totals",
        "statement",
        "escrows.csv",
        "movements.csv",
        "audit",
        "discrepancies",
        "status",
    ] {
        finance.get(&format!("/api/v1/admin/{route}")).await.is(200);
        finance
            .get(&format!("/api/v1/admin/{route}?colour=red"))
            .await
            .fails(400, "invalid_request")
            .mentions("colour");
        app.acting_as("indexer", "service")
            .get(&format!("/api/v1/admin/{route}"))
            .await
            .fails(403, "forbidden");
    }
    for route in [
        "admin/locks",
        "admin/locks/history",
        "admin/webhooks",
        "events",
    ] {
        finance
            .get(&format!("/api/v1/{route}"))
            .await
            .fails(403, "forbidden");
        app.get(&format!("/api/v1/{route}?colour=red"))
            .await
            .fails(400, "invalid_request");
    }
    for action in ["fund", "release", "refund", "resolve", "correct"] {
        finance
            .post(action, &funding(json!({ "escrowId": escrow.to_string() })))
            .await
            .fails(403, "forbidden");
    }
    finance
        .delete(&format!("/api/v1/admin/locks/{escrow}"))
        .await
        .fails(403, "forbidden");
    finance
        .admin_post(
            &format!("discrepancies/{escrow}/acknowledge"),
            &json!({ "note": "x" }),
        )
        .await
        .fails(403, "forbidden");
    world.assert_untouched(&escrow).await;
    let large = app
        .post(
            "fund",
            &funding(json!({ "amount": "922337203685.4775807" })),
        )
        .await;
    assert_eq!(large.escrow()["amountText"], "922337203685.4775807");
}

#[tokio::test]
async fn a_large_customer_gets_whole_results_in_order_and_a_page_reads_few_documents() {
    let world = World::new().await;
    // One caller's pages take turns, and on a busy machine the last would give up waiting for its own.
    let app = world.app_with(&[("REQUEST_TIMEOUT_MS", "60000")]).await;
    let ids: Vec<ObjectId> = (0..6000).map(|_| ObjectId::new()).collect();
    let deliveries = (0..).zip(&ids).map(|(n, id)| doc! { "_id": id, "userId": if n % 4 == 0 { "other" } else { "large" }, "driver": format!("d{}", n % 1000) });
    // The oldest delivery has the newest escrow.
    let escrows = (0..).zip(&ids).map(|(n, id)| doc! { "_id": id, "delivery": id, "amount": 1, "asset": "XLM", "lockStatus": "locked", "createdAt": on("01-01").saturating_add_millis(-n) });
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
    let (large, theirs) = (
        app.acting_as("large", "user"),
        Vec::from_iter(
            (0..)
                .zip(&ids)
                .filter(|(n, _)| n % 4 != 0)
                .map(|(_, id)| id.to_hex()),
        ),
    );

    assert_eq!(large.listed("").await, theirs);
    assert_eq!(large.listed("driverId=d1").await.len(), 6);
    assert_eq!(large.listed("userId=other").await.len(), 0);
    let file = app
        .get("/api/v1/admin/escrows.csv?userId=large&status=locked")
        .await
        .text;
    assert_eq!(
        Vec::from_iter(file.lines().skip(1).map(|row| &row[..24])),
        theirs
    );
    assert_eq!(
        statement(&app, "userId=large").await["assets"][0]["closing"],
        "4500"
    );

    world.db.run_command(doc! { "profile": 2 }).await.unwrap();
    let pages = futures_util::future::join_all((0..16).map(|_| large.get("/api/v1/escrows"))).await;
    world.db.run_command(doc! { "profile": 0 }).await.unwrap();
    for page in &pages {
        page.is(200);
    }
    let profile = world.db.collection::<Document>("system.profile");
    let sum = profile
        .aggregate([doc! { "$group": { "_id": 1, "examined": { "$sum": "$docsExamined" } } }])
        .await
        .unwrap();
    let examined = futures_util::TryStreamExt::try_collect::<Vec<_>>(sum)
        .await
        .unwrap()[0]
        .get_i32("examined")
        .unwrap();
    assert!((1..16 * 400).contains(&examined), "{examined}");
}
