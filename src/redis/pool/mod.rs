//! Connections to Redis, for the lock and the cache.
//!
//! A [`Node`] is anything that has one vote on a lock: a server, the master behind Sentinel, or a
//! whole Cluster. Redlock has several nodes; every other mode has one.

mod certificate;
mod connection;
mod error;
mod manager;
mod node;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

pub use self::{
    connection::{Connection, RESPONSE_TIMEOUT},
    error::RedisFailure,
    node::{Node, RedisState},
};
use crate::{
    config::{ConfigError, RedisConfig},
    runtime::Workers,
};

#[derive(Clone)]
pub struct Redis {
    nodes: Arc<[Arc<Node>]>,
    probe_interval: Option<Duration>,
}

impl Redis {
    /// Connects to nothing yet.
    pub fn new(
        config: &RedisConfig,
        probe_interval: Option<Duration>,
    ) -> Result<Self, ConfigError> {
        let managers = manager::for_each_node(config)?;
        Ok(Self {
            nodes: managers
                .into_iter()
                .map(|(name, manager)| Arc::new(Node::new(name, manager)))
                .collect(),
            probe_interval,
        })
    }

    pub fn nodes(&self) -> &[Arc<Node>] {
        &self.nodes
    }

    pub fn quorum(&self) -> usize {
        self.nodes.len() / 2 + 1
    }

    pub fn ready_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes
            .iter()
            .filter(|node| node.state() == RedisState::Ready)
    }

    /// Probes every node once. Says what is wrong with those that are not ready, if any.
    pub async fn connect(&self) -> Option<String> {
        let results = join_all(self.nodes.iter().map(|node| node.probe())).await;

        let mut failures = Vec::new();
        for (node, result) in self.nodes.iter().zip(results) {
            if let Err(failure) = result {
                failures.push(format!("{}: {failure}", node.name()));
            }
        }

        if failures.is_empty() {
            None
        } else {
            Some(failures.join("; "))
        }
    }

    /// The best state that a majority of the nodes has reached.
    pub fn state(&self) -> RedisState {
        let mut states: Vec<RedisState> = self.nodes.iter().map(|node| node.state()).collect();
        states.sort_unstable();
        states
            .get(self.quorum() - 1)
            .copied()
            .unwrap_or(RedisState::End)
    }

    pub fn start_probes(&self, workers: &Workers) {
        for node in self.nodes() {
            Arc::clone(node).start_probe(self.probe_interval, workers);
        }
    }
}
