//! The earlier and the later version of the contract, each from its own recording.

use stellar_xdr::ScVal;

use crate::support::{client::funding, stellar::*, *};

/// An escrow's amount, and how it ends.
type Story = (&'static str, Booked);

fn mays_stories() -> Vec<Story> {
    vec![
        ("100", Booked::released(1).payee("97.5").fee("2.5")),
        ("40", Booked::refunded(2).payer("40")),
        ("80", Booked::released(3).payee("78").fee("2")),
        ("60", Booked::refunded(4).payer("60")),
        ("30", Booked::locked(5)),
        ("100", Booked::locked(6)),
    ]
}

/// The first four are as in May.
fn augusts_stories() -> Vec<Story> {
    let mut stories = mays_stories();
    stories.truncate(4);
    stories.extend([
        (
            "100.0000001",
            Booked::resolved(5).payer("60").payee("40.0000001"),
        ),
        ("10", Booked::released(6).payee("9.75").fee("0.25")),
        ("20", Booked::refunded(7).payer("20")),
        ("30", Booked::disputed(8)),
        ("120", Booked::released(9).payee("117").fee("3")),
        ("200", Booked::released(10).payee("195").fee("5")),
        ("55", Booked::refunded(11).payer("55")),
        ("70", Booked::released(12).payee("70")),
        ("90", Booked::refunded(13).payer("90")),
        ("50", Booked::released(14).payee("48.75").fee("1.25")),
        ("50", Booked::refunded(15).payer("50")),
        ("35", Booked::locked(16)),
        ("100", Booked::locked(17)),
        ("15", Booked::locked(20)),
        ("15", Booked::released(21).payee("14.625").fee("0.375")),
        ("45", Booked::locked(22)),
        ("100", Booked::locked(23)),
    ]);
    stories
}

fn versions() -> [(&'static Value, Vec<Story>); 2] {
    [(&MAY, mays_stories()), (&AUGUST, augusts_stories())]
}

/// Reports the recording's fundings, and its settlements if asked to.
async fn report(app: &App, (version, stories): (&Value, &[Story]), settles: bool) {
    let mut ids = std::collections::HashMap::new();
    for transaction in version["transactions"].as_array().unwrap() {
        let (name, hash) = (
            transaction["name"].as_str().unwrap(),
            transaction["hash"].as_str().unwrap(),
        );
        let numbers = transaction["onChainIds"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_u64().unwrap());
        for number in numbers {
            let (amount, end) = stories
                .iter()
                .find(|(_, end)| end.number == number)
                .unwrap();
            let kind = name.split('-').next().unwrap();
            if kind == "fund" {
                let issuer = if name.ends_with("other-issuer") {
                    "otherIssuer"
                } else {
                    "usdcIssuer"
                };
                let [contract, issuer] =
                    ["escrowContract", issuer].map(|it| &version["addresses"][it]);
                let terms = json!({ "contractId": contract, "onChainId": number, "amount": amount, "asset": "USDC", "assetIssuer": issuer, "transactionHash": hash });
                ids.insert(
                    number,
                    app.post("fund", &funding(terms)).await.is(201).escrow()["_id"].clone(),
                );
            } else if let Some(id) = ids
                .get(&number)
                .filter(|_| settles && !["dispute", "holdback", "freeze"].contains(&kind))
            {
                let action = if kind == "resolve" {
                    kind
                } else if end.state == "released" {
                    "release"
                } else {
                    "refund"
                };
                let shares = end.shares.as_ref().unwrap();
                app.post(
                    action,
                    &json!({ "escrowId": id, "transactionHash": hash, "payerAmount": shares.payer }),
                )
                .await
                .is(200);
            }
        }
    }
}

#[tokio::test]
async fn every_escrow_ends_right_whether_it_is_reported_or_followed_and_check_agrees() {
    for ((version, stories), is_reported) in versions()
        .into_iter()
        .flat_map(|version| [(version.clone(), true), (version, false)])
    {
        let (world, node) = (World::new().await, Node::start().await);
        let contract = version["addresses"]["escrowContract"].as_str().unwrap();
        let settings = [
            &node.full_proof()[..],
            &[
                ("STELLAR_CONTRACT_IDS", contract),
                ("RECONCILE_INTERVAL_MS", "0"),
            ],
        ]
        .concat();
        let app = world.app_with(&settings).await;
        let transactions = Vec::from_iter(
            names_in(version)
                .into_iter()
                .map(|name| recorded_in(version, name)),
        );
        transactions.iter().for_each(|it| node.execute(it));

        report(&app, (version, &stories), is_reported).await;
        transactions.iter().for_each(|it| node.publish(it));
        node.followed(&world).await;

        let mut expected = Vec::from_iter(stories.iter().map(|(_, end)| end.clone()));
        expected.sort();
        assert_eq!(
            (books(&world).await, app.discrepancies().await),
            (expected, vec![])
        );
        let chain = node.check(&world, &settings).await;
        assert_eq!(
            [&chain["compared"], &chain["differing"]["count"]],
            [stories.len(), 0],
            "{chain}"
        );
        for fleets in world.all("escrows", doc! { "onChainId": 9 }).await {
            assert_eq!(
                fleets.get_str("payeeAddress").ok(),
                version["addresses"]["fleetTreasury"].as_str()
            );
        }
    }
}

#[tokio::test]
async fn a_version_with_other_events_is_proved_and_a_stored_imitation_is_not() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (id, _) = node.fund(&app, 1).await;
    let mut release = recorded("release-1");
    release.edit(2, |event| {
        (event.topics, event.data) = (vec![symbol("paid")].try_into().unwrap(), ScVal::Void)
    });
    let disguised = recorded("fund-2").storing(
        "token",
        ScVal::Address(address("imitationToken").parse().unwrap()),
    );
    node.execute(&disguised);
    node.execute(&release);

    assert_eq!(
        app.release(id, &release.hash).await.is(200).escrow()["settlement"]["feeAmount"],
        2.5
    );
    app.post("fund", &funding_of(&disguised, 2, "40", ObjectId::new()))
        .await
        .fails(422, "transaction_mismatch");
}

#[tokio::test]
async fn a_split_with_a_fee_is_read_from_its_transfers_unless_they_are_out_of_order() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let payouts: [&[(&str, i128)]; 5] = [
        &[("sender", 5000), ("driver", 4875), ("admin", 125)],
        &[("driver", 9750), ("admin", 250)],
        &[
            ("sender", 3000),
            ("sender", 2000),
            ("driver", 4000),
            ("driver", 875),
            ("admin", 100),
            ("admin", 25),
        ],
        &[("driver", 4875), ("admin", 125), ("sender", 5000)],
        &[
            ("sender", 5000),
            ("driver", 4875),
            ("admin", 100),
            ("recipient", 25),
        ],
    ];
    for (number, payout) in (21..).zip(payouts) {
        let [fund, release] = ["fund-1", "release-1"].map(|name| recorded(name).for_number(number));
        let mut split = release.storing("status", tuple(vec![symbol("Split")]));
        split
            .events
            .splice(..2, vec![split.events[0].clone(); payout.len()]);
        for (place, (role, hundredths)) in payout.iter().enumerate() {
            split.edit(place, |transfer| {
                let mut topics = transfer.topics.to_vec();
                topics[2] = ScVal::Address(address(role).parse().unwrap());
                (transfer.topics, transfer.data) =
                    (topics.try_into().unwrap(), (hundredths * 100_000).into());
            });
        }
        node.execute(&fund);
        app.post("fund", &funding_of(&fund, number, "100", ObjectId::new()))
            .await
            .is(201);
        node.publish(&split);
    }
    node.followed(&world).await;

    let expected = [
        Booked::resolved(21).payer("50").payee("48.75").fee("1.25"),
        Booked::released(22).payee("97.5").fee("2.5"),
        Booked::resolved(23).payer("50").payee("48.75").fee("1.25"),
        Booked::locked(24),
        Booked::locked(25),
    ];
    assert_eq!(books(&world).await, expected);
    assert_eq!(
        app.discrepancies().await,
        ["unexplained_transfer 24", "unexplained_transfer 25"]
    );
    assert_eq!(
        node.check(&world, &node.full_proof()).await["differing"]["count"],
        2
    );
}
