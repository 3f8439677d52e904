//! An operator's machine during the cut-over: the backend's folder, in which the guide's own lines are run.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, sync::LazyLock};

use reqwest::Method;
use tempfile::TempDir;

use super::{
    Client, Process, SECRET, Value, World, app, free_port,
    nginx::nginx,
    process::{ROOT, tool},
    receiver::WEBHOOK_SECRET,
    stellar::{Node, address},
};

/// The guide's blocks of code in this language.
pub fn guide(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../docs/cut-over.md").split("```");
    blocks
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

const PROXY_FILE: &str = include_str!("../../ops/cut-over.nginx.conf");

/// The stand-in with the guide's lines and without them. Checking its types is slow, so that is done once.
static COMPILED: LazyLock<[(String, String); 4]> = LazyLock::new(|| {
    let (folder, server) = (
        TempDir::new().unwrap(),
        include_str!("../backend/server.ts"),
    );
    let added = Vec::from_iter(
        guide("diff")[0]
            .lines()
            .filter_map(|line| line.strip_prefix('+')),
    );
    let (found, before): (Vec<_>, Vec<_>) = server
        .lines()
        .partition(|line| added.contains(&line.trim()));
    assert_eq!(
        found.len(),
        added.len(),
        "the stand-in has each of the guide's lines"
    );
    let sources = [
        ("before.ts", &*before.join("\n")),
        ("after.ts", server),
        ("escrowWebhook.ts", guide("ts")[0]),
        ("models.js", include_str!("../backend/models.js")),
    ];
    sources
        .iter()
        .for_each(|(name, code)| fs::write(folder.path().join(name), code).unwrap());
    link_modules(folder.path());
    let compile = "node_modules/typescript/bin/tsc --strict --allowJs --skipLibCheck --module node16 --outDir dist before.ts after.ts";
    let mut node = Command::new(tool("nodejs", "node"));
    let output = node
        .args(compile.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    let read = |name: String| {
        (
            name.clone(),
            fs::read_to_string(folder.path().join("dist").join(name)).unwrap(),
        )
    };
    sources.map(|(name, _)| read(name.replace(".ts", ".js")))
});

fn link_modules(folder: &Path) {
    symlink(
        format!("{ROOT}/tests/backend/node_modules"),
        folder.join("node_modules"),
    )
    .unwrap();
}

pub struct Site {
    pub world: World,
    pub node: Node,
    pub backend: Client,
    pub service: Client,
    generation: &'static str,
    folder: TempDir,
    backend_process: Option<Process>,
    backend_port: u16,
    service_port: u16,
}

impl Site {
    /// The backend as it was, with its sample `.env`. Only the addresses in that differ.
    pub async fn start(world: World, generation: &'static str) -> Self {
        let (backend_port, service_port) = (free_port(), free_port());
        let mut site = Self {
            world,
            node: Node::start().await,
            backend: Client::new(backend_port),
            service: Client::new(service_port),
            generation,
            folder: TempDir::with_prefix("escrow-release-test-").unwrap(),
            backend_process: None,
            backend_port,
            service_port,
        };
        site.write(".env", include_str!("../fixtures/backend.env"));
        site.set("PORT", &backend_port.to_string());
        site.set("MONGODB_URI", &site.world.uri);
        site.set("REDIS_URL", &site.world.redis.url());
        site.set("SOROBAN_RPC_URL", &site.node.url);
        site.set("STELLAR_POLL_INTERVAL_MS", "50");
        link_modules(site.folder.path());
        COMPILED
            .iter()
            .for_each(|(name, code)| site.write(name, code));
        site.run_backend("before.js", "").await;
        site
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn set(&self, name: &str, value: &str) {
        let dotenv = fs::read_to_string(self.folder.path().join(".env")).unwrap();
        let others = Vec::from_iter(
            dotenv
                .lines()
                .filter(|line| !line.starts_with(&format!("{name}="))),
        );
        self.write(".env", &format!("{}\n{name}={value}\n", others.join("\n")));
    }

    async fn run_backend(&mut self, file: &str, mode: &str) {
        self.backend_process = None;
        let mut process = self.shell(&format!("node {file} {} {mode}", self.generation));
        process.listens_on(self.backend_port).await;
        self.backend_process = Some(process);
    }

    /// Runs one command in the backend's folder.
    pub fn shell(&self, line: &str) -> Process {
        let programs = [
            app::command(&[]).get_program().into(),
            tool("nodejs", "node"),
        ];
        let path = programs
            .map(|it| Path::new(&it).parent().unwrap().display().to_string())
            .join(":");
        let line = line.replace("PORT=3001", &format!("PORT={}", self.service_port));
        Process::start(|_| {
            let mut command = Command::new("/bin/sh");
            command.env_clear().env("PATH", path);
            command
                .args(["-c", &format!("cd \"$0\" && exec /usr/bin/env {line}")])
                .arg(self.folder.path());
            command
        })
    }

    /// The guide's first two steps, but for the index.
    pub async fn prepare(&mut self) {
        for line in guide("ini")[0].lines() {
            let line = (line.replace("<the output of: openssl rand -hex 32>", SECRET))
                .replace(
                    "whsec_<the output of: openssl rand -base64 32>",
                    WEBHOOK_SECRET,
                )
                .replace("<your Stellar node>", &self.node.url)
                .replace("<the escrow contract>", address("escrowContract"))
                .replace("<its issuer>", address("usdcIssuer"))
                .replace(":3000/", &format!(":{}/", self.backend_port));
            let (name, value) = line.split_once('=').unwrap();
            self.set(name, value);
        }
        self.run_backend("after.js", "adapted").await;
    }

    pub async fn drop_index(&self) {
        let name = guide("js")[0].split('\'').nth(1).unwrap();
        self.world
            .collection("escrows")
            .drop_index(name)
            .await
            .unwrap();
    }

    /// The labels of the lines that `check` marks FAIL, and all that it printed.
    pub async fn check(&self) -> (Vec<String>, String) {
        let mut check = self.shell(guide("sh")[0]);
        let (status, output) = (check.exit().await, check.output());
        let label = |line: &str| Some(line.strip_prefix("FAIL")?.get(..38)?.trim().to_owned());
        let failed = Vec::from_iter(output.lines().filter_map(label));
        assert_eq!(status.success(), failed.is_empty(), "{output}");
        (failed, output)
    }

    pub async fn has_no_findings(&self) {
        let (failed, output) = self.check().await;
        assert!(failed.is_empty(), "{output}");
    }

    pub async fn start_service(&self) -> Process {
        let mut service = self.shell(guide("sh")[1]);
        service.listens_on(self.service_port).await;
        super::eventually("it is healthy", async || {
            self.service.get("/health").await.status == 200
        })
        .await;
        service
    }

    pub async fn move_routes(&self) -> (Process, Client) {
        self.proxy(PROXY_FILE).await
    }

    pub async fn move_routes_back(&self) -> (Process, Client) {
        let (begin, end) = (
            PROXY_FILE.find("# BEGIN cut-over"),
            PROXY_FILE.find("# END cut-over"),
        );
        self.proxy(&[&PROXY_FILE[..begin.unwrap()], &PROXY_FILE[end.unwrap()..]].concat())
            .await
    }

    async fn proxy(&self, file: &str) -> (Process, Client) {
        nginx(file, [(3000, self.backend_port), (3001, self.service_port)]).await
    }

    /// Has Mongoose create or change a document, and returns it as the backend then sees it.
    pub async fn save(&self, model: &str, fields: Value) -> Value {
        let request = self
            .backend
            .request(Method::POST, &format!("/save/{model}"))
            .json(&fields);
        let reply = request.send().await.unwrap().text().await.unwrap();
        serde_json::from_str::<Value>(&reply).expect(&reply)["data"].take()
    }
}
