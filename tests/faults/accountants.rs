//! Accountants who close one period after another, and note each as they first read it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use reqwest::Method;
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;

use crate::{
    history::{PeriodReading, figures, sums},
    support::*,
    workload::Workload,
};

/// A close reads every escrow, so the accountants rest longer as the books grow.
const REST_FACTOR: u32 = 5;
const LEAST_REST: Duration = Duration::from_secs(1);

pub struct Accountants {
    instances: Vec<Client>,
    closing: JoinHandle<Vec<PeriodReading>>,
}

impl Accountants {
    pub fn start(instances: &[Client], workload: Arc<Workload>) -> Self {
        let instances = Vec::from_iter(instances.iter().map(|it| it.acting_as("accountant", "finance")));
        let clients = instances.clone();
        let closing = tokio::spawn(async move {
            let mut readings = Vec::new();
            while !workload.is_over.load(Ordering::Relaxed) {
                // Two instances are asked at once, for the same time or for times that nearly agree.
                let (began, first, now) = (Instant::now(), fastrand::usize(..clients.len()), millis_now());
                let close = |it| close(&clients[(first + it) % clients.len()], now - fastrand::i64(500..502));
                readings.extend(join_all([0, 1].map(close)).await.into_iter().flatten());
                let rest = began.elapsed().min(Duration::from_secs(3)) * REST_FACTOR;
                tokio::time::sleep(rest.max(LEAST_REST)).await;
            }
            readings
        });
        Self { instances, closing }
    }

    /// Closes what is left. Returns the first readings, and every period as it reads now, oldest first.
    pub async fn finish(self) -> (Vec<PeriodReading>, Vec<PeriodReading>) {
        let (first_readings, client, now) = (self.closing.await.unwrap(), &self.instances[0], millis_now());
        eventually("the last period closes", async || close(client, now).await.is_some()).await;
        let (mut periods, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page =
                client.get(&format!("/api/v1/admin/periods?cursor={after}")).await.is(200).body["data"]
                    .clone();
            for period in page["periods"].as_array().unwrap() {
                periods.insert(0, read(client, period).await);
            }
            cursor = page["nextCursor"].as_str().map(str::to_owned);
        }
        (first_readings, periods)
    }
}

fn millis_now() -> i64 {
    bson::DateTime::now().timestamp_millis()
}

async fn close(client: &Client, to: i64) -> Option<PeriodReading> {
    let body = json!({ "to": bson::DateTime::from_millis(to).try_to_rfc3339_string().unwrap() });
    let reply = Reply::to(client.request(Method::POST, "/api/v1/admin/periods").json(&body)).await.ok()?;
    if reply.status < 300 { Some(read(client, &reply.body["data"]["period"]).await) } else { None }
}

async fn read(client: &Client, period: &Value) -> PeriodReading {
    let text = |name: &str| period[name].as_str().unwrap().to_owned();
    let file = async {
        let path = format!("/api/v1/admin/periods/{}/movements.csv", text("id"));
        client.request(Method::GET, &path).send().await?.error_for_status()?.bytes().await
    };
    PeriodReading {
        id: text("id"),
        checksum: text("checksum"),
        file_digest: file.await.ok().map(|bytes| hex::encode(Sha256::digest(bytes))),
        opening: sums(period, &["opening"]),
        figures: figures(period),
    }
}
