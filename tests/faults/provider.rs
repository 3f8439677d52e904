//! A hosted provider in front of the Stellar node. For a spell, it can be slow and rationed.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::net::TcpListener;

use crate::support::{Value, pause, stellar::Node};

const DELAY_MS: u64 = 300;
/// For all instances together.
const CALLS_PER_SECOND: u32 = 20;

pub struct Provider {
    pub url: String,
    node_url: String,
    client: reqwest::Client,
    meter: Mutex<Meter>,
}

#[derive(Default)]
struct Meter {
    is_rationed: bool,
    /// None until the spell's first call.
    second_began: Option<Instant>,
    calls_left: u32,
    refusals: usize,
}

enum Verdict {
    Serve,
    ServeSlowly,
    Refuse,
}

impl Provider {
    pub async fn in_front_of(node: &Node) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            node_url: node.url.clone(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            meter: Mutex::default(),
        });

        let routes = Router::new()
            .route("/", post(answer))
            .with_state(provider.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        provider
    }

    /// The first second's allowance is spent already, so that even a quiet run meets a refusal.
    pub fn ration(&self) {
        let mut meter = self.meter.lock().unwrap();
        meter.is_rationed = true;
        meter.second_began = None;
        meter.calls_left = 0;
    }

    pub fn restore(&self) {
        self.meter.lock().unwrap().is_rationed = false;
    }

    pub fn refusals(&self) -> usize {
        self.meter.lock().unwrap().refusals
    }
}

impl Meter {
    fn count_call(&mut self) -> Verdict {
        if !self.is_rationed {
            return Verdict::Serve;
        }

        let second_began = self.second_began.get_or_insert_with(Instant::now);
        if second_began.elapsed() >= Duration::from_secs(1) {
            *second_began = Instant::now();
            self.calls_left = CALLS_PER_SECOND;
        }

        if self.calls_left == 0 {
            self.refusals += 1;
            return Verdict::Refuse;
        }
        self.calls_left -= 1;
        Verdict::ServeSlowly
    }
}

async fn answer(State(provider): State<Arc<Provider>>, Json(call): Json<Value>) -> Response {
    let verdict = provider.meter.lock().unwrap().count_call();
    match verdict {
        Verdict::Serve => {}
        Verdict::ServeSlowly => pause(DELAY_MS).await,
        Verdict::Refuse => return StatusCode::TOO_MANY_REQUESTS.into_response(),
    }

    let request = provider.client.post(&provider.node_url).json(&call);
    let reply = request.send().await.unwrap();
    (reply.status(), reply.bytes().await.unwrap()).into_response()
}
