//! A reader of the feed and a flaky webhook receiver, which note every event that they hear.

use std::{sync::Arc, time::Instant};

use reqwest::Method;
use tokio::task::JoinHandle;

use crate::{history::Heard, support::*};

pub struct Listeners {
    receiver: Receiver,
    feed: Arc<std::sync::Mutex<Vec<Value>>>,
    reader: JoinHandle<()>,
}

/// It fails one first attempt in ten.
pub async fn flaky_receiver() -> Receiver {
    let receiver = Receiver::start().await;
    receiver.answer_with(|_, earlier| {
        Some(if earlier == 0 && fastrand::u8(..10) == 0 {
            500
        } else {
            200
        })
    });
    receiver
}

impl Listeners {
    /// The reader asks any instance, and repeats a request that fails.
    pub fn start(receiver: Receiver, instances: Vec<Client>) -> Self {
        let feed = Arc::new(std::sync::Mutex::new(Vec::new()));
        let events = feed.clone();
        let reader = tokio::spawn(async move {
            let mut cursor = String::new();
            loop {
                let path = format!(
                    "/api/v1/events?wait=1&limit={}&cursor={cursor}",
                    fastrand::u16(1..=500)
                );
                match Reply::to(
                    instances[fastrand::usize(..instances.len())].request(Method::GET, &path),
                )
                .await
                {
                    Ok(reply) if reply.status == 200 => {
                        events.lock().unwrap().extend(
                            reply.body["data"]["events"]
                                .as_array()
                                .unwrap()
                                .iter()
                                .cloned(),
                        );
                        cursor = reply.body["data"]["nextCursor"]
                            .as_str()
                            .unwrap()
                            .to_owned();
                    }
                    // No event expires during a run. The checker finds the events that are then missing.
                    Ok(reply) if reply.status == 410 => {
                        return println!("  cursor {cursor} was said to have expired");
                    }
                    _ => pause(50).await,
                }
            }
        });
        Self {
            receiver,
            feed,
            reader,
        }
    }

    /// Waits a while for `expected` events. Returns what the feed gave, and what the receiver accepted.
    pub async fn finish(self, expected: usize) -> (Vec<Heard>, Vec<Heard>) {
        let (began, distinct) = (Instant::now(), |events: Vec<Value>| {
            events
                .iter()
                .map(|it| it["id"].to_string())
                .collect::<std::collections::HashSet<_>>()
                .len()
        });
        while began.elapsed() < PATIENCE
            && (self.feed.lock().unwrap().len() < expected
                || distinct(self.receiver.accepted()) < expected)
        {
            pause(500).await;
        }
        self.reader.abort();
        (
            self.feed.lock().unwrap().iter().map(Heard::from).collect(),
            self.receiver.accepted().iter().map(Heard::from).collect(),
        )
    }
}
