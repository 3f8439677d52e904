//! A webhook receiver on loopback. It checks every request with the specification's own library.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;

use super::{Value, eventually};

pub const WEBHOOK_SECRET: &str = "whsec_YS1zZWNyZXQtZm9yLXRlc3RzLW9ubHktMDEyMzQ1Njc4OQ==";

#[derive(Clone)]
pub struct Request {
    pub event: Value,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
    /// None if it was never answered.
    pub status: Option<u16>,
}

/// Given an event and how often it has come before, the status to answer, or None to stay silent.
type Behaviour = Box<dyn Fn(&Value, usize) -> Option<u16> + Send>;

struct Shared {
    requests: Vec<Request>,
    counts: std::collections::HashMap<String, usize>,
    behaviour: Behaviour,
}

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Mutex::new(Shared {
            requests: Vec::new(),
            counts: Default::default(),
            behaviour: Box::new(|_, _| Some(204)),
        }));
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(
                listener,
                Router::new().fallback(answer).with_state(shared.clone()),
            )
            .into_future(),
        );
        Self { url, shared }
    }

    pub fn settings(&self) -> [(&str, &str); 2] {
        [
            ("WEBHOOK_URL", &self.url),
            ("WEBHOOK_SECRET", WEBHOOK_SECRET),
        ]
    }

    pub fn answer_with(&self, behaviour: impl Fn(&Value, usize) -> Option<u16> + Send + 'static) {
        self.shared.lock().unwrap().behaviour = Box::new(behaviour);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }

    pub fn accepted(&self) -> Vec<Value> {
        let requests = &self.shared.lock().unwrap().requests;
        requests
            .iter()
            .filter(|it| it.status.is_some_and(|status| status < 300))
            .map(|it| it.event.clone())
            .collect()
    }

    pub async fn accepts(&self, count: usize) -> Vec<Value> {
        eventually(&format!("the receiver has accepted {count}"), async || {
            self.accepted().len() >= count
        })
        .await;
        self.accepted()
    }
}

async fn answer(
    State(shared): State<Arc<Mutex<Shared>>>,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    Webhook::new(WEBHOOK_SECRET)
        .unwrap()
        .verify(&body, &headers)
        .unwrap();
    let event: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(event["id"], headers["webhook-id"].to_str().unwrap());
    let status = {
        let shared = &mut *shared.lock().unwrap();
        let earlier = shared.counts.entry(event["id"].to_string()).or_default();
        let status = (shared.behaviour)(&event, *earlier);
        *earlier += 1;
        shared.requests.push(Request {
            event,
            headers,
            body,
            at: Instant::now(),
            status,
        });
        status
    };
    let Some(status) = status else {
        return std::future::pending().await;
    };
    let wait = if status == 429 { "3600" } else { "0" };
    (
        StatusCode::from_u16(status).unwrap(),
        [("location", "/elsewhere"), ("retry-after", wait)],
    )
}
