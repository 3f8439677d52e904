//! A child process with a folder of its own, which ends with the test.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

pub use nix::sys::signal::Signal;
use nix::{sys::signal::kill, unistd::Pid};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};

use super::{PATIENCE, eventually, pause};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// From PATH, or from where `scripts/test` installs it.
pub fn tool(package: &str, program: &str) -> PathBuf {
    let mut folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.push(Path::new(ROOT).join(".tools").join(package).join("bin"));
    let found = folders
        .into_iter()
        .map(|folder| folder.join(program))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is missing: run scripts/test once to install it"))
}

/// Below the range that outgoing connections use, and never the same twice in a run.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..12_000)));
    let candidates =
        (0..12_000).map(|_| 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    // The probe must not listen. A child that another test is starting holds a copy of it until its exec.
    let is_free = |port: &u16| {
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    candidates.into_iter().find(is_free).expect("a free port")
}

pub struct Process {
    command: Command,
    child: Child,
    watchdog: Option<Child>,
    pub folder: TempDir,
}

impl Process {
    /// `command` is given the folder, in which it then runs.
    pub fn start(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = TempDir::with_prefix("escrow-release-test-").unwrap();
        let mut command = command(folder.path());
        let output = fs::File::options()
            .create(true)
            .append(true)
            .open(folder.path().join("output"))
            .unwrap();
        command
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        Self {
            child: command.spawn().unwrap(),
            watchdog: None,
            command,
            folder,
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("output")).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM, unless it has ended already, and waits.
    pub fn stop(&mut self) {
        if !self.has_exited() {
            self.signal(Signal::SIGTERM);
            self.child.wait().unwrap();
        }
    }

    /// Kills it if it still runs, and starts the same command in the same folder.
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.has_exited()).await;
        self.child.wait().unwrap()
    }

    pub async fn listens_on(&mut self, port: u16) {
        self.listens_within(PATIENCE, port).await;
    }

    pub async fn listens_within(&mut self, patience: Duration, port: u16) {
        let began = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            assert!(!self.has_exited(), "the process exited:\n{}", self.output());
            assert!(
                began.elapsed() < patience,
                "the process does not listen:\n{}",
                self.output()
            );
            pause(25).await;
        }
    }

    /// For a process kept in a static, which may never be dropped: a watchdog cleans up when its pipe
    /// from the test binary closes.
    pub fn end_with_the_test_binary(&mut self) {
        let mut watchdog = Command::new("sh");
        watchdog.args([
            "-c",
            r#"trap '' INT; read _; kill -9 "$0"; sleep 1; rm -rf "$1""#,
        ]);
        watchdog
            .arg(self.child.id().to_string())
            .arg(self.folder.path());
        self.watchdog = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.kill().unwrap();
            watchdog.wait().unwrap();
        }
        self.kill();
        // A reply hides its cause, so a failed test shows what the service logged.
        if std::thread::panicking() {
            self.output()
                .lines()
                .filter(|line| line.contains(r#""level":"ERROR""#))
                .take(2)
                .for_each(|line| eprintln!("{line}"));
        }
    }
}
