//! Serves `examples/checkout`, and answers its stand-ins for a backend and a wallet.

use std::{
    collections::HashMap,
    env, fs,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use jsonwebtoken::{Header, get_current_timestamp};
use mongodb::Collection;
use tokio::net::TcpListener;

use crate::support::{client::sign, stellar::*, *};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/checkout");
const CUSTOMER: &str = "customer-1";
/// Above the numbers of the sample books.
const FIRST_NUMBER: usize = 1001;
/// A real network also takes a few seconds, and the page must cope with that.
const LEDGER_MILLISECONDS: u64 = 1500;

struct Shop {
    node: Arc<Node>,
    deliveries: Collection<Document>,
    service_url: String,
    /// Each delivery's number in the contract.
    orders: Mutex<HashMap<String, usize>>,
    /// Signed and not yet submitted, by hash.
    signed: Mutex<HashMap<String, ChainTransaction>>,
}

pub async fn open(port: u16, service_port: u16, node: Arc<Node>, deliveries: Collection<Document>) {
    let service_url = format!("http://127.0.0.1:{service_port}");
    let shop = Shop {
        node,
        deliveries,
        service_url,
        orders: Mutex::default(),
        signed: Mutex::default(),
    };
    let routes = Router::new()
        .route("/shop/order", post(order))
        .route("/wallet/sign", post(sign_call))
        .route("/wallet/submit", post(submit))
        .fallback(get(file))
        .with_state(Arc::new(shop));
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
}

async fn file(uri: Uri) -> Result<impl IntoResponse, StatusCode> {
    let (path, kind) = match uri.path() {
        "/" => ("/index.html", "text/html"),
        path @ "/style.css" => (path, "text/css"),
        path if path.starts_with("/dist/") && !path.contains("..") => (path, "text/javascript"),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    Ok((
        [(CONTENT_TYPE, kind)],
        fs::read(format!("{PAGE}{path}")).map_err(|_| StatusCode::NOT_FOUND)?,
    ))
}

/// The order that the body names, or a new one, with a token for its customer.
async fn order(State(shop): State<Arc<Shop>>, Json(body): Json<Value>) -> Json<Value> {
    let known = body["deliveryId"]
        .as_str()
        .filter(|id| shop.orders.lock().unwrap().contains_key(*id));
    let id = match known {
        Some(id) => id.to_owned(),
        None => new_delivery(&shop.deliveries).await.to_hex(),
    };
    let mut orders = shop.orders.lock().unwrap();
    let next = FIRST_NUMBER + orders.len();
    let number = *orders.entry(id.clone()).or_insert(next);
    // A service without a secret takes any token.
    let secret = env::var("JWT_SECRET")
        .ok()
        .filter(|it| !it.is_empty())
        .unwrap_or(SECRET.to_owned());
    let claims =
        json!({ "userId": CUSTOMER, "role": "user", "exp": get_current_timestamp() + 86_400 });
    Json(json!({
        "serviceUrl": shop.service_url,
        "token": sign(&Header::default(), &claims, &secret),
        "terms": {
            "deliveryId": id, "contractId": address("escrowContract"), "onChainId": number,
            "amount": AMOUNTS[1], "asset": "USDC", "fundedBy": address("sender"),
        },
    }))
}

/// As the backend would make it.
pub async fn new_delivery(deliveries: &Collection<Document>) -> ObjectId {
    let id = ObjectId::new();
    let delivery =
        doc! { "_id": id, "status": "pending", "userId": CUSTOMER, "driverId": "driver-1" };
    deliveries.insert_one(delivery).await.unwrap();
    id
}

async fn sign_call(
    State(shop): State<Arc<Shop>>,
    Json(body): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let (Some(call @ ("fund" | "release")), Some(number)) =
        (body["call"].as_str(), body["onChainId"].as_u64())
    else {
        return Err(StatusCode::BAD_REQUEST);
    };
    let transaction = recorded(&format!("{call}-1")).for_number(number);
    let reply = json!({ "hash": transaction.hash });
    shop.signed
        .lock()
        .unwrap()
        .insert(transaction.hash.clone(), transaction);
    Ok(Json(reply))
}

/// As on a real network, a transaction that is submitted again does not run again.
async fn submit(State(shop): State<Arc<Shop>>, Json(body): Json<Value>) -> Json<Value> {
    let signed = shop
        .signed
        .lock()
        .unwrap()
        .remove(body["hash"].as_str().unwrap_or_default());
    if let Some(transaction) = signed {
        tokio::spawn(async move {
            pause(LEDGER_MILLISECONDS).await;
            shop.node.publish(&ChainTransaction {
                close_time: get_current_timestamp(),
                ..transaction
            });
        });
    }
    Json(json!({}))
}
