//! Which settings, ours or the backend's, turn proof on.

use std::fs;

use super::{id_of, usdc_funding};
use crate::support::{client::funding, stellar::*, *};

const SAMPLE_SECRET: &str = "local_dev_only_jwt_secret_change_me_32chars";

/// Started beside a `.env` like the backend's sample. Returns it with an admin's client and a customer's.
async fn beside_the_backend(
    world: &World,
    node: &Node,
    contract: &str,
) -> (Process, Client, Client) {
    let (port, redis) = (free_port(), world.redis.url());
    let dotenv = format!(
        "NODE_ENV=development\nPORT={port}\nMONGODB_URI={}\nREDIS_URL={redis}\n\n# Auth\nJWT_SECRET={SAMPLE_SECRET}\n\
         JWT_EXPIRES_IN=7d\n\n# Stellar\nSOROBAN_RPC_URL={}\nSTELLAR_NETWORK=testnet\n{contract}\n",
        world.uri, node.url
    );
    let mut process = Process::start(|folder| {
        fs::write(folder.join(".env"), dotenv).unwrap();
        app::command(&[])
    });
    process.listens_on(port).await;
    let [admin, customer] = [("operator", "admin"), ("customer", "user")].map(|(user, role)| {
        let claims = json!({ "userId": user, "role": role, "exp": u32::MAX });
        Client::new(port).with_token(Some(&client::sign(
            &Default::default(),
            &claims,
            SAMPLE_SECRET,
        )))
    });
    (process, admin, customer)
}

#[tokio::test]
async fn the_backends_names_for_the_node_and_the_contract_turn_proof_on() {
    let real = address("escrowContract");
    for contract in [
        format!("ESCROW_CONTRACT_ID={real}"),
        format!(
            "ESCROW_CONTRACT_ID=your_contract_id\nSOROBAN_ESCROW_CONTRACT_ID=\"{real}\" # testnet"
        ),
    ] {
        let (world, node) = (World::new().await, Node::start().await);
        let (process, admin, customer) = beside_the_backend(&world, &node, &contract).await;
        node.execute(&recorded("fund-1"));
        let body = usdc_funding(ObjectId::new(), "USDC", Some(address("usdcIssuer")));
        let id = id_of(admin.post("fund", &body).await.is(201));

        let unknown = admin.release(&id, &new_hash()).await;
        unknown.fails(422, "transaction_not_found");
        node.execute(&recorded("refund-2"));
        let unrelated = customer.release(&id, &recorded("refund-2").hash).await;
        unrelated.fails(422, "transaction_mismatch");

        node.execute(&recorded("release-1"));
        customer
            .release(&id, &recorded("release-1").hash)
            .await
            .is(200);
        assert!(process.output().contains("Payments are proved on chain"));
    }
}

#[tokio::test]
async fn with_the_backends_sample_file_only_staff_report_a_release_and_its_node_is_left_alone() {
    let (world, node) = (World::new().await, Node::start().await);
    for contract in [
        "",
        "ESCROW_CONTRACT_ID=",
        "ESCROW_CONTRACT_ID=CXXXXXXXX <your contract>",
    ] {
        let (process, admin, customer) = beside_the_backend(&world, &node, contract).await;
        let (escrow, hash) = (
            world
                .escrow_with(doc! {}, doc! { "userId": "customer" })
                .await,
            new_hash(),
        );

        customer
            .release(&escrow, &hash)
            .await
            .fails(403, "forbidden")
            .mentions("not proved on chain");

        customer.read(&escrow).await.is(200);
        world.assert_untouched(&escrow).await;
        // The refusal has not used the hash up for its real owner.
        admin.release(world.escrow().await, &hash).await.is(200);
        assert!(
            process
                .output()
                .contains("Payments are not proved on chain")
        );
    }
    assert_eq!(node.ledger.lock().unwrap().requests, []);
}

#[tokio::test]
async fn our_names_overrule_the_backends_and_our_node_without_a_contract_stops_start_up() {
    let (world, ours, theirs) = (World::new().await, Node::start().await, Node::start().await);
    let backends = [
        ("SOROBAN_RPC_URL", theirs.url.as_str()),
        ("ESCROW_CONTRACT_ID", address("anotherContract")),
    ];
    let app = ours.app(&world, &backends).await;

    ours.fund(&app, 1).await;

    let elsewhere = funding(json!({ "contractId": address("anotherContract") }));
    app.post("fund", &elsewhere)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_CONTRACT_IDS");
    assert_eq!(theirs.ledger.lock().unwrap().requests, []);

    let servers = [
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &world.redis.url()),
        ("PORT", "0"),
    ];
    let half = [
        ("STELLAR_RPC_URL", ours.url.as_str()),
        ("ESCROW_CONTRACT_ID", "junk"),
    ];
    let (code, output) = app::run(&[], &[&servers[..], &half].concat()).await;
    assert!(
        code == 1 && output.contains("STELLAR_RPC_URL needs STELLAR_CONTRACT_IDS"),
        "{output}"
    );
}

#[tokio::test]
async fn only_the_newest_backends_deliveries_need_their_proof_unless_the_setting_says_otherwise() {
    let world = World::new().await;
    for (setting, expected) in [
        ("", [422, 200, 200]),
        ("true", [422; 3]),
        ("false", [200; 3]),
    ] {
        let app = world
            .app_with(&[("REQUIRE_PROOF_OF_DELIVERY", setting)])
            .await;
        let assets = [doc! { "code": "XLM" }.into(), "XLM".into(), Bson::Undefined];
        for (asset, status) in assets.into_iter().zip(expected) {
            let escrow = world
                .escrow_with(doc! {}, doc! { "escrowAsset": &asset })
                .await;
            let reply = app.release(&escrow, &new_hash()).await;
            let code = if status == 422 { "proof_required" } else { "" };
            assert_eq!(
                (reply.status, reply.code()),
                (status, code),
                "{setting:?} with {asset}"
            );
        }
    }
}
