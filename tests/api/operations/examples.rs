//! `scripts/dev`, and the docs' curl examples against it.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use tokio::net::TcpStream;

use crate::support::{
    process::{ROOT, tool},
    *,
};

struct Dev {
    process: Process,
    port: u16,
}

impl Dev {
    /// From another folder, so that the checkout's `.env` has no say.
    async fn start() -> Self {
        let tools = [
            tool("mongodb", "mongod"),
            tool("redis-server", "redis-server"),
        ];
        let folders = tools
            .map(|program| program.parent().unwrap().display().to_string())
            .join(":");
        let port = free_port();
        let mut process = Process::start(|folder| {
            symlink(Path::new(ROOT).join("scripts"), folder.join("scripts")).unwrap();
            let mut command = Command::new(folder.join("scripts/dev"));
            command
                .env_clear()
                .env("PATH", format!("{}:{folders}", env::var("PATH").unwrap()));
            command
                .env("SERVICE_UNDER_TEST", app::command(&[]).get_program())
                .env("PORT", port.to_string());
            command
        });
        eventually("scripts/dev is ready", async || {
            assert!(!process.has_exited(), "{}", process.output());
            process.output().contains("Ctrl-C stops everything")
        })
        .await;
        Self { process, port }
    }

    /// The status of each reply.
    fn run(&self, script: &str) -> Vec<String> {
        let curl =
            r#"curl() { command curl --noproxy '*' -s -o /dev/null -w '%{http_code} ' "$@"; }"#;
        let script = script.replace("127.0.0.1:3000", &format!("127.0.0.1:{}", self.port));
        let output = Command::new("bash")
            .args(["-c", &format!("{curl}\n{script}")])
            .output()
            .unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .split_whitespace()
            .map(str::to_owned)
            .collect()
    }

    /// Runs a page's examples in order, and returns the statuses that are no success.
    fn failures_of(&self, page: &str) -> Vec<String> {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let blocks = text
            .split("```")
            .filter_map(|block| block.strip_prefix("sh\n"));
        let script: String = blocks.filter(|block| block.starts_with("curl")).collect();
        let statuses = self.run(&script);
        assert!(
            !statuses.is_empty() && statuses.len() == text.matches("\ncurl ").count(),
            "{page}"
        );
        statuses
            .into_iter()
            .filter(|status| !status.starts_with('2'))
            .collect()
    }
}

/// SIGKILL would leave its servers running.
impl Drop for Dev {
    fn drop(&mut self) {
        self.process.stop();
    }
}

#[tokio::test]
async fn scripts_dev_serves_the_examples_in_order_and_then_stops_everything() {
    let dev = Dev::start().await;
    let output = dev.process.output();
    let printed = &output[output.find("  curl ").unwrap()..output.find("Ctrl-C").unwrap()];
    assert_eq!(dev.run(printed), ["200"]);
    assert_eq!(dev.failures_of("README.md"), [""; 0]);
    let port_after = |prefix: &str| -> u16 {
        output
            .split(prefix)
            .nth(1)
            .unwrap()
            .split(['/', '\n'])
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let ports = [
        dev.port,
        port_after("mongodb://127.0.0.1:"),
        port_after("redis://127.0.0.1:"),
    ];
    drop(dev);
    for port in ports {
        assert!(
            TcpStream::connect(("127.0.0.1", port)).await.is_err(),
            "{port} is still open"
        );
    }

    let dev = Dev::start().await;
    // The forced unlock finds no lock.
    assert_eq!(dev.failures_of("docs/api.md"), ["404"]);
    assert_eq!(dev.failures_of("docs/events.md"), [""; 0]);
    assert_eq!(dev.failures_of("docs/statements.md"), [""; 0]);
    assert_eq!(dev.failures_of("docs/chain-verification.md"), [""; 0]);
}
