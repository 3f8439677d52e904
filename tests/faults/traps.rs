//! The proxy's traps, when another fault strikes at the same moment.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::*;

#[tokio::test]
async fn a_trap_stays_set_when_its_client_dies_before_the_reply() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::to(server.local_addr().unwrap().port()).await;
    let trap = proxy.trap("commit", Effect::LoseReply);
    let commit = async || {
        let mut client = TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap();
        client.write_all(b"commit").await.unwrap();
        let (mut accepted, _) = server.accept().await.unwrap();
        accepted.read_exact(&mut [0; 6]).await.unwrap();
        (client, accepted)
    };

    let (killed, mut accepted) = commit().await;
    drop(killed);
    accepted.read_to_end(&mut Vec::new()).await.unwrap();
    assert!(!trap.has_sprung());

    let (mut client, mut accepted) = commit().await;
    accepted.write_all(b"ok").await.unwrap();
    assert_eq!(
        client.read(&mut [0; 2]).await.unwrap(),
        0,
        "the reply got through"
    );
    assert!(trap.has_sprung());
}
