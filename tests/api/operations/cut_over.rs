//! `docs/cut-over.md` as it is written, with a real nginx and a stand-in for the backend.

mod parts;

use reqwest::Method;
use stellar_xdr::ScVal;

use crate::support::{
    site::{Site, guide},
    stellar::*,
    *,
};

async fn send(client: &Client, method: Method, path: &str, body: Value) -> Reply {
    Reply::to(client.request(method, path).json(&body))
        .await
        .unwrap()
}

/// Returns the id of a new delivery at the price of a recorded escrow.
async fn order(client: &Client, number: u64) -> Value {
    let terms =
        json!({ "escrowAmount": AMOUNTS[number as usize], "escrowAsset": { "code": "USDC" } });
    send(client, Method::POST, "/api/v1/deliveries", terms)
        .await
        .is(201)
        .body["data"]["_id"]
        .clone()
}

fn report(delivery: &Value, number: u64, funding: &ChainTransaction) -> Value {
    json!({
        "deliveryId": delivery, "contractId": address("escrowContract"), "transactionHash": funding.hash,
        "amount": AMOUNTS[number as usize], "asset": "USDC",
    })
}

/// An escrow that the backend funded so long ago that the node has forgotten it.
async fn old_escrow(site: &Site, number: u64, contract: &str) -> Value {
    let funding = recorded(&format!("fund-{number}"));
    site.node.forgets(&funding);
    let mut body = report(&order(&site.backend, number).await, number, &funding);
    body["contractId"] = json!(contract);
    site.backend.post("fund", &body).await.is(201).body["data"].clone()
}

async fn hand_over(site: &Site, delivery: &Value) {
    let proof = json!({ "storageKey": "key", "uploadedBy": "dan" });
    site.save(
        "Delivery",
        json!({ "_id": delivery, "status": "in_progress", "proofOfDelivery": proof }),
    )
    .await;
}

/// The recorded refund, for another of the recorded escrows.
fn refund_of(number: u64) -> ChainTransaction {
    let amount = ScVal::from(AMOUNTS[number as usize].parse::<i128>().unwrap() * 10_000_000);
    let mut refund = recorded("refund-2")
        .for_number(number)
        .storing("amount", amount.clone());
    set_field(
        &mut refund.entries[0].0.as_mut().unwrap().val,
        "amount",
        amount.clone(),
    );
    refund.edit(0, |transfer| transfer.data = amount);
    refund
}

fn id(document: &Value) -> &str {
    document["_id"].as_str().unwrap()
}

async fn new_driver(site: &Site) -> Value {
    let fields = json!({ "role": "driver", "walletAddress": address("driver") });
    site.save("User", fields).await
}

async fn assign(site: &Site, delivery: &Value, driver: &Value) -> Reply {
    let body = json!({ "deliveryId": delivery, "driverId": id(driver) });
    send(&site.backend, Method::POST, "/assign", body).await
}

async fn prepare(customer: &Client, delivery: &Value) -> Reply {
    let body = json!({ "deliveryId": delivery, "payer": address("sender") });
    customer.post("prepare", &body).await
}

fn number_of(prepared: &Reply) -> u64 {
    let number = &prepared.body["data"]["call"]["arguments"]["delivery_id"];
    number.as_str().unwrap().parse().unwrap()
}

async fn dispute_becomes(site: &Site, dispute: &Value, field: &str, value: &str) {
    eventually(&format!("the dispute's {field} is {value}"), async || {
        site.save("Dispute", json!({ "_id": dispute["_id"] })).await[field] == value
    })
    .await;
}

