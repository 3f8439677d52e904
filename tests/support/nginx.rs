//! A real nginx, with one of the files in `ops`.

use std::{fs, process::Command};

use super::{Client, Process, free_port, process::tool};

/// Only the ports differ from `site`. Each of `upstreams` is a port in it, and the one that takes its place.
pub async fn nginx(site: &str, upstreams: [(u16, u16); 2]) -> (Process, Client) {
    let port = free_port();
    let site = upstreams
        .iter()
        .fold(site.to_owned(), |site, (theirs, ours)| {
            site.replace(&format!("127.0.0.1:{theirs}"), &format!("127.0.0.1:{ours}"))
        });
    let site = site.replace("listen 8080", &format!("listen 127.0.0.1:{port}"));
    let mut process = Process::start(|folder| {
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"))
            .concat();
        let main = format!(
            "daemon off; user root root; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
        );
        fs::write(folder.join("nginx.conf"), main).unwrap();
        let mut command = Command::new(tool("nginx", "nginx"));
        command
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder);
        command
    });
    process.listens_on(port).await;
    (process, Client::new(port))
}
