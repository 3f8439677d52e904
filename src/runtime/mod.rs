//! What every part runs on: background workers, probes, metrics, logs, traces and outgoing
//! requests.

mod metrics;
pub mod outgoing;
mod probe;
pub mod telemetry;
mod worker;

pub use self::{
    metrics::{Metrics, OptionalGauge},
    probe::{ProbeSchedule, Traffic},
    worker::{Round, RoundError, Worker, Workers},
};
