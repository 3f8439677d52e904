//! What every part runs on: background workers, probes, metrics, logs and traces.

mod metrics;
mod probe;
pub mod telemetry;
mod worker;

pub use self::{
    metrics::Metrics,
    probe::{ProbeSchedule, Traffic},
    worker::{Round, RoundError, Worker, Workers},
};
