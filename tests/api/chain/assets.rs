//! How an asset is spelled, and who must name its issuer.

use super::{id_of, usdc_funding};
use crate::support::{client::funding, stellar::*, *};

#[tokio::test]
async fn under_proof_someone_trusted_must_have_named_an_assets_issuer() {
    let (issuer, joined) = (
        address("usdcIssuer"),
        format!("USDC:{}", address("usdcIssuer")),
    );
    for named_by in ["assetIssuer", "asset", "delivery", "STELLAR_ASSETS"] {
        let (world, node, delivery) = (World::new().await, Node::start().await, ObjectId::new());
        let mut app = node.app(&world, &[]).await;
        node.execute(&recorded("fund-1"));
        world
            .insert(
                "deliveries",
                doc! { "_id": delivery, "status": "pending", "userId": "ann" },
            )
            .await;
        let (mut body, exact) = (
            usdc_funding(delivery, "USDC", None),
            usdc_funding(delivery, &joined, None),
        );

        app.post("fund", &body)
            .await
            .fails(422, "transaction_mismatch")
            .mentions("issuer");
        app.acting_as("ann", "user")
            .post("fund", &exact)
            .await
            .fails(403, "forbidden");

        match named_by {
            "assetIssuer" => body["assetIssuer"] = json!(issuer),
            "asset" => body = exact,
            "delivery" => {
                let agreed = doc! { "escrowAsset": { "code": "USDC", "issuer": issuer } };
                world.set("deliveries", delivery, agreed).await;
            }
            _ => app = node.app(&world, &[("STELLAR_ASSETS", &joined)]).await,
        }
        assert_eq!(
            app.post("fund", &body).await.is(201).escrow()["assetIssuer"],
            issuer,
            "{named_by}"
        );
    }
}

#[tokio::test]
async fn under_proof_a_correction_cannot_fund_in_an_asset_without_its_issuer() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    node.execute(&recorded("fund-1"));
    let planned = doc! { "lockStatus": "pending", "amount": 100, "asset": "USDC", "transactions": [], "lockedAt": Bson::Undefined };
    let escrow = world.escrow_with(planned, doc! {}).await;
    let mut changes =
        json!({ "lockStatus": "locked", "contractId": address("escrowContract"), "onChainId": 1 });

    app.correct(&escrow, changes.clone())
        .await
        .fails(422, "transaction_mismatch")
        .mentions("assetIssuer");

    changes["assetIssuer"] = json!(address("usdcIssuer"));
    app.correct(&escrow, changes).await.is(200);
    app.correct(&escrow, json!({ "assetIssuer": "none" }))
        .await
        .fails(422, "transaction_mismatch");
}

#[tokio::test]
async fn every_spelling_of_an_asset_is_the_same_asset_in_fundings_records_filters_and_totals() {
    let (world, issuer) = (World::new().await, address("usdcIssuer"));
    let (app, joined) = (world.app().await, format!("USDC:{issuer}"));
    let mut body = funding(json!({ "asset": joined }));
    let funded = app.post("fund", &body).await;
    assert_eq!(
        [
            &funded.is(201).escrow()["asset"],
            &funded.escrow()["assetIssuer"]
        ],
        ["USDC", issuer]
    );
    (body["asset"], body["assetIssuer"]) = (json!("USDC"), json!(issuer));
    app.post("fund", &body).await.replays();
    for (asset, issuer) in [
        ("usdc", Some(issuer)),
        (&joined, Some(issuer)),
        ("Native", None),
        ("XLM", None),
    ] {
        app.post(
            "fund",
            &funding(json!({ "asset": asset, "assetIssuer": issuer })),
        )
        .await
        .is(201);
    }
    for stored in [joined.as_str(), "native"] {
        world.escrow_with(doc! { "asset": stored }, doc! {}).await;
    }

    let assets = app.totals().await["assets"].take();

    let held: Vec<_> = assets
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["asset"], &it["held"]])
        .collect();
    assert_eq!(held, [["USDC", "4000"], ["XLM", "3000"]]);
    let other = format!("USDC:{}", address("admin"));
    for (filter, count) in [
        ("usdc", 4),
        (&joined, 4),
        (&other, 0),
        ("native", 3),
        ("XLM", 3),
    ] {
        assert_eq!(
            app.listed(&format!("asset={filter}")).await.len(),
            count,
            "{filter}"
        );
    }
}

#[tokio::test]
async fn an_asset_that_cannot_exist_is_refused_in_a_request_and_still_opens_when_it_is_stored() {
    let (world, issuer) = (World::new().await, address("usdcIssuer"));
    let (app, escrow) = (
        world.app().await,
        world.escrow_with(doc! { "asset": "XLM." }, doc! {}).await,
    );
    let joined = format!("USDC:{issuer}");
    let codes = [
        "XLM.",
        "US DC",
        "THIRTEENCHARS",
        "ÜSD",
        "USDC:",
        &format!(":{issuer}"),
        &format!("native:{issuer}"),
    ];
    let conflicts = [
        (joined.as_str(), Some(address("admin"))),
        ("native", Some(issuer)),
    ];
    for (asset, issuer) in codes.map(|code| (code, None)).into_iter().chain(conflicts) {
        let named = json!({ "asset": asset, "assetIssuer": issuer });
        app.post("fund", &funding(named.clone()))
            .await
            .fails(400, "invalid_request")
            .mentions("asset");
        app.correct(&escrow, named)
            .await
            .fails(400, "invalid_request")
            .mentions("asset");
    }
    for path in ["escrows", "admin/escrows.csv", "admin/statement"] {
        let reply = app.get(&format!("/api/v1/{path}?asset=XLM.")).await;
        reply
            .fails(400, "invalid_request")
            .mentions("1 to 12 letters and digits");
    }

    assert_eq!(
        app.release(&escrow, "hash").await.is(200).escrow()["asset"],
        "XLM."
    );
    app.post("fund", &funding(json!({ "asset": "TWELVECHARS1" })))
        .await
        .is(201);
}

#[tokio::test]
async fn a_correction_reads_an_asset_as_a_funding_does_and_can_take_an_issuer_away() {
    let (world, wrong, right) = (World::new().await, address("admin"), address("usdcIssuer"));
    let app = world.app().await;
    for (funded_in, changes, expected) in [
        ("XLM", json!({ "asset": "native" }), json!(["XLM", null])),
        ("XLM", json!({ "asset": "XLM" }), json!(["XLM", null])),
        ("USDC", json!({ "asset": "native" }), json!(["XLM", null])),
        (
            "USDC",
            json!({ "assetIssuer": "none" }),
            json!(["USDC", null]),
        ),
        (
            "USDC",
            json!({ "asset": format!("USDC:{right}") }),
            json!(["USDC", right]),
        ),
    ] {
        let body = funding(json!({ "asset": funded_in, "assetIssuer": wrong }));
        let id = id_of(app.post("fund", &body).await.is(201));

        let reply = app.correct(&id, changes.clone()).await;

        let escrow = reply.is(200).escrow();
        assert_eq!(
            json!([escrow["asset"], escrow["assetIssuer"]]),
            expected,
            "{changes}"
        );
        assert_eq!(app.read(&id).await.escrow(), escrow);
    }
}
