//! The feed of events, and webhooks.

mod feed;
mod webhooks;