async fn follow_the_guide(world: World, generation: &'static str, state: &str) {
    let mut site = Site::start(world, generation).await;

    // The backend's books, with an escrow in every state.
    let mut old = Vec::new();
    for number in 1..=8 {
        // The newest backend takes each `contractId` only once, so all but one are made up.
        let contract = address("escrowContract");
        let named = match number {
            5 => contract.to_owned(),
            6 => format!("{contract}-6"),
            _ => format!("C-{number}"),
        };
        old.push(old_escrow(&site, number, &named).await);
    }
    let [
        just_released,
        refunded,
        expired,
        cancelled,
        disputed,
        locked,
        unreported,
        released,
    ] = &old[..]
    else {
        unreachable!()
    };
    for escrow in [just_released, locked, unreported, released] {
        hand_over(&site, &escrow["delivery"]).await;
    }
    site.node.forgets(&recorded("refund-2"));
    site.backend
        .refund(id(refunded), &recorded("refund-2").hash)
        .await
        .is(200);
    site.node
        .forgets(&recorded("fund-8").storing("status", tuple(vec![symbol("Released")])));
    site.backend
        .release(id(released), &new_hash())
        .await
        .is(200);
    site.node.publish(&recorded("release-1"));
    site.backend
        .release(id(just_released), &recorded("release-1").hash)
        .await
        .is(200);
    site.node.forgets(&recorded("dispute-5"));
    site.save("Escrow", json!({ "_id": id(disputed), state: "disputed" }))
        .await;
    let dispute = site
        .save("Dispute", json!({ "deliveryId": disputed["delivery"] }))
        .await;
    // Only the newest has the expiry job, and the route that cancels what has expired.
    if generation == "newest" {
        for (escrow, status) in [(expired, "expired"), (cancelled, "resolved")] {
            site.save(
                "Escrow",
                json!({ "_id": id(escrow), "status": status, "expiredAt": "2026-01-01" }),
            )
            .await;
            site.save(
                "Delivery",
                json!({ "_id": escrow["delivery"], "status": "cancelled" }),
            )
            .await;
        }
    }
    let terms = json!({ "delivery": order(&site.backend, 11).await, "amount": 55, "asset": "USDC", "assetCode": "USDC" });
    let pending = site.save("Escrow", terms).await;
    let has_unique_index = generation == "newest";
    let to_mend = ["Tokens"]
        .into_iter()
        .chain(has_unique_index.then_some("Unique index on contractId"));
    assert_eq!(site.check().await.0, Vec::from_iter(to_mend));

    // Steps 1 to 4.
    site.prepare().await;
    if has_unique_index {
        site.drop_index().await;
    }
    site.has_no_findings().await;
    let mut service = site.start_service().await;
    site.node.followed(&site.world).await;
    site.service.discrepancies_become(&[]).await;
    site.has_no_findings().await;

    // Step 5, and then each escrow is settled with no correction.
    let (_nginx, front) = site.move_routes().await;
    site.has_no_findings().await;
    let customer = front.acting_as(id(&site.save("User", json!({})).await), "user");
    customer
        .release(id(locked), &recorded("release-6-and-7").hash)
        .await
        .fails(403, "forbidden");
    let funding = recorded("fund-11");
    site.node.execute(&funding);
    let funded = front
        .post("fund", &report(&pending["delivery"], 11, &funding))
        .await;
    assert_eq!(funded.is(201).escrow()["_id"], pending["_id"]);
    let mut happened = vec![funding];
    for (escrow, action, transaction) in [
        (locked, "release", recorded("release-6-and-7")),
        (expired, "refund", refund_of(3)),
        (cancelled, "refund", refund_of(4)),
        (&pending, "refund", refund_of(11)),
    ] {
        site.node.execute(&transaction);
        front
            .post(
                action,
                &json!({ "escrowId": id(escrow), "transactionHash": transaction.hash }),
            )
            .await
            .is(200);
        happened.push(transaction);
    }
    let split = recorded("resolve-5-split-6000-bps");
    site.node.execute(&split);
    let terms = json!({ "payerAmount": 60, "reason": "Damaged", "deliveryStatus": "completed" });
    site.service
        .resolve(id(disputed), &split.hash, terms)
        .await
        .is(200);
    dispute_becomes(&site, &dispute, "resolutionNotes", "Damaged").await;
    dispute_becomes(&site, &dispute, "status", "resolved").await;
    happened.push(split);

    // A customer's new order, and one more that is left for the backend.
    let driver = new_driver(&site).await;
    let mut new = Vec::new();
    let mut numbers = Vec::new();
    for _ in 0..2 {
        let delivery = order(&customer, 1).await;
        assign(&site, &delivery, &driver).await.is(200);
        let number = number_of(prepare(&customer, &delivery).await.is(201));
        numbers.push(number);

        let funding = recorded("fund-1").for_number(number);
        site.node.execute(&funding);
        new.push(
            customer
                .post("fund", &report(&delivery, 1, &funding))
                .await
                .is(201)
                .escrow()
                .clone(),
        );
        hand_over(&site, &delivery).await;
        happened.push(funding);
    }
    let release = recorded("release-1").for_number(numbers[0]);
    site.node.execute(&release);
    customer.release(id(&new[0]), &release.hash).await.is(200);
    happened
        .iter()
        .chain([&release])
        .for_each(|it| site.node.publish(it));
    site.node.followed(&site.world).await;
    let open = site.service.get("/api/v1/admin/discrepancies").await;
    assert_eq!(open.body["data"]["entries"], json!([]));
    site.has_no_findings().await;

    // The way back.
    let (_nginx, front) = site.move_routes_back().await;
    service.signal(Signal::SIGTERM);
    assert!(service.exit().await.success());
    let release = recorded("release-1").for_number(numbers[1]);
    site.node.publish(&release);
    front.release(id(&new[1]), &release.hash).await.is(200);

    for (outcome, escrows) in [
        (
            "released",
            &[
                locked,
                unreported,
                released,
                just_released,
                &new[0],
                &new[1],
            ][..],
        ),
        ("refunded", &[refunded, expired, cancelled, &pending]),
        ("resolved", &[disputed]),
    ] {
        for escrow in escrows {
            assert_eq!(
                site.save("Escrow", json!({ "_id": id(escrow) })).await[state],
                outcome,
                "{escrow}"
            );
        }
    }
    assert_eq!(
        site.world
            .all("escrows", doc! { "corrections.0": { "$exists": true } })
            .await,
        []
    );
    let renamed =
        doc! { "contractId": address("escrowContract"), "onChainId": 3, "formerContractId": "C-3" };
    assert_eq!(site.world.all("escrows", renamed).await.len(), 1);
    site.has_no_findings().await;
}

