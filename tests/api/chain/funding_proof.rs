//! Reported fundings against the contract's recording. The node lists no events to follow.

use super::{executed, proving};
use crate::support::{stellar::*, *};

#[tokio::test]
async fn a_false_funding_is_told_what_differed_and_a_true_one_is_completed_from_the_chain() {
    let (world, node, app) = proving(&[]).await;
    let delivery = ObjectId::new();
    let claim = async |app: &Client, name: &str, changes: Value| {
        node.execute(&recorded(name));
        let mut body = funding_of(&recorded(name), 1, "100", delivery);
        body.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        app.post("fund", &body).await
    };
    for (name, changes, why) in [
        (
            "fund-10-imitation-token",
            json!({ "onChainId": 10 }),
            "not the real contract",
        ),
        (
            "fund-1-in-another-contract",
            json!({ "contractId": address("anotherContract") }),
            "STELLAR_CONTRACT_IDS",
        ),
        (
            "fund-1-in-another-contract",
            json!({}),
            "does not fund onChainId 1",
        ),
        ("fund-1", json!({ "asset": "XLM" }), "its asset"),
        (
            "fund-1",
            json!({ "assetIssuer": address("admin") }),
            "issuer",
        ),
        (
            "fund-1",
            json!({ "amount": "100.0000001" }),
            "its amount is 100,",
        ),
        (
            "fund-1",
            json!({ "fundedBy": address("driver") }),
            "its payer",
        ),
        (
            "fund-1",
            json!({ "onChainId": 2 }),
            "does not fund onChainId 2",
        ),
        ("fund-1", json!({ "ledger": 5 }), "in ledger 1003"),
        ("release-1", json!({}), "does not fund"),
    ] {
        claim(&app, name, changes)
            .await
            .fails(422, "transaction_mismatch")
            .mentions(why);
    }
    let choosy = node
        .app(
            &world,
            &[("STELLAR_ASSETS", &format!("XLM, USDC:{}", address("admin")))],
        )
        .await;
    claim(&choosy, "fund-1", json!({}))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_ASSETS");
    claim(&app.acting_as("customer", "user"), "fund-1", json!({}))
        .await
        .fails(403, "forbidden");
    world
        .insert(
            "deliveries",
            doc! { "_id": delivery, "status": "pending", "userId": "customer", "driverId": "driver", "escrowAsset": { "code": "USDC", "issuer": address("usdcIssuer") } },
        )
        .await;
    for (user, role) in [("driver", "driver"), ("customer", "user")] {
        claim(&app.acting_as(user, role), "fund-1", json!({}))
            .await
            .fails(403, "forbidden");
    }
    assert_eq!(world.all("escrows", doc! {}).await, []);

    let reply = claim(
        &app,
        "fund-1",
        json!({ "onChainId": null, "asset": "usdc" }),
    )
    .await;

    let proved = ["onChainId", "assetIssuer", "fundedBy", "lockedAt"]
        .map(|field| reply.is(201).escrow()[field].clone());
    assert_eq!(
        json!(proved),
        json!([
            1,
            address("usdcIssuer"),
            address("sender"),
            "2026-09-21T15:36:55.000Z"
        ])
    );
    claim(
        &app,
        "fund-1",
        json!({ "deliveryId": ObjectId::new().to_hex() }),
    )
    .await
    .fails(409, "hash_reused");
}

#[tokio::test]
async fn one_transaction_funds_several_escrows_each_once() {
    let (_world, node, app) = proving(&[]).await;
    let mut both = recorded("fund-1");
    both.events.extend(recorded("fund-2").events);
    both.entries.extend(recorded("fund-2").entries);
    node.execute(&both);
    let mut unsure = funding_of(&both, 1, "100", ObjectId::new());
    unsure["onChainId"] = Value::Null;
    app.post("fund", &unsure)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("say which");

    let claims = [(1, "100"), (2, "40"), (2, "40")]
        .map(|(number, amount)| funding_of(&both, number, amount, ObjectId::new()));
    let replies =
        futures_util::future::join_all(claims.iter().map(|body| app.post("fund", body))).await;

    assert_eq!(
        (replies[0].status, replies[1].status + replies[2].status),
        (201, 201 + 409)
    );
    for reply in replies.iter().filter(|reply| reply.status == 201) {
        assert_eq!(
            app.read(reply.escrow()["_id"].as_str().unwrap())
                .await
                .escrow(),
            reply.escrow()
        );
    }
}

