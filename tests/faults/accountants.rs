//! Accountants who close one period after another, and note each as they first read it.
//! Another reads the statement of all time, again and again.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use futures_util::future::join_all;
use reqwest::Method;
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;

use crate::{
    history::{OpenStatement, PeriodReading, figures, sums},
    progress::Progress,
    support::*,
    workload::Workload,
};

const REST_MS: u64 = 2000;
const RETRY_MS: u64 = 300;
const STATEMENT_REST_MS: u64 = 500;

pub struct Accountants {
    instances: Vec<Client>,
    pub closes: Arc<Progress>,
    closing: JoinHandle<Vec<PeriodReading>>,
}

impl Accountants {
    pub fn start(instances: &[Client], workload: Arc<Workload>) -> Self {
        let instances = Vec::from_iter(
            instances
                .iter()
                .map(|it| it.acting_as("accountant", "finance")),
        );
        let closes = Arc::new(Progress::default());
        let clients = instances.clone();
        let progress = closes.clone();
        let closing = tokio::spawn(async move {
            let (mut readings, mut to) = (Vec::new(), millis_now());
            while !workload.is_over.load(Ordering::Relaxed) {
                // Two instances are asked at once, for the same time or for times that nearly agree.
                let first = fastrand::usize(..clients.len());
                let close = |it| {
                    close(
                        &clients[(first + it) % clients.len()],
                        to - fastrand::i64(0..=1),
                    )
                };
                let closed =
                    Vec::from_iter(join_all([0, 1].map(close)).await.into_iter().flatten());
                if closed.is_empty() {
                    // The same time is tried again, since the follower may not have passed it.
                    pause(RETRY_MS).await;
                    continue;
                }
                readings.extend(closed);
                progress.note_finish();
                pause(REST_MS).await;
                to = millis_now();
            }
            readings
        });
        Self {
            instances,
            closes,
            closing,
        }
    }

    /// Closes what is left. Returns the first readings, and every period as it reads now, oldest first.
    pub async fn finish(self) -> (Vec<PeriodReading>, Vec<PeriodReading>) {
        let (first_readings, client, now) = (
            self.closing.await.unwrap(),
            &self.instances[0],
            millis_now(),
        );
        let began = Instant::now();
        while let Err(why) = close(client, now).await {
            assert!(
                began.elapsed() < PATIENCE,
                "the last period did not close: {why}"
            );
            pause(RETRY_MS).await;
        }
        println!("  the last close took {:.1?}", began.elapsed());
        let (mut periods, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = client
                .get(&format!("/api/v1/admin/periods?cursor={after}"))
                .await
                .is(200)
                .body["data"]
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

/// Reads on any instance until the run is over, and keeps every answer that it gets.
pub async fn read_open_statements(
    instances: Vec<Client>,
    workload: Arc<Workload>,
) -> Vec<OpenStatement> {
    let mut statements = Vec::new();
    while !workload.is_over.load(Ordering::Relaxed) {
        let instance = &instances[fastrand::usize(..instances.len())];
        let request = instance
            .acting_as("reader", "finance")
            .request(Method::GET, "/api/v1/admin/statement");

        let sent = Instant::now();
        if let Ok(reply) = Reply::to(request).await
            && reply.status == 200
        {
            statements.push(OpenStatement {
                sent,
                answered: bson::DateTime::now(),
                figures: figures(&reply.body["data"]),
            });
        }
        pause(STATEMENT_REST_MS).await;
    }
    statements
}

async fn close(client: &Client, to: i64) -> Result<PeriodReading, String> {
    let body = json!({ "to": bson::DateTime::from_millis(to).try_to_rfc3339_string().unwrap() });
    let reply = Reply::to(
        client
            .request(Method::POST, "/api/v1/admin/periods")
            .json(&body),
    )
    .await;
    let reply = reply.map_err(|error| format!("{error:?}"))?;
    if reply.status < 300 {
        Ok(read(client, &reply.body["data"]["period"]).await)
    } else {
        Err(reply.text)
    }
}

async fn read(client: &Client, period: &Value) -> PeriodReading {
    let text = |name: &str| period[name].as_str().unwrap().to_owned();
    let file = async {
        let path = format!("/api/v1/admin/periods/{}/movements.csv", text("id"));
        client
            .request(Method::GET, &path)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    PeriodReading {
        id: text("id"),
        checksum: text("checksum"),
        file_digest: file
            .await
            .ok()
            .map(|bytes| hex::encode(Sha256::digest(bytes))),
        opening: sums(period, &["opening"]),
        figures: figures(period),
    }
}