#[tokio::test]
async fn beside_the_older_backend_the_guide_settles_every_escrow_and_leads_back() {
    follow_the_guide(World::standalone().await, "older", "lockStatus").await;
}

#[tokio::test]
async fn beside_the_newest_backend_the_guide_settles_every_escrow_and_leads_back() {
    follow_the_guide(World::new().await, "newest", "status").await;
}

#[tokio::test]
async fn the_changed_backend_names_a_driver_first_and_lets_them_start_once_the_order_is_paid() {
    let mut site = Site::start(World::new().await, "newest").await;
    let driver = new_driver(&site).await;
    let earlier = order(&site.backend, 1).await;
    let refused = site.backend.request(Method::POST, "/assign");
    let refused = refused.json(&json!({ "deliveryId": earlier, "driverId": id(&driver) }));
    assert_eq!(refused.send().await.unwrap().status(), 500);

    site.prepare().await;
    site.drop_index().await;
    let _service = site.start_service().await;
    let (_nginx, front) = site.move_routes().await;
    let customer = front.acting_as(id(&site.save("User", json!({})).await), "user");
    let sweep = async || {
        let body = json!({ "driverId": id(&driver) });
        send(&site.backend, Method::POST, "/sweep", body)
            .await
            .is(200);
    };
    let status_of = async |delivery: &Value| {
        site.save("Delivery", json!({ "_id": delivery })).await["status"].clone()
    };

    let paid = order(&customer, 1).await;
    let unpaid = order(&customer, 1).await;
    prepare(&customer, &paid).await.fails(409, "payee_unknown");

    sweep().await;
    prepare(&customer, &unpaid).await.is(201);
    let prepared = prepare(&customer, &paid).await;
    let arguments = &prepared.is(201).body["data"]["call"]["arguments"];
    assert_eq!(arguments["driver"], address("driver"));
    assert_eq!(status_of(&paid).await, "pending");

    // The expiry job takes only escrows that have an `expiresAt`.
    let escrow = site
        .save("Escrow", json!({ "_id": id(prepared.escrow()) }))
        .await;
    assert_eq!(escrow["status"], "pending");
    assert_eq!(escrow["expiresAt"], Value::Null);

    site.node
        .publish(&recorded("fund-1").for_number(number_of(&prepared)));
    site.node.followed(&site.world).await;
    assert_eq!(status_of(&paid).await, "funded");

    sweep().await;
    assert_eq!(status_of(&paid).await, "assigned");
    assert_eq!(status_of(&unpaid).await, "pending");
    site.has_no_findings().await;
}

#[tokio::test]
async fn what_check_finds_in_the_backends_books_is_put_right_as_the_guide_says() {
    let mut site = Site::start(World::new().await, "newest").await;
    let twin = old_escrow(&site, 1, address("escrowContract")).await;
    hand_over(&site, &twin["delivery"]).await;
    site.node.forgets(&recorded("fund-1").for_number(9));
    let elsewhere = old_escrow(&site, 2, &format!("C{}", "A".repeat(55))).await;
    order(&site.backend, 3).await;
    site.save("Delivery", json!({ "isDeleted": true })).await;
    site.prepare().await;
    order(&site.backend, 3).await;
    send(
        &site.backend.with_token(None),
        Method::POST,
        "/api/v1/deliveries",
        json!({}),
    )
    .await
    .is(401);

    let (failed, output) = site.check().await;
    assert_eq!(
        failed,
        [
            "Unique index on contractId",
            "Unsettled in an unlisted contract",
            "Cannot be tied to their contract"
        ]
    );
    let note = output
        .lines()
        .find_map(|line| line.strip_prefix("note  Deliveries that name no customer"));
    assert!(
        note.is_some_and(|it| it.trim().starts_with("3 ") && it.contains("docs/cut-over.md")),
        "{output}"
    );

    let mut on_the_same_port = site.shell("escrow-release");
    assert!(!on_the_same_port.exit().await.success());
    let error = on_the_same_port.output();
    let advice = regex_lite::Regex::new(
        r"Node backend, both have read the same PORT.*PORT=\d+ escrow-release",
    );
    assert!(advice.unwrap().is_match(&error), "{error}");

    site.drop_index().await;
    let _service = site.start_service().await;
    site.service
        .correct(id(&twin), json!({ "onChainId": 1 }))
        .await
        .is(200);
    let real = json!({ "contractId": address("escrowContract"), "onChainId": 2 });
    site.service.correct(id(&elsewhere), real).await.is(200);
    site.has_no_findings().await;
    ["release-1", "refund-2"]
        .into_iter()
        .for_each(|name| site.node.execute(&recorded(name)));
    site.service
        .release(id(&twin), &recorded("release-1").hash)
        .await
        .is(200);
    site.service
        .refund(id(&elsewhere), &recorded("refund-2").hash)
        .await
        .is(200);
}
