//! Closing the books.

use std::collections::HashSet;

use futures_util::future::join_all;

use crate::support::{statements::*, stellar::*, *};

async fn periods(client: &Client, query: &str) -> Value {
    client
        .get(&format!("/api/v1/admin/periods?{query}"))
        .await
        .is(200)
        .body["data"]
        .clone()
}

#[tokio::test]
async fn a_closed_month_never_changes_and_later_news_counts_at_the_start_of_open_time() {
    for world in World::both().await {
        let app = world.app().await;
        let reassigned = paid(&world, 120, "ann", doc! {}).await;
        let resolved = paid(&world, 70, "ann", doc! {}).await;
        let deleted = paid(&world, 100, "bob", shares(0, 98, 2)).await;
        let (september, october) = (
            close(&app, "2025-10-01").await,
            close(&app, "2025-11-01").await,
        );
        assert_eq!(
            [line(&september), line(&october)],
            ["0 290 0 0 0 0 290", "290 0 288 0 2 0 0"]
        );
        let closed_time = async || {
            let mut seen = vec![
                period_file(&app, &september).await,
                period_file(&app, &october).await,
            ];
            for query in [
                OCTOBER,
                "from=2025-10-05&to=2025-10-07",
                "to=2025-11-01&driverId=ann",
            ] {
                seen.push(
                    statement(&app, &format!("{query}&groupBy=driver"))
                        .await
                        .to_string(),
                );
                seen.extend([
                    statement(&app, query).await.to_string(),
                    file(&app, query).await,
                ]);
            }
            seen
        };
        let as_closed = closed_time().await;

        paid(&world, 200, "cy", doc! {}).await;
        world
            .set(
                "deliveries",
                reassigned.delivery,
                doc! { "driverId": "dan", "trackingNumber": "new" },
            )
            .await;
        world
            .set(
                "escrows",
                resolved.id,
                doc! { "lockStatus": "resolved", "resolvedAt": on("10-20") },
            )
            .await;
        world.set("escrows", resolved.id, shares(30, 40, 0)).await;
        for (collection, id) in [("escrows", deleted.id), ("deliveries", deleted.delivery)] {
            world
                .collection(collection)
                .delete_one(doc! { "_id": id })
                .await
                .unwrap();
        }

        assert_eq!(closed_time().await, as_closed);
        assert_eq!(
            by_driver(&app, OCTOBER).await,
            ["ann 190 0 190 0 0 0 0", "bob 100 0 98 0 2 0 0"]
        );
        assert_eq!(
            by_driver(&app, NOVEMBER).await,
            [
                "ann 0 0 -30 30 0 0 0",
                "bob 0 -100 -98 0 -2 0 0",
                "cy 0 200 200 0 0 0 0"
            ]
        );
        assert_eq!(
            columns(&file(&app, "driverId=cy").await, "at type movedAt"),
            [
                "2025-11-01T00:00:00.000Z funded 2025-09-03T00:00:00.000Z",
                "2025-11-01T00:00:00.000Z released 2025-10-06T00:00:00.000Z"
            ]
        );
        assert_eq!(line(&close(&app, "2025-12-01").await), "0 100 72 30 -2 0 0");
        assert_eq!(columns(&file(&app, "from=2025-12-01").await, "id"), [""; 0]);
        assert_eq!(figures(&app, "").await, "0 390 360 30 0 0 0");
        let ids = columns(&file(&app, "").await, "id");
        assert_eq!(HashSet::<&String>::from_iter(&ids).len(), ids.len());
    }
}

