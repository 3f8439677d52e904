//! The running service: HTTP, access, limits, settings and telemetry.

mod connections;
mod health;
mod http;
mod logs;
mod metrics;
mod overload;
mod permissions;
mod probes;
mod rate_limits;
mod revocation;
mod rollouts;
mod secrets;
mod settings;
mod traces;