#[tokio::test]
async fn either_hash_of_a_fee_bump_is_a_repeat_and_a_funding_hash_gives_an_escrow_its_number() {
    let (world, node, app) = proving(&[]).await;
    let _neighbour = node.fund(&app, 2).await;
    let listed = [doc! { "hash": executed(&node, "fund-1"), "type": "fund" }];
    let stored = doc! { "contractId": address("escrowContract"), "amount": 100, "asset": "USDC", "transactions": listed.to_vec() };
    let escrow = world.escrow_with(stored, doc! {}).await;
    let release = recorded("release-1").fee_bumped();
    node.execute(&release);

    assert_eq!(
        app.release(&escrow, &release.hash).await.is(200).escrow()["onChainId"],
        1
    );

    app.release(&escrow, release.inner_hash.as_ref().unwrap())
        .await
        .replays();
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn a_customer_can_report_only_the_payment_that_a_planned_escrow_names_in_a_named_asset() {
    let (world, node, open) = proving(&[]).await;
    let usdc = format!("USDC:{}", address("usdcIssuer"));
    let app = node.app(&world, &[("STELLAR_ASSETS", &usdc)]).await;
    let planned =
        doc! { "lockStatus": "pending", "amount": 100, "asset": "USDC", "transactions": [] };
    let escrow = world
        .escrow_with(planned, doc! { "status": "pending", "userId": "ann" })
        .await;
    executed(&node, "fund-1");
    let body = funding_of(&recorded("fund-1"), 1, "100", escrow.delivery);
    let claim = async |app: &App| app.acting_as("ann", "user").post("fund", &body).await;

    // Without a number, nothing shows that the payment is this escrow's.
    claim(&app).await.fails(403, "forbidden");

    let named = doc! { "contractId": address("escrowContract"), "onChainId": 1 };
    world.set("escrows", escrow.id, named).await;
    claim(&open)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_ASSETS");

    for (field, wrong, right) in [
        ("amount", Bson::from(40), Bson::from(100)),
        ("asset", "EURC".into(), "USDC".into()),
        (
            "fundedBy",
            address("driver").into(),
            address("sender").into(),
        ),
    ] {
        world.set("escrows", escrow.id, doc! { field: wrong }).await;
        claim(&app).await.fails(403, "forbidden");
        world.set("escrows", escrow.id, doc! { field: right }).await;
    }

    claim(&app).await.is(201);
}

#[tokio::test]
async fn a_fee_bump_that_the_backend_stored_by_its_outer_hash_funds_nothing_else_by_its_inner_one()
{
    let (world, node) = (World::new().await, Node::start().await);
    let payment = recorded("fund-1").fee_bumped();
    node.execute(&payment);
    let app = node.app(&world, &[]).await;
    node.followed(&world).await;
    let listed = vec![doc! { "hash": &payment.hash, "type": "fund" }];
    let stored = doc! { "contractId": address("escrowContract"), "amount": 100, "asset": "USDC", "transactions": listed };
    world.escrow_with(stored, doc! {}).await;

    let mut report = funding_of(&payment, 1, "100", ObjectId::new());
    report["transactionHash"] = json!(payment.inner_hash);

    app.post("fund", &report).await.fails(409, "hash_reused");
}

#[tokio::test]
async fn fund_by_is_held_against_the_payments_ledger_and_not_against_its_report() {
    let (world, node, app) = proving(&[]).await;
    for (number, seconds_to_spare, status) in [(21, 5, "funded"), (22, -5, "pending")] {
        let payment = recorded("fund-1").for_number(number);
        let fund_by =
            bson::DateTime::from_millis((payment.close_time as i64 + seconds_to_spare) * 1000);
        let delivery = ObjectId::new();
        world
            .insert(
                "deliveries",
                doc! { "_id": delivery, "status": "pending", "fundBy": fund_by },
            )
            .await;
        node.execute(&payment);

        app.post("fund", &funding_of(&payment, number, "100", delivery))
            .await
            .is(201);

        assert_eq!(
            world
                .stored("deliveries", delivery)
                .await
                .get_str("status")
                .unwrap(),
            status
        );
    }
    assert_eq!(app.discrepancies().await, ["settled_against_rules 22"]);
}