#[tokio::test]
async fn an_escrow_that_is_edited_and_put_back_exactly_counts_in_each_period() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, paid(&world, 100, "ann", doc! {}).await);
    let with_digest = async || {
        world
            .all(
                "escrow_period_rows",
                doc! { "recordDigest": { "$exists": true } },
            )
            .await
            .len()
    };

    // The release is still open, so September's row must not vouch for the whole record.
    close(&app, "2025-10-01").await;
    assert_eq!(
        (with_digest().await, figures(&app, OCTOBER).await),
        (0, "100 0 100 0 0 0 0".into())
    );
    close(&app, "2025-11-01").await;
    assert_eq!(with_digest().await, 1);

    world.set("escrows", escrow.id, doc! { "amount": 70 }).await;
    assert_eq!(line(&close(&app, "2025-12-01").await), "0 -30 -30 0 0 0 0");
    world
        .set("escrows", escrow.id, doc! { "amount": 100 })
        .await;
    assert_eq!(figures(&app, "from=2025-12-01").await, "0 30 30 0 0 0 0");
}

#[tokio::test]
async fn a_close_is_previewed_made_once_audited_and_listed() {
    let world = World::new().await;
    let app = world.app().await;
    let (finance, body) = (
        app.acting_as("accountant", "finance"),
        json!({ "to": "2025-10-01", "note": "Third quarter" }),
    );
    paid(&world, 100, "ann", doc! {}).await;
    let unreadable = held(&world, 1, "ann", doc! { "amount": "many" }).await;

    let preview = finance
        .admin_post("periods?dryRun=true", &body)
        .await
        .is(200)
        .body["data"]
        .clone();
    assert_eq!(
        json!([
            preview["dryRun"],
            preview["period"]["id"],
            preview["period"]["checksum"]
        ]),
        json!([true, null, null])
    );
    assert_eq!(periods(&finance, "").await["periods"], json!([]));
    assert_eq!(world.all("escrow_period_rows", doc! {}).await, []);
    let first = finance.admin_post("periods", &body).await.is(201).body["data"]["period"].clone();

    assert_eq!(
        [line(&preview["period"]), line(&first)],
        ["0 100 0 0 0 0 100"; 2]
    );
    assert_eq!(
        json!(
            [
                "from",
                "to",
                "closedBy",
                "note",
                "openDiscrepancies",
                "unreadable",
                "unreadableIds"
            ]
            .map(|it| &first[it])
        ),
        json!([
            null,
            "2025-10-01T00:00:00.000Z",
            "accountant",
            "Third quarter",
            0,
            1,
            [unreadable.to_string()]
        ])
    );
    let (second, third) = (
        close(&app, "2025-11-01").await,
        close(&app, "2025-12-01").await,
    );
    assert_eq!(
        (&second["from"], line(&third)),
        (&first["to"], String::new())
    );
    assert_eq!(
        columns(&period_file(&finance, &first).await, "type"),
        ["funded"]
    );
    assert_eq!(
        columns(&period_file(&finance, &third).await, "type"),
        [""; 0]
    );
    assert_eq!(
        ask_to_close(&app, "2025-10-01T02:00:00+02:00")
            .await
            .replays()
            .body["data"]["period"],
        first
    );
    let entries = world
        .all("escrow_audit", doc! { "action": "close_period" })
        .await;
    let closers = entries.iter().map(|it| {
        it.get_document("caller")
            .unwrap()
            .get_str("userId")
            .unwrap()
    });
    assert_eq!(
        Vec::from_iter(closers),
        ["accountant", "operator", "operator"]
    );

    let page = periods(&finance, "limit=2").await;
    assert_eq!(page["periods"], json!([third, second]));
    let last_page = periods(
        &finance,
        &format!("limit=2&cursor={}", page["nextCursor"].as_str().unwrap()),
    )
    .await;
    assert_eq!(last_page, json!({ "periods": [first], "nextCursor": null }));
    let read = finance
        .get(&format!(
            "/api/v1/admin/periods/{}",
            first["id"].as_str().unwrap()
        ))
        .await;
    assert_eq!(read.is(200).body["data"]["period"], first);
}

