//! A loopback TCP proxy that can cut a link, silence it, hold one request, or lose one reply.

use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{PATIENCE, free_port};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The server does not see the request until the trap is let go.
    HoldRequest,
    /// The server carries the request out; the client does not hear until the trap is let go.
    HoldReply,
    /// The server carries the request out, and the connection is cut in place of the reply.
    LoseReply,
}

/// Dropping it lets the held message go on.
pub struct Trap {
    sprung: CancellationToken,
    let_go: CancellationToken,
}

impl Trap {
    pub async fn sprung(&self) {
        tokio::time::timeout(PATIENCE, self.sprung.cancelled())
            .await
            .expect("the trap never sprang");
    }

    pub fn has_sprung(&self) -> bool {
        self.sprung.is_cancelled()
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.let_go.cancel();
    }
}

type Matcher = Box<dyn FnMut(&[u8]) -> bool + Send>;

struct Rule {
    matches: Matcher,
    effect: Effect,
    sprung: CancellationToken,
    let_go: CancellationToken,
}

#[derive(Default)]
struct Shared {
    rules: Vec<Rule>,
    /// Cancelled while the link is cut.
    link: CancellationToken,
    /// Cancelled to silence the connections that exist.
    silence: CancellationToken,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
    _listener: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(server_port: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let shared = Arc::new(Mutex::new(Shared::default()));
        let state = Arc::clone(&shared);
        let accept = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (state, link) = (Arc::clone(&state), state.lock().unwrap().link.clone());
                tokio::spawn(link.run_until_cancelled_owned(relay(client, server_port, state)));
            }
        });
        Self {
            port,
            shared,
            _listener: AbortOnDropHandle::new(accept),
        }
    }

    /// Catches the next request that holds `text`.
    pub fn trap(&self, text: &str, effect: Effect) -> Trap {
        let text = text.to_owned();
        self.trap_when(move |request| request.contains(&text), effect)
    }

    pub fn trap_when(
        &self,
        mut matches: impl FnMut(&str) -> bool + Send + 'static,
        effect: Effect,
    ) -> Trap {
        self.trap_bytes(
            move |request| matches(&String::from_utf8_lossy(request)),
            effect,
        )
    }

    pub fn trap_bytes(
        &self,
        matches: impl FnMut(&[u8]) -> bool + Send + 'static,
        effect: Effect,
    ) -> Trap {
        let trap = Trap {
            sprung: CancellationToken::new(),
            let_go: CancellationToken::new(),
        };
        let rule = Rule {
            matches: Box::new(matches),
            effect,
            sprung: trap.sprung.clone(),
            let_go: trap.let_go.clone(),
        };
        self.shared.lock().unwrap().rules.push(rule);
        trap
    }

    /// Closes every connection, and each new one until [`Proxy::restore`].
    pub fn cut(&self) {
        self.shared.lock().unwrap().link.cancel();
    }

    /// The service's pooled MongoDB connections stay open and carry nothing more, as behind a
    /// firewall that has forgotten them. Its monitors, and new connections, still work.
    pub fn silence(&self) {
        std::mem::take(&mut self.shared.lock().unwrap().silence).cancel();
    }

    pub fn restore(&self) {
        self.shared.lock().unwrap().link = CancellationToken::new();
    }
}

fn take_rule(shared: &Mutex<Shared>, request: &[u8]) -> Option<Rule> {
    let rules = &mut shared.lock().unwrap().rules;
    rules.retain(|rule| !rule.let_go.is_cancelled());
    let position = rules.iter_mut().position(|rule| (rule.matches)(request))?;
    Some(rules.remove(position))
}

/// The rule that waits for a connection's next reply. If none comes, the rule is set again.
struct OnReply {
    rule: Option<Rule>,
    shared: Arc<Mutex<Shared>>,
}

impl Drop for OnReply {
    fn drop(&mut self) {
        self.shared.lock().unwrap().rules.extend(self.rule.take());
    }
}

async fn relay(
    mut client: TcpStream,
    server_port: u16,
    shared: Arc<Mutex<Shared>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut reply) = (vec![0; 64 * 1024], vec![0; 64 * 1024]);
    let mut on_reply = OnReply {
        rule: None,
        shared: Arc::clone(&shared),
    };
    let (mut is_services, mut silence) = (false, None::<CancellationToken>);
    loop {
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(silence.clone().map(CancellationToken::cancelled_owned)) => {
                return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
            }
            size = client.read(&mut request) => {
                let request @ [_, ..] = &request[..size?] else { return Ok(()) };
                if silence.is_none() {
                    let text = String::from_utf8_lossy(request);
                    is_services |= text.contains("|escrow-release\0");
                    silence = (is_services && text.contains("lsid\0")).then(|| shared.lock().unwrap().silence.clone());
                }
                match take_rule(&shared, request) {
                    Some(rule) if rule.effect == Effect::HoldRequest => hold(rule).await,
                    rule if on_reply.rule.is_none() => on_reply.rule = rule,
                    rule => shared.lock().unwrap().rules.extend(rule),
                }
                server.write_all(request).await?;
            }
            size = server.read(&mut reply) => {
                let reply @ [_, ..] = &reply[..size?] else { return Ok(()) };
                match on_reply.rule.take() {
                    Some(rule) if rule.effect == Effect::LoseReply => {
                        rule.sprung.cancel();
                        return Ok(());
                    }
                    Some(rule) => hold(rule).await,
                    None => {}
                }
                client.write_all(reply).await?;
            }
        }
    }
}

async fn hold(rule: Rule) {
    rule.sprung.cancel();
    rule.let_go.cancelled().await;
}
