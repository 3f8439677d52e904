//! A real `redis-server`.

use std::{fs, process::Command};

use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult, aio::MultiplexedConnection};

use super::{PATIENCE, Process, free_port, process::tool};

pub struct RedisServer {
    pub process: Process,
    pub port: u16,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::with(free_port(), "", &[]).await
    }

    /// `config` is the text of a configuration file, and may set the port again.
    pub async fn with(port: u16, config: &str, arguments: &[&str]) -> Self {
        let mut process = Process::start(|folder| {
            let file = folder.join("redis.conf");
            fs::write(
                &file,
                format!("bind 127.0.0.1\nport {port}\nsave \"\"\n{config}\n"),
            )
            .unwrap();
            let mut command = Command::new(tool("redis-server", "redis-server"));
            command.arg(file).args(arguments);
            command
        });
        process.listens_on(port).await;
        Self { process, port }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn restart(&mut self) {
        self.process.restart();
        self.process.listens_on(self.port).await;
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        // By default the client gives up after half a second, which a busy machine can exceed.
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        redis::Client::open(self.url())?
            .get_multiplexed_async_connection_with_config(&patient)
            .await
    }

    pub async fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query_async(&mut self.connect().await?)
            .await
    }

    pub async fn run<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words).await.unwrap()
    }

    pub async fn get(&self, key: &str) -> Option<String> {
        self.run(&["GET", key]).await
    }

    pub async fn set(&self, key: &str, value: &str) {
        self.run(&["SET", key, value, "PX", "120000"]).await
    }

    pub async fn lock_keys(&self) -> Vec<String> {
        self.run(&["KEYS", "escrow:release:*"]).await
    }
}