#[tokio::test]
async fn a_close_that_is_senseless_too_late_or_not_the_callers_to_make_is_refused() {
    let world = World::new().await;
    let app = world.app().await;
    let period = close(&app, "2025-10-01").await;
    let (id, unknown) = (period["id"].as_str().unwrap(), ObjectId::new());

    for (body, status, code, text) in [
        (json!({}), 400, "invalid_request", "to is required"),
        (
            json!({ "to": "October" }),
            400,
            "invalid_request",
            "RFC 3339",
        ),
        (
            json!({ "to": "2999-01-01" }),
            400,
            "invalid_request",
            "future",
        ),
        (
            json!({ "to": "2025-11-01", "dryRun": true }),
            400,
            "invalid_request",
            "dryRun",
        ),
        (
            json!({ "to": "2025-11-01", "note": "x".repeat(2001) }),
            400,
            "invalid_request",
            "note",
        ),
        (
            json!({ "to": "2025-09-30" }),
            409,
            "period_closed",
            "2025-10-01",
        ),
    ] {
        for path in ["periods", "periods?dryRun=true"] {
            app.admin_post(path, &body)
                .await
                .fails(status, code)
                .mentions(text);
        }
    }
    app.admin_post("periods?dryrun=true", &json!({ "to": "2025-11-01" }))
        .await
        .fails(400, "invalid_request");
    for (path, status, code) in [
        (format!("/{unknown}"), 404, "period_not_found"),
        (format!("/{unknown}/movements.csv"), 404, "period_not_found"),
        ("/first".to_owned(), 400, "invalid_request"),
        (format!("?cursor={unknown}"), 400, "invalid_request"),
        (
            format!("/{id}/movements.csv?driverId=ann"),
            400,
            "invalid_request",
        ),
    ] {
        app.get(&format!("/api/v1/admin/periods{path}"))
            .await
            .fails(status, code);
    }
    for role in ["service", "user", "driver"] {
        let caller = app.acting_as("someone", role);
        ask_to_close(&caller, "2025-11-01")
            .await
            .fails(403, "forbidden");
        for path in [
            String::new(),
            format!("/{id}"),
            format!("/{id}/movements.csv"),
        ] {
            caller
                .get(&format!("/api/v1/admin/periods{path}"))
                .await
                .fails(403, "forbidden");
        }
    }
    assert_eq!(
        ask_to_close(&app.with_token(None), "2025-11-01")
            .await
            .status,
        401
    );
    assert_eq!(
        app.delete(&format!("/api/v1/admin/periods/{id}"))
            .await
            .status,
        405
    );
    assert_eq!(periods(&app, "").await["periods"], json!([period]));
}

#[tokio::test]
async fn a_follower_that_is_behind_has_reached_its_last_event_however_slowly_ledgers_have_closed_since()
 {
    let node = Node::start().await;
    // Funded on 21 September. Ledgers of 5 s would put the cursor within the last day.
    node.publish(&recorded("fund-1"));

    assert_one_page_reaches_september(&node).await;
}

#[tokio::test]
async fn a_follower_that_is_behind_and_has_met_no_event_has_reached_the_nodes_oldest_ledger() {
    let node = Node::start().await;
    // 21 September.
    node.ledger.lock().unwrap().oldest_close_time = Some("1790000000");

    assert_one_page_reaches_september(&node).await;
}

async fn assert_one_page_reaches_september(node: &Node) {
    let world = World::new().await;
    node.ledger.lock().unwrap().latest = 20_000;
    let proxy = Proxy::to(node.url.rsplit(':').next().unwrap().parse().unwrap()).await;
    let _later_pages = [(); 20].map(|()| proxy.trap("cursor", Effect::HoldRequest));
    let app = node
        .app(
            &world,
            &[(
                "STELLAR_RPC_URL",
                &format!("http://127.0.0.1:{}", proxy.port),
            )],
        )
        .await;
    eventually("one page is read", async || {
        app.get("/api/v1/admin/status").await.body["data"]["chain"]["lagLedgers"].is_u64()
    })
    .await;

    ask_to_close(&app, "2026-10-01")
        .await
        .fails(409, "follower_behind");
    close(&app, "2026-09-01").await;
}

