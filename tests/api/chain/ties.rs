//! Escrows that the backend recorded without a number are tied to their contract's records.

mod assets;

use stellar_xdr::{ScAddress, ScVal};

use crate::support::{stellar::*, *};

async fn chain() -> (World, Node) {
    (World::new().await, Node::start().await)
}

/// As the older backend stores it, with a funding that the node does not have. Its delivery names
/// the issuer.
async fn unnumbered(world: &World, amount: &str, changes: Document) -> Escrow {
    let mut stored = doc! {
        "contractId": address("escrowContract"),
        "amount": amount.parse::<f64>().unwrap(),
        "asset": "USDC",
    };
    stored.extend(changes);
    let agreed = doc! { "escrowAsset": format!("USDC:{}", address("usdcIssuer")) };
    world.escrow_with(stored, agreed).await
}

/// A recorded funding that is left only in storage, and its escrow.
async fn old(world: &World, node: &Node, number: u64) -> Escrow {
    node.forgets(&recorded(&format!("fund-{number}")));
    unnumbered(world, AMOUNTS[number as usize], doc! {}).await
}

/// A funding of 100.
fn hundred(number: u64) -> ChainTransaction {
    recorded("fund-1").for_number(number)
}

fn party(role: &str) -> ScVal {
    ScVal::Address(address(role).parse().unwrap())
}

fn listing(transactions: &[(&str, &str)]) -> Vec<Document> {
    transactions
        .iter()
        .map(|(kind, hash)| doc! { "type": *kind, "hash": *hash })
        .collect()
}

async fn assert_untied(
    world: &World,
    node: &Node,
    settings: app::Settings<'_>,
    expected: &[&Escrow],
) {
    let report = node
        .check(world, &[&node.full_proof(), settings].concat())
        .await;
    assert_eq!(report["error"], Value::Null);
    let mut listed: Vec<String> = serde_json::from_value(report["untied"]["ids"].clone()).unwrap();
    listed.sort();
    assert_eq!(
        listed,
        Vec::from_iter(expected.iter().map(|it| it.to_string()))
    );
}

async fn is_tied(app: &App, escrow: &Escrow, number: u64) {
    eventually("the escrow has a number", async || {
        !app.read(escrow).await.escrow()["onChainId"].is_null()
    })
    .await;
    assert_eq!(app.read(escrow).await.escrow()["onChainId"], number);
}

/// Starts the service, and waits until its first search has tied an escrow that is there only to
/// show that.
async fn searched(world: &World, node: &Node, settings: app::Settings<'_>) -> App {
    let witness = old(world, node, 11).await;
    let app = node.app(world, settings).await;
    is_tied(&app, &witness, 11).await;
    app
}

async fn release(app: &App, node: &Node, escrow: &Escrow, number: u64) -> Reply {
    let release = recorded("release-1").for_number(number);
    node.execute(&release);
    app.release(escrow, &release.hash).await
}

#[track_caller]
fn is_in_doubt(reply: Reply) {
    reply
        .fails(422, "transaction_mismatch")
        .mentions("not the only one that fits")
        .mentions("by a correction");
}

#[tokio::test]
async fn check_lists_what_cannot_be_tied_before_the_first_start_and_writes_nothing() {
    let (world, node) = chain().await;
    old(&world, &node, 1).await;
    unnumbered(
        &world,
        "7",
        doc! { "lockStatus": "pending", "transactions": [] },
    )
    .await;
    let stray = unnumbered(&world, "7", doc! {}).await;
    let before = world.all("escrows", doc! {}).await;

    assert_untied(&world, &node, &[], &[&stray]).await;

    let (code, output) = world.run_with(&["check"], &node.full_proof()).await;
    let failed = Vec::from_iter(output.lines().filter(|line| line.starts_with("FAIL")));
    assert!(
        code == 1
            && matches!(failed[..], [only] if only.contains("Cannot be tied to their contract")),
        "{output}"
    );
    assert_eq!(world.all("escrows", doc! {}).await, before);
    assert_eq!(world.db.list_collection_names().await.unwrap().len(), 2);
}

