//! The Node backend's two generations, played by `tests/backend/backend.js`.

use std::{fmt::Display, process::Command};

use super::{
    Process, Value, World,
    process::{ROOT, tool},
};

pub struct Backend<'a> {
    pub generation: &'static str,
    pub world: &'a World,
}

impl Backend<'_> {
    /// Returns the delivery's escrow as this generation then sees it, or `{error}`.
    pub async fn run(&self, step: &str, delivery: impl Display, argument: &str) -> Value {
        let mut node = Process::start(|_| {
            let mut command = Command::new(tool("nodejs", "node"));
            command.arg(format!("{ROOT}/tests/backend/backend.js"));
            command.args([
                self.generation,
                &self.world.uri,
                step,
                &delivery.to_string(),
                argument,
            ]);
            command
        });
        node.exit().await;
        serde_json::from_str(&node.output()).unwrap_or_else(|_| panic!("{}", node.output()))
    }

    /// A step that must succeed.
    pub async fn does(&self, step: &str, delivery: impl Display, argument: impl Display) -> Value {
        let result = self.run(step, delivery, &argument.to_string()).await;
        assert!(result["error"].is_null(), "{step}: {result}");
        result
    }

    pub async fn read(&self, delivery: impl Display) -> Value {
        self.run("read", delivery, "").await
    }
}
