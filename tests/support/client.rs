//! An HTTP client for one instance. It sends an admin's token unless told otherwise.

use std::fmt::Display;

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use reqwest::{Method, RequestBuilder, header::HeaderMap};

use super::{ObjectId, PATIENCE, Value, eventually, json, new_hash};

pub const SECRET: &str = "a-secret-for-tests-that-is-long-enough";

pub fn sign(header: &Header, claims: &Value, secret: &str) -> String {
    jsonwebtoken::encode(
        header,
        claims,
        &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
    )
    .unwrap()
}

pub fn token(user_id: impl Display, role: &str) -> String {
    let claims = json!({ "userId": user_id.to_string(), "role": role, "exp": get_current_timestamp() + 86_400 });
    sign(&Header::default(), &claims, SECRET)
}

/// A valid body that also creates its delivery. `changes` replace its fields.
pub fn funding(changes: Value) -> Value {
    let delivery = ObjectId::new().to_hex();
    let mut body = json!({
        "deliveryId": delivery, "contractId": format!("C-{delivery}"), "transactionHash": new_hash(),
        "amount": 1000, "asset": "XLM", "createDelivery": {},
    });
    body.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    body
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        // Front ends decide by `success`, so every reply of every test is held to it.
        if body["status"].is_string() {
            assert_eq!(body["success"], status < 300, "{text}");
        }
        Ok(Self {
            status,
            headers,
            body,
            text,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn code(&self) -> &str {
        self.body["code"].as_str().unwrap_or_default()
    }

    pub fn escrow(&self) -> &Value {
        &self.body["data"]["escrow"]
    }

    /// The contract call that a wallet is to sign.
    pub fn call(&self) -> &Value {
        &self.body["data"]["call"]
    }

    pub fn is_replay(&self) -> bool {
        self.header("idempotent-replayed") == Some("true")
    }

    /// A success that is no replay.
    #[track_caller]
    pub fn is(&self, status: u16) -> &Self {
        assert_eq!(
            (self.status, self.is_replay()),
            (status, false),
            "{}",
            self.text
        );
        self
    }

    #[track_caller]
    pub fn replays(&self) -> &Self {
        assert_eq!(
            (self.status, self.is_replay()),
            (200, true),
            "{}",
            self.text
        );
        self
    }

    #[track_caller]
    pub fn fails(&self, status: u16, code: &str) -> &Self {
        assert_eq!((self.status, self.code()), (status, code), "{}", self.text);
        assert_eq!(self.body["status"], "error");
        assert_eq!(self.body["requestId"], self.header("x-request-id").unwrap());
        self
    }

    #[track_caller]
    pub fn says(&self, message: &str) -> &Self {
        assert_eq!(self.body["message"], message);
        self
    }

    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        assert!(
            self.body["message"].as_str().unwrap().contains(text),
            "{text:?} is not in {}",
            self.text
        );
        self
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    port: u16,
    token: Option<String>,
}

impl Client {
    pub fn new(port: u16) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(PATIENCE)
            .build()
            .unwrap();
        Self {
            http,
            port,
            token: Some(token("operator", "admin")),
        }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self {
            token: token.map(str::to_owned),
            ..self.clone()
        }
    }

    pub fn acting_as(&self, user_id: impl Display, role: &str) -> Self {
        self.with_token(Some(&token(user_id, role)))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("http://127.0.0.1:{}{path}", self.port));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub fn change(&self, action: &str) -> RequestBuilder {
        self.request(Method::POST, &format!("/api/v1/escrow/{action}"))
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await.unwrap()
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await.unwrap()
    }

    pub async fn post(&self, action: &str, body: &Value) -> Reply {
        Reply::to(self.change(action).json(body)).await.unwrap()
    }

    pub async fn post_text(&self, action: &str, body: impl Into<reqwest::Body>) -> Reply {
        Reply::to(
            self.change(action)
                .header("content-type", "application/json")
                .body(body),
        )
        .await
        .unwrap()
    }

    pub async fn release(&self, escrow: impl Display, hash: &str) -> Reply {
        self.post(
            "release",
            &json!({ "escrowId": escrow.to_string(), "transactionHash": hash }),
        )
        .await
    }

    /// Under way at once. It yields nothing if the connection is lost.
    pub fn begin_release(
        &self,
        escrow: impl Display,
        hash: &str,
    ) -> tokio::task::JoinHandle<Option<Reply>> {
        let request = self
            .change("release")
            .json(&json!({ "escrowId": escrow.to_string(), "transactionHash": hash }));
        tokio::spawn(async { Reply::to(request).await.ok() })
    }

    /// Repeats a release as a client should, while the reply says that repeating may help.
    pub async fn release_patiently(&self, escrow: impl Display, hash: &str) -> Reply {
        let mut last = None;
        eventually("the release has a final answer", async || {
            last.insert(self.release(&escrow, hash).await)
                .header("retry-after")
                .is_none()
        })
        .await;
        last.unwrap()
    }

    pub async fn refund(&self, escrow: impl Display, hash: &str) -> Reply {
        self.post(
            "refund",
            &json!({ "escrowId": escrow.to_string(), "transactionHash": hash }),
        )
        .await
    }

    pub async fn resolve(&self, escrow: impl Display, hash: &str, mut terms: Value) -> Reply {
        (terms["escrowId"], terms["transactionHash"]) = (json!(escrow.to_string()), json!(hash));
        self.post("resolve", &terms).await
    }

    /// A correction of the escrow as it is now.
    pub async fn correction(&self, escrow: impl Display, mut changes: Value) -> Value {
        changes["updatedAt"] = self.read(&escrow).await.is(200).escrow()["updatedAt"].clone();
        (changes["escrowId"], changes["reason"]) = (json!(escrow.to_string()), json!("A mistake"));
        changes
    }

    pub async fn correct(&self, escrow: impl Display, changes: Value) -> Reply {
        self.post("correct", &self.correction(escrow, changes).await)
            .await
    }

    /// Reads on from `cursor` until there are `count` events. Returns them and the next cursor.
    pub async fn events(&self, cursor: &str, count: usize) -> (Vec<Value>, String) {
        let (mut events, mut cursor) = (Vec::new(), cursor.to_owned());
        eventually(&format!("there are {count} events"), async || {
            let page = self
                .get(&format!("/api/v1/events?limit=7&wait=1&cursor={cursor}"))
                .await;
            events.extend(
                page.is(200).body["data"]["events"]
                    .as_array()
                    .unwrap()
                    .clone(),
            );
            cursor = page.body["data"]["nextCursor"].as_str().unwrap().to_owned();
            events.len() >= count
        })
        .await;
        (events, cursor)
    }

    pub async fn admin_post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(
            self.request(Method::POST, &format!("/api/v1/admin/{path}"))
                .json(body),
        )
        .await
        .unwrap()
    }

    /// The open ones, as sorted lines of their kind and any number on chain.
    pub async fn discrepancies(&self) -> Vec<String> {
        let page = self.get("/api/v1/admin/discrepancies?limit=500").await;
        let line = |it: &Value| {
            format!("{} {}", it["kind"].as_str().unwrap(), it["onChainId"]).replace(" null", "")
        };
        let mut lines: Vec<String> = page.is(200).body["data"]["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect();
        lines.sort();
        lines
    }

    pub async fn discrepancies_become(&self, expected: &[&str]) {
        eventually(&format!("the discrepancies are {expected:?}"), async || {
            self.discrepancies().await == expected
        })
        .await;
    }

    /// The ids on every page of the list.
    pub async fn listed(&self, filter: &str) -> Vec<String> {
        let (mut ids, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = self
                .get(&format!(
                    "/api/v1/escrows?{filter}&limit=100&cursor={after}"
                ))
                .await;
            let page = &page.is(200).body["data"];
            ids.extend(
                page["escrows"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["_id"].as_str().unwrap().to_owned()),
            );
            cursor = page["nextCursor"].as_str().map(str::to_owned);
        }
        ids
    }

    pub async fn totals(&self) -> Value {
        self.get("/api/v1/admin/totals").await.is(200).body["data"].clone()
    }

    pub async fn read(&self, name: impl Display) -> Reply {
        self.get(&format!("/api/v1/escrow/{name}")).await
    }

    pub async fn health_becomes(&self, field: &str, state: &str) -> Reply {
        let mut last = None;
        eventually(&format!("{field} is {state}"), async || {
            last.insert(self.get("/health").await).body[field] == state
        })
        .await;
        last.unwrap()
    }

    pub async fn notices_a_hang_up(&self) {
        eventually("the hang-up is noticed", async || {
            self.metric("escrow_hang_ups_total").await > 0.0
        })
        .await;
    }

    /// A series of `/metrics` by its full name and labels; zero if there is none.
    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").await.text;
        page.lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or_default()
    }
}