#[tokio::test]
async fn instances_that_start_together_tie_each_escrow_once_in_the_chains_name() {
    for world in World::both().await {
        let node = Node::start().await;
        let escrows = [old(&world, &node, 1).await, old(&world, &node, 2).await];

        let (app, _other) = tokio::join!(node.app(&world, &[]), node.app(&world, &[]));

        for (escrow, number) in escrows.iter().zip(1..) {
            is_tied(&app, escrow, number).await;
            let link = doc! { "escrowId": escrow.id, "action": "link", "outcome": "success", "caller.userId": "stellar" };
            world.audit_entry(link.clone()).await;
            assert_eq!(world.all("escrow_audit", link).await.len(), 1);
            world.assert_untouched(escrow).await;
        }
        release(&app, &node, &escrows[0], 1).await.is(200);
    }
}

#[tokio::test]
async fn a_reported_release_refund_or_resolution_ties_an_escrow_at_once() {
    let (world, node) = chain().await;
    let app = searched(&world, &node, &[]).await;
    for (number, action, name) in [
        (1, "release", "release-1"),
        (2, "refund", "refund-2"),
        (5, "resolve", "resolve-5-split-6000-bps"),
    ] {
        let escrow = old(&world, &node, number).await;
        node.execute(&recorded(name));
        let body = json!({ "escrowId": escrow.to_string(), "transactionHash": recorded(name).hash, "payerAmount": 60 });

        assert_eq!(
            app.post(action, &body).await.is(200).escrow()["onChainId"],
            number
        );
    }
}

