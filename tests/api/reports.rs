use bson::Decimal128;

use crate::support::{client::funding, *};

fn day(number: u8) -> bson::DateTime {
    bson::DateTime::parse_rfc3339_str(format!("2026-01-{number:02}T00:00:00Z")).unwrap()
}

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
async fn totals_are_exact_and_count_what_they_leave_out() {
    let world = World::new().await;
    let app = world.app().await;
    let decimal = |digits: &str| digits.parse::<Decimal128>().unwrap();
    let usdc = |mut fields: Document| {
        fields.extend(
            doc! { "asset": Bson::Undefined, "assetCode": "USDC", "assetIssuer": "GISSUER" },
        );
        fields
    };
    for fields in [
        doc! { "amount": 0.1 },
        doc! { "amount": 0.2, "asset": "xlm", "lockStatus": "disputed" },
        doc! { "amount": decimal("999999999999999999999999999.9999999"), "status": "expired" },
        doc! { "amount": 5, "lockStatus": "pending" },
        doc! { "amount": 9_007_199_254_740_993_i64, "lockStatus": "released", "releasedAt": day(1) },
        doc! { "amount": 7, "lockStatus": "refunded", "refundedAt": day(2) },
        usdc(
            doc! { "amount": 100, "status": "released", "releasedAt": day(2), "settlement": { "payerAmount": 0, "payeeAmount": 97.5, "feeAmount": 2.5 } },
        ),
        usdc(
            doc! { "amount": 10, "status": "resolved", "resolvedAt": day(2), "settlement": { "payerAmount": 6, "payeeAmount": 4 } },
        ),
        usdc(doc! { "status": "resolved", "resolvedAt": day(1) }),
        usdc(
            doc! { "status": "resolved", "resolvedAt": day(1), "refundTransactionHash": "without-shares" },
        ),
        doc! { "amount": "ten" },
    ] {
        world.escrow_with(fields, doc! {}).await;
    }
    // The escrow without shares is counted as unreadable, and its funding stays held.
    let expected = |released: &str| {
        json!({ "unreadable": 2, "assets": [
        { "asset": "USDC", "assetIssuer": "GISSUER", "held": "2000", "released": "101.5", "refunded": "6", "fees": "2.5" },
        { "asset": "XLM", "held": "1000000000000000000000000000.2999999", "released": released, "refunded": "7", "fees": "0" },
    ] })
    };

    assert_eq!(
        app.get("/api/v1/admin/totals").await.body["data"],
        expected("9007199254740993")
    );
    assert_eq!(
        app.get("/api/v1/admin/totals?from=2026-01-02&to=2026-01-03")
            .await
            .body["data"],
        expected("0")
    );
    for path in ["totals", "escrows.csv", "status"] {
        app.acting_as("machine", "service")
            .get(&format!("/api/v1/admin/{path}"))
            .await
            .fails(403, "forbidden");
    }
}

#[tokio::test]
async fn the_export_holds_every_row_and_no_formula() {
    let world = World::new().await;
    let app = world.app().await;
    world
        .collection("escrows")
        .insert_many(
            (0..2500).map(|_| doc! { "amount": 1, "lockStatus": "locked", "createdAt": day(1) }),
        )
        .await
        .unwrap();
    let unreadable = world.escrow_with(doc! { "amount": "ten" }, doc! {}).await;
    let hostile = json!({ "fundedBy": "é, \"x\";@SUM(A1)", "transactionHash": "-2+3", "amount": "0.0000001" });
    let id: ObjectId = app.post("fund", &funding(hostile)).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    // Only another writer can store such a code.
    world
        .set("escrows", id, doc! { "asset": "=1+1", "assetCode": "=1+1" })
        .await;

    let file = app
        .request(reqwest::Method::GET, "/api/v1/admin/escrows.csv")
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();

    assert!(file.starts_with("\u{feff}id,status,".as_bytes()) && file.ends_with(b"\r\n"));
    let rows: Vec<std::collections::HashMap<String, String>> = csv::Reader::from_reader(&*file)
        .deserialize()
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows.len(), 2502);
    assert_eq!(
        ["asset", "fundedBy", "fundingHash", "amount"].map(|name| &rows[0][name]),
        ["'=1+1", "é, \"x\";'@SUM(A1)", "'-2+3", "0.0000001"]
    );
    assert_eq!(
        ["id", "status"].map(|name| rows[2501][name].clone()),
        [unreadable.to_string(), "unreadable".into()]
    );
    assert_eq!(
        app.get("/api/v1/admin/escrows.csv?status=released")
            .await
            .text
            .lines()
            .count(),
        1
    );
}

#[tokio::test]
async fn an_export_that_fails_halfway_says_so_and_does_not_end_normally() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    world
        .collection("escrows")
        .insert_many(
            (0..1500).map(|_| doc! { "amount": 1, "lockStatus": "locked", "createdAt": day(1) }),
        )
        .await
        .unwrap();
    // The driver repeats a read once.
    let is_later_page = |request: &str| {
        request.contains("createdAt") && !request.contains("$gte") && !request.contains("$type")
    };
    let _losses = [(); 2].map(|()| proxy.trap_when(is_later_page, Effect::LoseReply));

    let (mut reply, mut file) = (
        app.request(reqwest::Method::GET, "/api/v1/admin/escrows.csv")
            .send()
            .await
            .unwrap(),
        Vec::new(),
    );
    while let Ok(chunk) = reply.chunk().await {
        file.extend(chunk.expect("it ended as if it were whole"));
    }

    assert!(
        String::from_utf8(file)
            .unwrap()
            .lines()
            .last()
            .unwrap()
            .starts_with("INCOMPLETE")
    );
}

#[tokio::test]
async fn the_audit_trail_is_filtered_by_hash_and_time_and_says_why_it_refused() {
    let world = World::new().await;
    let (app, escrows, hash) = (world.app().await, world.escrows(2).await, new_hash());
    app.release(&escrows[0], &format!("0x{hash}")).await.is(200);
    app.release(&escrows[1], &hash.to_uppercase()).await.is(409);
    app.release(&escrows[1], "other").await.is(200);
    world.audit_entry(doc! { "code": "hash_reused" }).await;
    let entries = async |filter: &str| {
        app.get(&format!("/api/v1/admin/audit?{filter}")).await.body["data"]["entries"]
            .as_array()
            .unwrap()
            .clone()
    };

    let by_hash = entries(&format!("transactionHash={hash}")).await;

    assert_eq!(by_hash, entries("").await[1..]);
    assert!(
        by_hash[0]["detail"]
            .as_str()
            .unwrap()
            .contains("already funded or settled")
    );
    assert_eq!(
        entries(&format!("transactionHash={hash}&outcome=success")).await,
        by_hash[1..]
    );
    let refused_at = by_hash[0]["at"].as_str().unwrap();
    assert_eq!(
        [
            entries(&format!("from={refused_at}")).await.len(),
            entries(&format!("to={refused_at}")).await.len()
        ],
        [2, 1]
    );
}
