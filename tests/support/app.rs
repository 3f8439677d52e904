//! The real binary, serving on a port of its own.

use std::{ops::Deref, process::Command};

use super::{Client, Process, eventually, free_port};

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub struct App {
    pub process: Process,
    pub port: u16,
    client: Client,
}

/// With no settings but those given. `SERVICE_UNDER_TEST` in the environment names another build.
pub fn command(settings: Settings) -> Command {
    let program = std::env::var_os("SERVICE_UNDER_TEST")
        .unwrap_or(env!("CARGO_BIN_EXE_escrow-release").into());
    let mut command = Command::new(program);
    command.env_clear().envs(settings.iter().copied());
    command
}

/// Runs a command to its end, and gives its exit code and all that it printed.
pub async fn run(arguments: &[&str], settings: Settings<'_>) -> (i32, String) {
    let mut process = Process::start(|_| {
        let mut command = command(settings);
        command.args(arguments);
        command
    });
    (process.exit().await.code().unwrap(), process.output())
}

impl App {
    pub async fn start(settings: Settings<'_>) -> Self {
        let port = free_port();
        let mut process =
            Process::start(|_| command(&[settings, &[("PORT", &port.to_string())]].concat()));
        process.listens_on(port).await;
        Self {
            process,
            port,
            client: Client::new(port),
        }
    }

    pub async fn restart(&mut self) {
        self.process.restart();
        self.process.listens_on(self.port).await;
    }

    /// As a supervisor would: it exits if it starts while one of its servers is away.
    pub async fn restart_until_it_listens(&mut self) {
        eventually("the service listens", async || {
            if self.process.has_exited() {
                self.process.restart();
            }
            tokio::net::TcpStream::connect(("127.0.0.1", self.port))
                .await
                .is_ok()
        })
        .await;
    }

    /// Waits for a line of the log that holds `text`.
    pub async fn logged(&self, text: &str) -> String {
        eventually(&format!("the log says {text:?}"), async || {
            self.process.output().contains(text)
        })
        .await;
        self.process
            .output()
            .lines()
            .find(|line| line.contains(text))
            .unwrap()
            .to_owned()
    }
}

impl Deref for App {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
