//! Closing a period, which then never changes.

use std::collections::HashSet;

use super::periods;
use crate::support::{statements::*, *};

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
            [
                "funded 290, closing 290",
                "opening 290, released 288, fees 2"
            ]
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

        background_pass(&world).await;

        assert_eq!(closed_time().await, as_closed);
        assert_eq!(
            by_driver(&app, OCTOBER).await,
            [
                "ann: opening 190, released 190",
                "bob: opening 100, released 98, fees 2"
            ]
        );
        assert_eq!(
            by_driver(&app, NOVEMBER).await,
            [
                "ann: released -30, refunded 30",
                "bob: funded -100, released -98, fees -2",
                "cy: funded 200, released 200"
            ]
        );
        assert_eq!(
            columns(&file(&app, "driverId=cy").await, "at type movedAt"),
            [
                "2025-11-01T00:00:00.000Z funded 2025-09-03T00:00:00.000Z",
                "2025-11-01T00:00:00.000Z released 2025-10-06T00:00:00.000Z"
            ]
        );
        assert_eq!(
            line(&close(&app, "2025-12-01").await),
            "funded 100, released 72, refunded 30, fees -2"
        );
        assert_eq!(columns(&file(&app, "from=2025-12-01").await, "id"), [""; 0]);
        assert_eq!(
            figures(&app, "").await,
            "funded 390, released 360, refunded 30"
        );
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
        (0, "opening 100, released 100".into())
    );
    close(&app, "2025-11-01").await;
    assert_eq!(with_digest().await, 1);

    world.set("escrows", escrow.id, doc! { "amount": 70 }).await;
    assert_eq!(
        line(&close(&app, "2025-12-01").await),
        "funded -30, released -30"
    );
    world
        .set("escrows", escrow.id, doc! { "amount": 100 })
        .await;
    background_pass(&world).await;
    assert_eq!(
        figures(&app, "from=2025-12-01").await,
        "funded 30, released 30"
    );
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
        ["funded 100, closing 100"; 2]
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
