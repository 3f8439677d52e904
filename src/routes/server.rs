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
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::{io::InspectReader, sync::CancellationToken};

use super::{
    anonymous::{AnonymousConnections, Eviction, Peer},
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
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;

    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Writes as much of a 503 as the socket takes at once, so that refusing never waits for the
/// client.
fn refuse(socket: TcpStream) {
    let message = format!("This instance has {MAX_CONNECTIONS} connections, which is its limit");
    let body = format!(
        r#"{{"status":"error","success":false,"message":"{message}","code":"overloaded"}}"#
    );
    let reply = format!(
        "HTTP/1.1 503 Service Unavailable\r\n\
         Content-Type: application/json\r\n\
         Retry-After: 1\r\n\
         Connection: close\r\n\
         Content-Length: {}\r\n\
         \r\n\
         {body}",
        body.len()
    );

    if let Ok(mut socket) = socket.into_std() {
        socket.write_all(reply.as_bytes()).ok();
    }
}

/// The open connections, each of which holds a permit.
struct Connections {
    permits: Arc<Semaphore>,
    /// Those that have sent nothing yet.
    silent: AnonymousConnections,
    /// Those that have sent data, but no valid token.
    anonymous: AnonymousConnections,
}

impl Connections {
    fn new() -> Self {
        Self {
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            silent: AnonymousConnections::up_to(MAX_CONNECTIONS),
            anonymous: AnonymousConnections::up_to(MAX_ANONYMOUS),
        }
    }

    /// At the limit, makes room by closing a silent connection, or else an anonymous one.
    async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        if self.permits.available_permits() == 0
            && self.silent.evict_oldest() == Eviction::NoneToClose
            && self.anonymous.evict_oldest() == Eviction::NoneToClose
        {
            return None;
        }

        let acquire = Arc::clone(&self.permits).acquire_owned();
        timeout(EVICTION_WAIT, acquire).await.ok()?.ok()
    }
}

#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub keep_alive_timeout: Duration,
    /// Once cancelled, each reply closes its connection, so that the client opens the next one
    /// elsewhere.
    pub leaving: CancellationToken,
}

impl Server {
    /// Serves until `stop` completes, then closes every connection once its reply is out.
    pub async fn serve(self, mut listener: TcpListener, stop: impl Future<Output = ()>) {
        let connections = Connections::new();
        let graceful = GracefulShutdown::new();
        let mut stop = pin!(stop);

        for number in 0.. {
            // Axum's `accept` waits out errors such as running short of file descriptors.
            let socket = tokio::select! {
                (socket, _) = Listener::accept(&mut listener) => socket,
                () = &mut stop => break,
            };
            let Some(permit) = connections.admit().await else {
                refuse(socket);
                continue;
            };

            let silent_peer = connections.silent.add(number);
            let anonymous = connections.anonymous.clone();
            let server = self.clone();
            let watcher = graceful.watcher();
            tokio::spawn(async move {
                // A connection gets its buffers only once it has sent something.
                if server.has_sent_data(&socket, silent_peer).await {
                    let peer = Arc::new(anonymous.add(number));
                    Box::pin(server.serve_connection(socket, peer, watcher)).await;
                }
                drop(permit);
            });
        }

        drop(listener);
        timeout(CLOSE_TIMEOUT, graceful.shutdown()).await.ok();
    }

    /// Waits for the first byte. False if the connection is evicted or stays idle for too long.
    async fn has_sent_data(&self, socket: &TcpStream, peer: Peer) -> bool {
        // Tokio takes a new socket for readable, so `readable` would not wait.
        let mut first_byte = [0];
        let peek = timeout(self.keep_alive_timeout, socket.peek(&mut first_byte));

        let peeked = peer.evicted.run_until_cancelled(peek).await;
        matches!(peeked, Some(Ok(_)))
    }

    async fn serve_connection(self, socket: TcpStream, connection: Arc<Peer>, watcher: Watcher) {
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_TIMEOUT));

        let timer = HeaderTimer::default();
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
