//! The accept loop. `axum::serve` has no time-out for a client that sends or reads slowly.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;

/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client that has stopped reading its replies.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 32 * 1024;
const MAX_CONNECTIONS: usize = 10_000;
const BACKLOG: u32 = 4096;
/// The work is done by then; this is only for the last replies to leave.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop` completes, then closes every connection once its reply is out.
pub async fn serve(mut listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        // Axum's `accept` waits out errors such as running short of file descriptors.
        let next =
            async { (Arc::clone(&permits).acquire_owned().await, Listener::accept(&mut listener).await.0) };
        let (permit, socket) = tokio::select! {
            next = next => next,
            () = &mut stop => break,
        };
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_TIMEOUT));
        let connection =
            http.serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(router.clone()));
        let connection = connections.watch(connection);
        // An error here is a client that hung up or spoke no HTTP.
        tokio::spawn(async move { (connection.await.ok(), drop(permit)) });
    }
    drop(listener);
    timeout(CLOSE_TIMEOUT, connections.shutdown()).await.ok();
}