#[tokio::test]
async fn a_made_up_or_missing_contract_id_gives_way_to_the_only_contract() {
    let (world, node) = chain().await;
    node.forgets(&recorded("fund-2"));
    let nameless = unnumbered(&world, AMOUNTS[2], doc! { "contractId": null }).await;
    let app = searched(&world, &node, &[]).await;
    is_tied(&app, &nameless, 2).await;

    node.forgets(&hundred(1));
    let made_up = unnumbered(&world, "100", doc! { "contractId": "C-order-1" }).await;
    let payment = recorded("release-1");
    node.execute(&payment);
    let released = app.release("C-order-1", &payment.hash).await;
    assert_eq!(
        released.is(200).escrow()["contractId"],
        address("escrowContract")
    );
    assert_eq!(
        app.release("C-order-1", &payment.hash)
            .await
            .replays()
            .escrow()["_id"],
        made_up.to_string()
    );
    assert_eq!(
        world
            .all("escrows", doc! { "formerContractId": "C-order-1" })
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn a_funding_ties_none_of_two_escrows_that_list_it_and_no_made_up_one_with_other_terms() {
    let (world, node) = chain().await;
    let (funding, other_funding) = (hundred(1), hundred(2));
    let made_up = |name: &str, hash: &str| doc! { "contractId": name, "transactions": listing(&[("fund", hash)]) };
    let real = unnumbered(&world, "100", made_up("C-real", &funding.hash)).await;
    let copy = unnumbered(
        &world,
        "100",
        made_up("C-copy", &funding.hash.to_uppercase()),
    )
    .await;
    let cheap = unnumbered(&world, "1", made_up("C-cheap", &other_funding.hash)).await;
    [funding, other_funding]
        .iter()
        .for_each(|it| node.publish(it));
    let app = searched(&world, &node, &[]).await;
    node.followed(&world).await;
    assert_untied(&world, &node, &[], &[&real, &copy, &cheap]).await;

    app.correct(&real, json!({ "onChainId": 1 }))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("contractId too");
    let name = json!({ "contractId": address("escrowContract"), "onChainId": 1, "assetIssuer": address("usdcIssuer") });
    app.correct(&real, name).await.is(200);
    is_in_doubt(release(&app, &node, &copy, 1).await);
    release(&app, &node, &real, 1).await.is(200);
}

#[tokio::test]
async fn an_escrow_is_not_tied_if_it_names_another_contract_or_could_be_in_several() {
    let other = format!("C{}", "A".repeat(51) + "BSC4");
    let (ours, both) = (
        address("escrowContract"),
        format!("{},{other}", address("escrowContract")),
    );
    let retired = format!("{ours}-retired-2026-01-01T00:00:00.000Z");
    for (named, listed) in [(&*other, ours), (&retired, ours), ("C-order-1", &both)] {
        let (world, node) = chain().await;
        node.forgets(&hundred(1));
        let escrow = unnumbered(&world, "100", doc! { "contractId": named }).await;
        let app = searched(&world, &node, &[("STELLAR_CONTRACT_IDS", listed)]).await;

        release(&app, &node, &escrow, 1)
            .await
            .fails(422, "transaction_mismatch")
            .mentions("STELLAR_CONTRACT_IDS");
        assert_eq!(app.read(&escrow).await.escrow()["contractId"], named);
    }
}

#[tokio::test]
async fn twins_wait_until_an_admin_has_numbered_one_of_them() {
    let (world, node) = chain().await;
    let twins = [
        old(&world, &node, 1).await,
        unnumbered(&world, "100", doc! {}).await,
    ];
    node.forgets(&hundred(2));
    let assets = format!("USDC:{}", address("usdcIssuer"));
    let app = searched(&world, &node, &[("STELLAR_ASSETS", &assets)]).await;
    assert_untied(&world, &node, &[], &[&twins[0], &twins[1]]).await;
    is_in_doubt(release(&app, &node, &twins[0], 1).await);
    world.assert_untouched(&twins[0]).await;

    app.correct(&twins[1], json!({ "onChainId": 2 }))
        .await
        .is(200);

    assert_eq!(
        release(&app, &node, &twins[0], 1).await.is(200).escrow()["onChainId"],
        1
    );
}

#[tokio::test]
async fn two_records_for_one_escrow_or_two_escrows_for_one_record_make_no_tie() {
    for (records, count) in [(2, 1), (1, 2)] {
        let (world, node) = chain().await;
        (1..=records).for_each(|number| node.forgets(&hundred(number)));
        let mut escrows = Vec::new();
        for _ in 0..count {
            escrows.push(unnumbered(&world, "100", doc! {}).await);
        }
        let app = searched(&world, &node, &[]).await;

        assert_untied(&world, &node, &[], &Vec::from_iter(&escrows)).await;
        is_in_doubt(release(&app, &node, &escrows[0], 1).await);
    }
}

#[tokio::test]
async fn a_payer_tells_twins_apart_and_counts_only_if_it_is_an_address() {
    let (world, node) = chain().await;
    [
        hundred(1),
        hundred(3).storing("sender", party("admin")),
        recorded("fund-2"),
        recorded("fund-4"),
    ]
    .iter()
    .for_each(|it| node.forgets(it));
    let paid_by =
        async |amount, payer: &str| unnumbered(&world, amount, doc! { "fundedBy": payer }).await;
    let tied = [
        paid_by("100", address("sender")).await,
        paid_by("40", "web").await,
        paid_by("100", address("admin")).await,
    ];
    let anothers = paid_by("60", address("admin")).await;

    let app = node.app(&world, &[]).await;

    for (escrow, number) in tied.iter().zip(1..) {
        is_tied(&app, escrow, number).await;
    }
    assert_untied(&world, &node, &[], &[&anothers]).await;
}

#[tokio::test]
async fn a_funding_that_the_node_still_has_decides_first_and_leaves_the_twin_one_record() {
    let (world, node) = chain().await;
    let (forgotten, funding) = (old(&world, &node, 1).await, hundred(2));
    node.execute(&funding);
    let known = unnumbered(
        &world,
        "100",
        doc! { "transactions": listing(&[("fund", &funding.hash)]) },
    )
    .await;

    let app = node.app(&world, &[]).await;

    is_tied(&app, &known, 2).await;
    is_tied(&app, &forgotten, 1).await;
}

#[tokio::test]
async fn a_record_that_a_newer_funding_made_is_no_old_escrows() {
    let (world, node) = chain().await;
    let (stray, sound) = (
        unnumbered(&world, "100", doc! {}).await,
        old(&world, &node, 2).await,
    );
    node.publish(&hundred(20));
    node.publish(&recorded("fund-2").for_number(21));
    // Before the follower has read the fundings, and after it has kept them.
    assert_untied(&world, &node, &[], &[&stray]).await;
    let app = node.app(&world, &[]).await;
    node.followed(&world).await;
    is_tied(&app, &sound, 2).await;
    assert_untied(&world, &node, &[], &[&stray]).await;

    is_in_doubt(release(&app, &node, &stray, 20).await);
    assert_eq!(
        app.discrepancies().await,
        ["unrecorded_funding 20", "unrecorded_funding 21"]
    );
}

#[tokio::test]
async fn a_record_that_is_another_escrows_or_was_settled_long_ago_does_not_fit() {
    let (world, node) = chain().await;
    [hundred(1), recorded("release-1").for_number(2)]
        .iter()
        .for_each(|it| node.forgets(it));
    unnumbered(&world, "100", doc! { "onChainId": 1 }).await;
    let escrow = unnumbered(&world, "100", doc! {}).await;
    assert_untied(&world, &node, &[], &[&escrow]).await;

    node.forgets(&hundred(3));

    is_tied(&node.app(&world, &[]).await, &escrow, 3).await;
}

#[tokio::test]
async fn storage_ties_an_escrow_only_once_somebody_names_its_issuer() {
    let (world, node) = chain().await;
    let assets = format!("XLM,USDC:{}", address("usdcIssuer"));
    let listed = [("STELLAR_ASSETS", assets.as_str())];
    let escrow = unnumbered(&world, "100", doc! {}).await;
    let nothing_agreed = doc! { "escrowAsset": null };
    world
        .set("deliveries", escrow.delivery, nothing_agreed)
        .await;
    node.forgets(&hundred(3).storing("token", party("xlmToken")));
    assert_untied(&world, &node, &[], &[&escrow]).await;

    node.forgets(&recorded("fund-10-imitation-token"));
    assert_untied(&world, &node, &[], &[&escrow]).await;
    assert_untied(&world, &node, &listed, &[&escrow]).await;

    node.forgets(&hundred(1));
    assert_untied(&world, &node, &[], &[&escrow]).await;
    assert_untied(&world, &node, &listed, &[]).await;

    world
        .set(
            "escrows",
            escrow.id,
            doc! { "assetIssuer": address("usdcIssuer") },
        )
        .await;
    let native = unnumbered(&world, "100", doc! { "asset": "XLM" }).await;
    let app = node.app(&world, &[]).await;
    is_tied(&app, &escrow, 1).await;
    is_tied(&app, &native, 3).await;
}

#[tokio::test]
async fn the_search_crosses_a_gap_of_under_a_thousand_numbers_and_ends_at_a_wide_one() {
    let (world, node) = chain().await;
    let mut escrows = Vec::new();
    for (like, number) in [(1, 0), (2, 1000), (3, 2000), (4, 4000)] {
        node.forgets(&recorded(&format!("fund-{like}")).for_number(number));
        escrows.push(unnumbered(&world, AMOUNTS[like], doc! {}).await);
    }

    let app = node.app(&world, &[]).await;

    for (escrow, number) in escrows.iter().zip([0, 1000, 2000]) {
        is_tied(&app, escrow, number).await;
    }
    assert_untied(&world, &node, &[], &[&escrows[3]]).await;
}

#[tokio::test]
async fn a_report_ties_a_far_number_unless_a_twin_is_near_it() {
    let (world, node) = chain().await;
    let app = searched(&world, &node, &[]).await;
    for number in [1_700_000_000_000, i64::MAX as u64, u64::MAX] {
        let escrow = unnumbered(&world, "100", doc! {}).await;
        let reply = release(&app, &node, &escrow, number).await;
        assert_eq!(reply.escrow()["onChainId"], number, "{}", reply.text);
    }

    let escrow = unnumbered(&world, "100", doc! {}).await;
    for (number, twin) in [(50_000, 49_500), (60_000, 60_500)] {
        node.forgets(&hundred(twin));
        is_in_doubt(release(&app, &node, &escrow, number).await);
    }
}

#[tokio::test]
async fn with_no_report_the_follower_ties_what_is_settled_or_disputed_at_any_number() {
    let (world, node) = chain().await;
    let app = searched(&world, &node, &[]).await;
    let (released, disputed) = (
        old(&world, &node, 1).await,
        unnumbered(&world, "80", doc! {}).await,
    );

    node.publish(&recorded("release-1"));
    node.publish(&recorded("dispute-3").for_number(1 << 40));

    eventually("both are recorded", async || {
        world.outcome(&released).await.3 == 1 && world.outcome(&disputed).await.0 == "disputed"
    })
    .await;
    is_tied(&app, &disputed, 1 << 40).await;
    world.assert_released_once(&released).await;
    app.discrepancies_become(&[]).await;
}

#[tokio::test]
async fn what_the_backend_settled_is_tied_by_its_hash_or_its_terms_and_leaves_no_discrepancy() {
    let (world, node) = chain().await;
    let (paid, refund) = (recorded("release-1"), recorded("refund-2"));
    let transactions = listing(&[("fund", &new_hash()), ("release", &paid.hash)]);
    let by_hash = unnumbered(
        &world,
        "100",
        doc! { "lockStatus": "released", "transactions": transactions },
    )
    .await;
    let by_terms = unnumbered(&world, "40", doc! { "lockStatus": "refunded" }).await;
    // It fits the released record too, and must not take it.
    let twin = unnumbered(&world, "100", doc! {}).await;
    node.publish(&paid);
    node.publish(&refund);

    let app = node.app(&world, &[]).await;

    is_tied(&app, &by_hash, 1).await;
    is_tied(&app, &by_terms, 2).await;
    node.followed(&world).await;
    app.discrepancies_become(&[]).await;
    assert_untied(&world, &node, &[], &[&twin]).await;
}

#[tokio::test]
async fn the_follower_applies_nothing_to_an_escrow_while_its_tie_is_refused() {
    let (world, node) = chain().await;
    let (funding, paid) = (recorded("fund-1"), recorded("release-1"));
    let escrow = unnumbered(
        &world,
        "100",
        doc! { "transactions": listing(&[("fund", &funding.hash)]) },
    )
    .await;
    let no_numbers =
        doc! { "collMod": "escrows", "validator": { "onChainId": { "$exists": false } } };
    world.db.run_command(no_numbers).await.unwrap();
    node.publish(&funding);
    node.publish(&paid);

    let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "100")]).await;

    node.followed(&world).await;
    world.assert_untouched(&escrow).await;
    app.discrepancies_become(&["contradicts_record 1", "unrecorded_funding 1"])
        .await;

    world
        .db
        .run_command(doc! { "collMod": "escrows", "validator": {} })
        .await
        .unwrap();
    app.discrepancies_become(&[]).await;
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn a_tie_that_keeps_failing_holds_up_no_other_contract() {
    let ((world, node), mut contracts, mut stuck) = (chain().await, Vec::new(), Vec::new());
    for version in [&*RECORDING, &*AUGUST] {
        let contract = version["addresses"]["escrowContract"].as_str().unwrap();
        let funding = recorded_in(version, "fund-1").for_number(1);
        node.execute(&funding);
        let listed = doc! {
            "contractId": contract,
            "assetIssuer": version["addresses"]["usdcIssuer"].as_str().unwrap(),
            "transactions": listing(&[("fund", &funding.hash)]),
        };
        let escrow = unnumbered(&world, "100", listed).await;
        world
            .redis
            .set(&format!("escrow:release:{escrow}"), "node")
            .await;
        contracts.push(contract);
        stuck.push(escrow);
    }

    let settings = [
        ("STELLAR_CONTRACT_IDS", &*contracts.join(",")),
        ("REDIS_LOCK_RETRY_COUNT", "0"),
    ];
    let app = node.app(&world, &settings).await;

    for escrow in &stuck {
        let attempts = async || {
            world
                .all("escrow_audit", doc! { "escrowId": escrow.id })
                .await
        };
        eventually("its tie is tried", async || !attempts().await.is_empty()).await;
    }
    for escrow in &stuck {
        world
            .redis
            .run::<()>(&["DEL", &format!("escrow:release:{escrow}")])
            .await;
        is_tied(&app, escrow, 1).await;
    }
}
