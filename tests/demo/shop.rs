//! Serves `examples/checkout`, and stands in for the backend behind it.

use std::{env, fs, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Redirect},
    routing::{get, post},
};
use jsonwebtoken::{Header, get_current_timestamp};
use mongodb::Database;
use tokio::net::TcpListener;

use crate::support::{client::sign, stellar::*, *};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/checkout");
const CUSTOMER: &str = "customer-1";
/// Not one of the sample books' drivers, who have no wallets.
const DRIVER: &str = "driver-6";

struct Shop {
    node: Arc<Node>,
    database: Database,
    service_url: String,
}

pub async fn open(port: u16, service_port: u16, node: Arc<Node>, database: Database) {
    node.deploy();
    let driver = doc! { "_id": DRIVER, "walletAddress": address("driver") };
    let users = database.collection("users");
    users.insert_one(driver).await.unwrap();

    let shop = Shop {
        node,
        database,
        service_url: format!("http://127.0.0.1:{service_port}"),
    };
    let routes = Router::new()
        .route("/new-order", get(new_order))
        .route("/shop/orders/{id}", get(order))
        .route("/faucet/{account}", post(open_account))
        .fallback(get(file))
        .with_state(Arc::new(shop));
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
}

async fn file(uri: Uri) -> Result<impl IntoResponse, StatusCode> {
    let (path, kind) = match uri.path() {
        "/" => ("/index.html", "text/html"),
        path @ "/style.css" => (path, "text/css"),
        path @ "/dist/main.js" => (path, "text/javascript"),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    let content = fs::read(format!("{PAGE}{path}")).map_err(|_| StatusCode::NOT_FOUND)?;
    Ok(([(CONTENT_TYPE, kind)], content))
}

async fn new_order(State(shop): State<Arc<Shop>>) -> Redirect {
    let terms = doc! { "escrowAmount": 100, "escrowAsset": "USDC" };
    let id = new_delivery(&shop.database, terms).await;
    Redirect::to(&format!("/?order={id}"))
}

/// As the backend would make it, with these further fields.
pub async fn new_delivery(database: &Database, fields: Document) -> ObjectId {
    let id = ObjectId::new();
    let mut delivery =
        doc! { "_id": id, "status": "pending", "userId": CUSTOMER, "driverId": DRIVER };
    delivery.extend(fields);

    let deliveries = database.collection("deliveries");
    deliveries.insert_one(delivery).await.unwrap();
    id
}

/// The order, with a token for its customer.
async fn order(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<String>,
) -> Result<Json<Value>, StatusCode> {
    let id: ObjectId = id.parse().map_err(|_| StatusCode::NOT_FOUND)?;
    let deliveries = shop.database.collection::<Document>("deliveries");
    let filter = doc! { "_id": id, "escrowAmount": { "$exists": true } };
    let found = deliveries.find_one(filter).await.unwrap();
    let delivery = found.ok_or(StatusCode::NOT_FOUND)?;

    Ok(Json(json!({
        "serviceUrl": shop.service_url,
        "rpcUrl": shop.node.url,
        "token": customer_token(),
        "deliveryId": id.to_hex(),
        "amount": delivery.get("escrowAmount").unwrap().to_string(),
        "asset": delivery.get_str("escrowAsset").unwrap(),
    })))
}

fn customer_token() -> String {
    // A service without a secret takes any token.
    let secret = env::var("JWT_SECRET")
        .ok()
        .filter(|secret| !secret.is_empty())
        .unwrap_or(SECRET.to_owned());
    let claims =
        json!({ "userId": CUSTOMER, "role": "user", "exp": get_current_timestamp() + 86_400 });
    sign(&Header::default(), &claims, &secret)
}

async fn open_account(State(shop): State<Arc<Shop>>, Path(account): Path<String>) -> StatusCode {
    let Ok(account) = account.parse() else {
        return StatusCode::BAD_REQUEST;
    };
    shop.node.open_account(&account);
    StatusCode::NO_CONTENT
}