#[tokio::test]
async fn under_proof_a_close_waits_for_the_follower_and_a_late_report_counts_after_it() {
    let (world, node) = (World::new().await, Node::start().await);
    node.suffer(Some(Trouble::Answers(503, String::new())));
    let app = node.app(&world, &[]).await;
    let refused = ask_to_close(&app, "2026-10-01").await;
    assert!(
        refused
            .fails(409, "follower_behind")
            .header("retry-after")
            .is_some()
    );

    node.suffer(None);
    let (escrow, _) = node.fund(&app, 1).await;
    node.publish(&recorded("fund-2"));
    node.followed(&world).await;
    app.discrepancies_become(&["unrecorded_funding 2"]).await;
    let september = close(&app, "2026-10-01").await;
    node.execute(&recorded("release-1"));
    app.release(escrow, &recorded("release-1").hash)
        .await
        .is(200);

    assert_eq!(
        (line(&september).as_str(), &september["openDiscrepancies"]),
        ("0 100 0 0 0 0 100", &json!(1))
    );
    assert_eq!(figures(&app, "to=2026-10-01").await, line(&september));
    let late = "2026-10-01T00:00:00.000Z 2026-09-21T15:40:10.000Z";
    assert_eq!(
        columns(
            &file(&app, "from=2026-10-01").await,
            "at movedAt type signedAmount payeeAddress"
        ),
        [
            format!("{late} released -97.5 {}", address("driver")),
            format!("{late} fee -2.5")
        ]
    );
}

#[tokio::test]
async fn closes_beside_live_releases_count_each_of_them_once() {
    for world in World::both().await {
        let (app, escrows) = (world.app().await, world.escrows(40).await);
        let mut closed = Vec::new();

        for batch in escrows.chunks(10) {
            app.release(&batch[0], &new_hash()).await.is(200);
            let releases = Vec::from_iter(
                batch[1..]
                    .iter()
                    .map(|it| app.begin_release(it, &new_hash())),
            );
            tokio::task::yield_now().await;
            closed.push(close(&app, &now()).await);
            for reply in join_all(releases).await {
                reply.unwrap().unwrap().is(200);
            }
        }

        let end = now();
        eventually("the clock has moved on", async || now() != end).await;
        closed.push(close(&app, &now()).await);
        let (mut balance, mut released) = (json!("0"), Vec::new());
        for period in &closed {
            assert_eq!(period["assets"][0]["opening"], balance);
            balance = period["assets"][0]["closing"].clone();
            let rows = columns(&period_file(&app, period).await, "type amount escrow");
            released.extend(rows.into_iter().filter(|row| !row.starts_with("funded")));
        }
        let mut expected = Vec::from_iter(escrows.iter().map(|it| format!("released 1000 {it}")));
        released.sort();
        expected.sort();
        assert_eq!((balance, released), (json!("0"), expected));
    }
}

/// Holds the insert of a period, which follows those of its rows.
fn hold_commit(proxy: &Proxy) -> proxy::Trap {
    proxy.trap_when(
        |request| request.contains("insert\0") && request.contains("escrow_periods\0"),
        Effect::HoldRequest,
    )
}

#[tokio::test]
async fn a_close_that_another_instance_overtakes_replays_follows_or_is_refused() {
    for world in World::both().await {
        let ((slow, proxy), fast) = (world.app_behind_proxy(&[]).await, world.app().await);
        paid(&world, 100, "ann", doc! {}).await;
        let race = async |loser: &str, winner: &str| {
            let commit = hold_commit(&proxy);
            let overtake = async {
                commit.sprung().await;
                let period = close(&fast, winner).await;
                drop(commit);
                period
            };
            tokio::join!(ask_to_close(&slow, loser), overtake)
        };

        let (same, first) = race("2025-09-10", "2025-09-10").await;
        let (later, second) = race("2025-10-10", "2025-10-01").await;
        let (earlier, fourth) = race("2025-11-01", "2025-12-01").await;

        assert_eq!(same.replays().body["data"]["period"], first);
        let third = &later.is(201).body["data"]["period"];
        assert_eq!(
            (&third["from"], line(third).as_str()),
            (&second["to"], "100 0 100 0 0 0 0")
        );
        earlier.fails(409, "period_closed");
        assert_eq!(
            periods(&slow, "").await["periods"],
            json!([fourth, third, second, first])
        );
        assert_eq!(
            columns(&period_file(&slow, &first).await, "type amount"),
            ["funded 100"]
        );
        assert_eq!(
            columns(&period_file(&fast, third).await, "type amount"),
            ["released 100"]
        );
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(
            world
                .all("escrow_audit", doc! { "action": "close_period" })
                .await
                .len(),
            4
        );
    }
}

