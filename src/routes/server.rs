//! The accept loop. `axum::serve` has no time-out for a client that sends or reads slowly.

use std::{
    io::{self, Write},
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::{Router, serve::Listener};
use futures_util::TryFutureExt;
use hyper::{
    Request,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::TokioIo,
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::{io::InspectReader, sync::CancellationToken};

use super::{
    anonymous::{AnonymousConnections, Peer},
    header_timer::HeaderTimer,
};
use crate::controller::OnAuthenticated;

/// A client that stops reading its replies is cut off after this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 32 * 1024;
const MAX_CONNECTIONS: usize = 10_000;
/// The most connections that have sent data but no valid token.
const MAX_ANONYMOUS: usize = 512;
const EVICTION_WAIT: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;
/// The work is done by then; this is only for the last replies to leave.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Writes as much of a 503 as the socket takes at once, so that refusing never waits for the client.
fn refuse(socket: TcpStream) {
    let body = format!(
        r#"{{"status":"error","success":false,"message":"This instance has {MAX_CONNECTIONS} connections, which is its limit","code":"overloaded"}}"#
    );
    let head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\nConnection: close";
    socket
        .into_std()
        .and_then(|mut socket| {
            socket.write_all(
                format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
            )
        })
        .ok();
}

#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub keep_alive_timeout: Duration,
    /// Once cancelled, each reply closes its connection, so that the client opens the next one elsewhere.
    pub leaving: CancellationToken,
}

impl Server {
    /// Serves until `stop` completes, then closes every connection once its reply is out.
    pub async fn serve(self, mut listener: TcpListener, stop: impl Future<Output = ()>) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let (graceful, anonymous) = (
            GracefulShutdown::new(),
            AnonymousConnections::up_to(MAX_ANONYMOUS),
        );
        let silent = AnonymousConnections::up_to(MAX_CONNECTIONS);
        let mut stop = pin!(stop);
        for number in 0.. {
            // Axum's `accept` waits out errors such as running short of file descriptors.
            let socket = tokio::select! {
                (socket, _) = Listener::accept(&mut listener) => socket,
                () = &mut stop => break,
            };
            let is_full = permits.available_permits() == 0;
            let has_room = !is_full || silent.evict_oldest() || anonymous.evict_oldest();
            let permit = if has_room {
                timeout(EVICTION_WAIT, Arc::clone(&permits).acquire_owned())
                    .await
                    .ok()
            } else {
                None
            };
            let Some(permit) = permit else {
                refuse(socket);
                continue;
            };
            let unheard = silent.add(number);
            let (server, anonymous, watcher) =
                (self.clone(), anonymous.clone(), graceful.watcher());
            tokio::spawn(async move {
                // A connection gets its buffers only once it has sent something. Tokio takes a new
                // socket for readable, so `readable` would not wait.
                let spoke = unheard
                    .evicted
                    .run_until_cancelled(timeout(server.keep_alive_timeout, socket.peek(&mut [0])))
                    .await;
                drop(unheard);
                if matches!(spoke, Some(Ok(_))) {
                    Box::pin(server.serve_connection(
                        socket,
                        Arc::new(anonymous.add(number)),
                        watcher,
                    ))
                    .await;
                }
                drop(permit);
            });
        }
        drop(listener);
        timeout(CLOSE_TIMEOUT, graceful.shutdown()).await.ok();
    }

    async fn serve_connection(self, socket: TcpStream, connection: Arc<Peer>, watcher: Watcher) {
        let timer = HeaderTimer::default();
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_TIMEOUT));
        let counter = timer.clone();
        let socket = InspectReader::new(socket, move |bytes| counter.note_read(bytes));
        let router = TowerToHyperService::new(self.router);
        let peer = Arc::clone(&connection);
        let on_authenticated = OnAuthenticated(Arc::new(move || peer.mark_authenticated()));
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(on_authenticated.clone());
            router.call(request).map_ok(|mut response| {
                if self.leaving.is_cancelled() {
                    response
                        .headers_mut()
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut http = http1::Builder::new();
        http.timer(timer.clone())
            .header_read_timeout(self.keep_alive_timeout)
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(2 * MAX_HEADER_BYTES);
        let served = watcher.watch(http.serve_connection(TokioIo::new(Box::pin(socket)), service));
        // An error here is a client that hung up or spoke no HTTP.
        connection.evicted.run_until_cancelled(served).await;
    }
}
