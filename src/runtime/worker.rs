//! The runner for background work.
//!
//! A worker does one bounded round at a time. The runner repeats it until shutdown, carries on
//! after a failure or a panic, and exports the time of the last round that succeeded.

use std::{error::Error, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::metrics::Metrics;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub type RoundError = Box<dyn Error + Send + Sync>;
/// How long to pause before the next round, or why this one failed.
pub type Round = Result<Duration, RoundError>;

pub trait Worker: Send + 'static {
    fn round(&mut self) -> impl Future<Output = Round> + Send;
}

#[derive(Clone)]
pub struct Workers {
    stop: CancellationToken,
    metrics: Arc<Metrics>,
}

impl Workers {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            stop: CancellationToken::new(),
            metrics,
        }
    }

    pub fn spawn(&self, name: &'static str, worker: impl Worker) {
        let last_success = self
            .metrics
            .worker_last_success
            .get_or_create_owned(&[("worker", name)]);
        // Start at the present, or a worker with a slow first round would seem late since 1970.
        last_success.set(chrono::Utc::now().timestamp());

        let rounds = repeat(name, worker, last_success);
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(rounds));
    }

    /// Ends every worker at its next await. Each round must therefore be safe to interrupt.
    pub fn stop(&self) {
        self.stop.cancel();
    }
}

async fn repeat(name: &'static str, mut worker: impl Worker, last_success: Gauge) {
    let mut is_failing = false;
    loop {
        let round = AssertUnwindSafe(worker.round()).catch_unwind().await;
        let round = round.unwrap_or_else(|_| Err("it panicked".into()));

        // Only changes are logged, since an outage would otherwise fill the log.
        let pause = match round {
            Ok(pause) => {
                if is_failing {
                    info!("The {name} works again");
                }
                is_failing = false;
                last_success.set(chrono::Utc::now().timestamp());
                pause
            }
            Err(cause) => {
                if !is_failing {
                    warn!(
                        cause = cause.to_string(),
                        "The {name} failed; it will run again"
                    );
                }
                is_failing = true;
                PAUSE_AFTER_FAILURE
            }
        };

        if pause.is_zero() {
            tokio::task::consume_budget().await;
        } else {
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    struct Unreliable(u32, mpsc::Sender<u32>);

    impl Worker for Unreliable {
        async fn round(&mut self) -> Round {
            self.0 += 1;
            match self.0 {
                1 => panic!("on purpose"),
                2 => Err("on purpose".into()),
                round => Ok(self
                    .1
                    .send(round)
                    .await
                    .map(|()| Duration::from_secs(3600))?),
            }
        }
    }

    #[tokio::test]
    async fn a_worker_outlives_a_panic_and_a_failure_and_ends_when_stopped() {
        let metrics = Arc::new(Metrics::new());
        let (sender, mut rounds) = mpsc::channel(1);
        let workers = Workers::new(Arc::clone(&metrics));
        workers.spawn("test", Unreliable(0, sender));

        assert_eq!(rounds.recv().await, Some(3));
        workers.stop();

        assert_eq!(rounds.recv().await, None);
        assert!(
            metrics
                .worker_last_success
                .get_or_create(&[("worker", "test")])
                .get()
                > 0
        );
    }
}