#[tokio::test]
async fn a_close_that_is_overtaken_while_it_writes_its_rows_replays_the_winner() {
    for world in World::both().await {
        let ((slow, proxy), fast) = (world.app_behind_proxy(&[]).await, world.app().await);
        paid(&world, 100, "ann", doc! {}).await;
        // The winner removes the rows that are stored by then, and misses those that come later.
        for (to, effect, row) in [
            ("2025-10-01", Effect::HoldReply, "funded 100"),
            ("2025-11-01", Effect::HoldRequest, "released 100"),
        ] {
            let rows = proxy.trap_when(
                |request| request.contains("insert\0") && request.contains("escrow_period_rows\0"),
                effect,
            );
            let overtake = async {
                rows.sprung().await;
                let period = close(&fast, to).await;
                drop(rows);
                period
            };

            let (loser, winner) = tokio::join!(ask_to_close(&slow, to), overtake);

            assert_eq!(loser.replays().body["data"]["period"], winner);
            assert_eq!(
                columns(&period_file(&slow, &winner).await, "type amount"),
                [row]
            );
        }
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
    }
}

#[tokio::test]
async fn the_rows_of_a_close_that_died_never_count_and_the_next_close_removes_them() {
    for world in World::both().await {
        let ((mut killed, proxy), app) = (world.app_behind_proxy(&[]).await, world.app().await);
        let escrow = paid(&world, 100, "ann", doc! {}).await;
        let commit = hold_commit(&proxy);
        let request = killed.request(reqwest::Method::POST, "/api/v1/admin/periods");
        let closing = tokio::spawn(Reply::to(request.json(&json!({ "to": "2025-11-01" }))));
        commit.sprung().await;
        killed.process.kill();
        proxy.cut();
        closing.await.unwrap().unwrap_err();
        let left_behind = world.all("escrow_period_rows", doc! {}).await;
        assert_eq!(left_behind.len(), 2);

        world.set("escrows", escrow.id, doc! { "amount": 60 }).await;

        assert_eq!(periods(&app, "").await["periods"], json!([]));
        assert_eq!(figures(&app, OCTOBER).await, "60 0 60 0 0 0 0");
        let period = close(&app, "2025-11-01").await;
        assert_eq!(
            columns(&period_file(&app, &period).await, "type amount"),
            ["funded 60", "released 60"]
        );
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(figures(&app, "").await, "0 60 60 0 0 0 0");

        // A rival's rows may also arrive after the winner has cleared up.
        let rows = world.collection("escrow_period_rows");
        rows.insert_many(&left_behind).await.unwrap();
        close(&app, "2025-12-01").await;
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(
            columns(&period_file(&app, &period).await, "type amount"),
            ["funded 60", "released 60"]
        );
    }
}

#[tokio::test]
async fn a_close_that_is_repeated_with_another_note_is_refused() {
    let world = World::new().await;
    let app = world.app().await;
    let with_note = |note: &str| json!({ "to": "2025-10-01", "note": note });
    app.admin_post("periods", &with_note("September"))
        .await
        .is(201);

    app.admin_post("periods", &with_note("Audited"))
        .await
        .fails(409, "period_closed")
        .mentions("note");
    app.admin_post("periods", &with_note("September"))
        .await
        .replays();
    ask_to_close(&app, "2025-10-01").await.replays();
}
