//! A tie needs the right asset, and a funding that is what its escrow claims.

use super::*;

#[tokio::test]
async fn check_says_that_listing_the_assets_mends_an_escrow_that_lacks_only_an_issuer() {
    let (world, node) = chain().await;
    let untied_line = async || {
        let (_, output) = world.run_with(&["check"], &node.full_proof()).await;
        let line = output.lines().find(|line| line.contains("Cannot be tied"));
        line.unwrap().to_owned()
    };
    let without_issuer = async |escrow: &Escrow| {
        let nothing_agreed = doc! { "escrowAsset": null };
        world
            .set("deliveries", escrow.delivery, nothing_agreed)
            .await;
    };
    let escrow = unnumbered(&world, "100", doc! {}).await;
    without_issuer(&escrow).await;
    let line = untied_line().await;
    assert!(
        line.contains("correction") && !line.contains("STELLAR_ASSETS"),
        "{line}"
    );

    node.forgets(&hundred(1));
    let line = untied_line().await;
    assert!(line.contains("setting STELLAR_ASSETS mends"), "{line}");
    assert!(!line.contains("correction"), "{line}");

    let stray = unnumbered(&world, "7", doc! {}).await;
    without_issuer(&stray).await;
    let line = untied_line().await;
    assert!(
        line.contains("1 lack only an issuer") && line.contains("correction"),
        "{line}"
    );

    let assets = format!("USDC:{}", address("usdcIssuer"));
    assert_untied(&world, &node, &[("STELLAR_ASSETS", &assets)], &[&stray]).await;
}

/// The escrow gets no number from `check`, the search, the follower, or a report of `settlement`.
async fn assert_no_route_ties(
    world: &World,
    node: &Node,
    settings: app::Settings<'_>,
    escrow: &Escrow,
    settlement: &ChainTransaction,
) {
    assert_untied(world, node, settings, &[escrow]).await;

    // The witness shows when the search is done, and names its own issuer.
    node.forgets(&recorded("fund-11"));
    let issuer = doc! { "assetIssuer": address("usdcIssuer") };
    let witness = unnumbered(world, AMOUNTS[11], issuer.clone()).await;
    let app = node.app(world, settings).await;
    is_tied(&app, &witness, 11).await;

    node.execute(settlement);
    let reply = app.release(escrow, &settlement.hash).await;
    reply.fails(422, "transaction_mismatch");

    // The follower meets the settlement, and then a number that has the contract searched again.
    node.publish(settlement);
    node.followed(world).await;
    let witness = unnumbered(world, AMOUNTS[3], issuer).await;
    node.publish(&recorded("dispute-3"));
    is_tied(&app, &witness, 3).await;
    none_is_due(world).await;

    assert_eq!(app.read(escrow).await.escrow()["onChainId"], Value::Null);
    world.assert_untouched(escrow).await;
}

#[tokio::test]
async fn no_route_ties_an_escrow_to_an_imitation_token() {
    let funding = recorded("fund-10-imitation-token");
    let (_, record) = funding
        .entries
        .iter()
        .find(|(_, entry)| entry.contract.to_string() == address("escrowContract"))
        .unwrap();
    let ScVal::Map(Some(fields)) = &record.val else {
        panic!("a record is a map")
    };
    let token = &fields
        .iter()
        .find(|field| field.key == symbol("token"))
        .unwrap()
        .val;
    let ScVal::Address(ScAddress::Contract(token_id)) = token else {
        panic!("a token is a contract")
    };
    let mut payout = recorded("release-1")
        .for_number(10)
        .storing("token", token.clone());
    for transfer in &mut payout.events[..2] {
        transfer.contract_id = Some(token_id.clone());
    }

    for (is_remembered, is_issuer_agreed) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let (world, node) = chain().await;
        let listed = doc! { "transactions": listing(&[("fund", &funding.hash)]) };
        let escrow = unnumbered(&world, "100", listed).await;
        if !is_issuer_agreed {
            let nothing_agreed = doc! { "escrowAsset": null };
            world
                .set("deliveries", escrow.delivery, nothing_agreed)
                .await;
        }
        if is_remembered {
            node.publish(&funding);
        } else {
            node.forgets(&funding);
        }

        assert_no_route_ties(&world, &node, &[], &escrow, &payout).await;
    }
}

#[tokio::test]
async fn no_route_ties_an_escrow_to_a_real_asset_of_another_issuer_than_the_listed_one() {
    let listed_asset = "USDC:GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN";
    let funding = recorded("fund-1");

    for is_remembered in [true, false] {
        let (world, node) = chain().await;
        let listed = doc! { "transactions": listing(&[("fund", &funding.hash)]) };
        let escrow = unnumbered(&world, "100", listed).await;
        if is_remembered {
            node.publish(&funding);
        } else {
            node.forgets(&funding);
        }

        let settings = [("STELLAR_ASSETS", listed_asset)];
        assert_no_route_ties(&world, &node, &settings, &escrow, &recorded("release-1")).await;
    }
}

#[tokio::test]
async fn an_escrow_that_names_no_issuer_is_booked_under_the_one_that_its_own_funding_paid() {
    for route in ["search", "follower", "report"] {
        let (world, node) = chain().await;
        let funding = recorded("fund-1");
        let store = async || {
            let listed = doc! { "transactions": listing(&[("fund", &funding.hash)]) };
            let escrow = unnumbered(&world, "100", listed).await;
            let nothing_agreed = doc! { "escrowAsset": null };
            world
                .set("deliveries", escrow.delivery, nothing_agreed)
                .await;
            escrow
        };
        node.execute(&funding);

        let (app, escrow) = if route == "search" {
            let escrow = store().await;
            (node.app(&world, &[]).await, escrow)
        } else {
            (searched(&world, &node, &[]).await, store().await)
        };
        match route {
            "follower" => node.publish(&funding),
            "report" => assert_eq!(release(&app, &node, &escrow, 1).await.status, 200),
            _ => {}
        }

        is_tied(&app, &escrow, 1).await;
        let tied = app.read(&escrow).await;
        assert_eq!(
            tied.escrow()["assetIssuer"],
            address("usdcIssuer"),
            "{route}"
        );
    }
}

#[tokio::test]
async fn no_route_ties_an_escrow_whose_funding_the_node_shows_to_be_something_else() {
    for has_failed in [false, true] {
        let (world, node) = chain().await;
        let hash = if has_failed {
            node.add(json!({ "status": "FAILED", "ledger": 1000, "latestLedger": 1000 }))
        } else {
            node.execute(&recorded("refund-2"));
            recorded("refund-2").hash
        };
        // This record has the escrow's terms, and no other escrow fits it.
        node.forgets(&hundred(1));
        let listed = doc! { "transactions": listing(&[("fund", &hash)]) };
        let escrow = unnumbered(&world, "100", listed).await;

        assert_no_route_ties(&world, &node, &[], &escrow, &recorded("release-1")).await;
    }
}
