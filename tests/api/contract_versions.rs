//! The earlier and the later version of the contract, each from its own recording.

use stellar_xdr::ScVal;

use crate::support::{client::funding, stellar::*, *};

/// Number, amount, and how it ends: state, delivery status, transactions and shares.
type Story = (u64, &'static str, &'static str);

const MAYS: [Story; 6] = [
    (1, "100", "released completed 2 0 97.5 2.5"),
    (2, "40", "refunded cancelled 2 40 0 0"),
    (3, "80", "released completed 2 0 78 2"),
    (4, "60", "refunded cancelled 2 60 0 0"),
    (5, "30", "locked funded 1"),
    (6, "100", "locked funded 1"),
];
const AUGUSTS: [Story; 21] = [
    MAYS[0],
    MAYS[1],
    MAYS[2],
    MAYS[3],
    (5, "100.0000001", "resolved funded 2 60 40.0000001 0"),
    (6, "10", "released completed 2 0 9.75 0.25"),
    (7, "20", "refunded cancelled 2 20 0 0"),
    (8, "30", "disputed funded 1"),
    (9, "120", "released completed 2 0 117 3"),
    (10, "200", "released completed 2 0 195 5"),
    (11, "55", "refunded cancelled 2 55 0 0"),
    (12, "70", "released completed 2 0 70 0"),
    (13, "90", "refunded cancelled 2 90 0 0"),
    (14, "50", "released completed 2 0 48.75 1.25"),
    (15, "50", "refunded cancelled 2 50 0 0"),
    (16, "35", "locked funded 1"),
    (17, "100", "locked funded 1"),
    (20, "15", "locked funded 1"),
    (21, "15", "released completed 2 0 14.625 0.375"),
    (22, "45", "locked funded 1"),
    (23, "100", "locked funded 1"),
];

fn versions() -> [(&'static Value, &'static [Story]); 2] {
    [(&MAY, &MAYS), (&AUGUST, &AUGUSTS)]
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
            let (_, amount, end) = stories.iter().find(|story| story.0 == number).unwrap();
            let (kind, end) = (
                name.split('-').next().unwrap(),
                Vec::from_iter(end.split(' ')),
            );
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
                } else if end[0] == "released" {
                    "release"
                } else {
                    "refund"
                };
                app.post(
                    action,
                    &json!({ "escrowId": id, "transactionHash": hash, "payerAmount": end[3] }),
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
        .flat_map(|it| [(it, true), (it, false)])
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

        report(&app, (version, stories), is_reported).await;
        transactions.iter().for_each(|it| node.publish(it));
        node.followed(&world).await;

        let mut expected = Vec::from_iter(
            stories
                .iter()
                .map(|(number, _, end)| format!("{number} {end}")),
        );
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
        "21 resolved funded 2 50 48.75 1.25",
        "22 released completed 2 0 97.5 2.5",
        "23 resolved funded 2 50 48.75 1.25",
        "24 locked funded 1",
        "25 locked funded 1",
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
