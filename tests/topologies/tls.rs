use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{logins::assert_rejected_at_start, sentinel::sentinel, support::*};

/// A private CA, and a server certificate from it.
struct Authority(TempDir);

impl Authority {
    fn new(server_name: &str) -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "Test CA");
        let issuer = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let server = CertificateParams::new([server_name.to_owned()])
            .unwrap()
            .signed_by(&key, &issuer)
            .unwrap();
        let authority = Self(TempDir::new().unwrap());
        for (name, pem) in [
            ("ca", issuer.pem()),
            ("cert", server.pem()),
            ("key", key.serialize_pem()),
        ] {
            fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// For a server that takes TLS and a password on `port`.
    fn config(&self, port: u16) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.file(name));
        format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no\n\
             tls-replication yes\nrequirepass password\n"
        )
    }
}

async fn assert_only_the_right_ca_and_password_work(authority: &Authority, port: u16, mode: &str) {
    let (world, stranger) = (World::new().await, Authority::new("127.0.0.1"));
    let (url, ca) = (
        format!("rediss://:password@127.0.0.1:{port}"),
        authority.file("ca"),
    );
    let right = [
        ("REDIS_MODE", mode),
        ("REDIS_SENTINEL_MASTER", "main"),
        ("REDIS_URL", &url),
        ("REDIS_CA_FILE", &ca),
    ];

    world
        .app_with(&right)
        .await
        .release(world.escrow().await, "hash")
        .await
        .is(200);

    let wrong = [
        ("REDIS_CA_FILE", stranger.file("ca")),
        ("REDIS_CA_FILE", String::new()),
        ("REDIS_URL", url.replace("password", "wrong")),
    ];
    for (name, value) in wrong {
        assert_rejected_at_start(&world, &[&right[..], &[(name, &value)]].concat()).await;
    }
}

#[tokio::test]
async fn a_single_server_and_sentinel_work_over_tls() {
    let (authority, master_port, sentinel_port) =
        (Authority::new("127.0.0.1"), free_port(), free_port());
    let _master = RedisServer::with(free_port(), &authority.config(master_port), &[]).await;
    let config = authority.config(sentinel_port) + "sentinel auth-pass main password";
    let _sentinel = sentinel(free_port(), master_port, &config).await;

    assert_only_the_right_ca_and_password_work(&authority, master_port, "single").await;
    assert_only_the_right_ca_and_password_work(&authority, sentinel_port, "sentinel").await;
}

/// One master, which announces its IP address.
async fn cluster(authority: &Authority, port: u16) -> (RedisServer, ::redis::Client) {
    let config = format!(
        "{}tls-cluster yes\ncluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1",
        authority.config(port),
        free_port()
    );
    let node = RedisServer::with(free_port(), &config, &[]).await;
    let mut admin = ::redis::Client::open(node.url().replace("//", "//:password@")).unwrap();
    ::redis::cmd("CLUSTER")
        .arg("ADDSLOTSRANGE")
        .arg(0)
        .arg(16383)
        .exec(&mut admin)
        .unwrap();
    eventually("the cluster is up", async || {
        ::redis::cmd("GET").arg("any").exec(&mut admin).is_ok()
    })
    .await;

    (node, admin)
}

#[tokio::test]
async fn a_cluster_works_over_tls() {
    let (authority, port) = (Authority::new("127.0.0.1"), free_port());
    let _cluster = cluster(&authority, port).await;

    assert_only_the_right_ca_and_password_work(&authority, port, "cluster").await;
}

#[tokio::test]
async fn a_cluster_that_announces_an_address_outside_its_certificate_is_named_and_the_advice_works()
{
    let (world, authority, port) = (World::new().await, Authority::new("localhost"), free_port());
    let (_node, mut admin) = cluster(&authority, port).await;
    let (url, ca) = (
        format!("rediss://:password@localhost:{port}"),
        authority.file("ca"),
    );
    let settings = [
        ("REDIS_MODE", "cluster"),
        ("REDIS_URL", &url),
        ("REDIS_CA_FILE", &ca),
    ];

    let (code, output) = app::run(
        &[],
        &[
            &settings[..],
            &[("APP_ENV", "production"), ("JWT_SECRET", SECRET)],
        ]
        .concat(),
    )
    .await;
    assert!(
        code == 1 && output.contains("which its TLS certificate does not name"),
        "{output}"
    );

    let advice = [
        "cluster-announce-hostname",
        "localhost",
        "cluster-preferred-endpoint-type",
        "hostname",
    ];
    ::redis::cmd("CONFIG")
        .arg("SET")
        .arg(&advice)
        .exec(&mut admin)
        .unwrap();
    world
        .app_with(&settings)
        .await
        .release(world.escrow().await, "hash")
        .await
        .is(200);
}
