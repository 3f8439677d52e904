//! `serve`: connect, put the parts together, listen, and drain on a signal.

use std::{
    error::Error, io::ErrorKind, net::SocketAddr, process::ExitCode, sync::Arc, time::Duration,
};

use secrecy::ExposeSecret;
use tokio::{net::TcpListener, signal::unix::SignalKind, time::timeout};
use tracing::{info, warn};

use super::{Exit, needed_indexes, signals::Signals};
use crate::{
    config::{Config, HttpConfig},
    controller::App,
    features::{
        books::Bookkeeper,
        chain::{Answers, Chain, ChainService, Prover, probe_node},
        corrections::Corrections,
        events::{Feed, render_event, webhooks::Webhooks},
    },
    redis::{Redis, RedisState},
    routes::{
        self, Features,
        server::{self, Server},
    },
    runtime::{Metrics, Workers, telemetry},
    service::{Access, AwaitingGauge, Dependencies, Services, StoredGauges, Tokens, Verifier},
    store::{Store, driver::Database},
};

/// The time that the last request gets after its deadline, to free its lock and store its audit
/// entry.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

pub async fn run(config: Config) -> Exit {
    let mut signals = Signals::install()?;
    config.check_safe_to_serve()?;

    let _flush_on_exit = telemetry::start(&config.log, config.traces.as_ref());
    for warning in &config.warnings {
        warn!("{warning}");
    }

    let metrics = Arc::new(Metrics::new());
    let workers = Workers::new(Arc::clone(&metrics));
    let (services, features) = tokio::select! {
        parts = assemble(&config, metrics, workers.clone()) => parts?,
        // An index build goes on in MongoDB, and the next start waits for it.
        _ = signals.next() => {
            info!("Stopped while starting");
            return Ok(ExitCode::SUCCESS);
        }
    };

    let listener = listen(config.http.address)?;
    info!(
        production = config.is_production,
        "Listening on http://{}",
        listener.local_addr()?
    );

    // The listener stays open during the drain, so that `/health` can tell the load balancer.
    let server = Server {
        router: routes::router(Arc::clone(&services), &features, &config.http),
        keep_alive_timeout: config.http.keep_alive_timeout,
        leaving: services.health.leaving.clone(),
    };
    let drained = drain_on_signal(&mut signals, &services, &config.http);
    server.serve(listener, drained).await;

    workers.stop();
    info!("Stopped");
    Ok(ExitCode::SUCCESS)
}

fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    server::listen(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => format!(
            "cannot listen on {address}, because another program does. If that is the Node \
             backend, both have read the same PORT. A variable overrules .env, so choose another \
             this way: PORT={} escrow-release",
            address.port().saturating_add(1)
        ),
        _ => format!("cannot listen on {address}; choose another HOST or PORT. Cause: {error}"),
    })
}

async fn drain_on_signal(signals: &mut Signals, services: &Services, config: &HttpConfig) {
    let signal = signals.next().await;
    services.health.leaving.cancel();

    // Load balancers need a while to stop sending. Ctrl-C, or a second signal, skips the wait.
    let delay = config.shutdown_delay;
    if signal == SignalKind::terminate() && !delay.is_zero() {
        info!("Shutting down: not ready any more, and serving for another {delay:?}");
        timeout(delay, signals.next()).await.ok();
    }

    info!("Shutting down: finishing the requests in flight");
    let longest_wait = config.request_timeout + DRAIN_GRACE;
    let drained = timeout(longest_wait, services.admission.drain()).await;
    if drained.is_err() {
        warn!("Some work did not finish in time");
    }
}

async fn assemble(
    config: &Config,
    metrics: Arc<Metrics>,
    workers: Workers,
) -> Result<(App, Features), Box<dyn Error>> {
    let tokens = match &config.auth.jwt_secret {
        Some(secret) => Some(Tokens::new(secret, config.auth.previous_secret.as_ref())?),
        None => None,
    };

    let redis = connect_redis(config).await?;
    let store = open_store(config, &metrics, &workers).await?;
    log_safeguards(config);

    let prover = open_chain(config, &redis)?.map(|chain| Arc::new(Prover::new(chain, &store)));
    let chain_is_up = match &prover {
        Some(prover) => Some(probe_node(&prover.chain, config.probe_interval, &workers).await),
        None => None,
    };
    let verifier = prover.clone().map(|prover| prover as Arc<dyn Verifier>);

    let access = Access::new(&config.auth, tokens, store.clone());
    let dependencies = Dependencies {
        store,
        redis,
        verifier,
        chain_is_up,
        metrics,
        workers,
    };
    let core = Services::start(config, access, dependencies).await;

    let features = start_features(config, &core, prover).await?;
    Ok((Arc::new(core), features))
}

/// Only production refuses to start without Redis.
async fn connect_redis(config: &Config) -> Result<Redis, Box<dyn Error>> {
    let redis = Redis::new(&config.redis, config.probe_interval)?;
    let Some(cause) = redis.connect().await else {
        return Ok(redis);
    };

    if redis.state() == RedisState::Ready {
        warn!(
            cause,
            "Some Redis nodes are unavailable; a majority is ready"
        );
    } else if config.is_production {
        let message = format!(
            "Redis cannot be used, and production needs it; check REDIS_URL. Cause: {cause}"
        );
        return Err(message.into());
    } else {
        warn!(
            cause,
            "Redis is unavailable; until it appears, releases rest on the database's guard alone"
        );
    }
    Ok(redis)
}

async fn open_store(
    config: &Config,
    metrics: &Arc<Metrics>,
    workers: &Workers,
) -> Result<Store, Box<dyn Error>> {
    let uri = config.mongodb_uri.expose_secret();
    let database = Database::connect(uri, Arc::clone(metrics)).await?;
    info!(topology = %database.topology, "Connected to MongoDB");

    let indexes = needed_indexes(config, &database);
    let metrics = Arc::clone(metrics);
    Ok(Store::open(database, indexes, render_event, metrics, workers).await?)
}

/// None unless payments are proved on chain.
fn open_chain(config: &Config, redis: &Redis) -> Result<Option<Arc<Chain>>, Box<dyn Error>> {
    let Some(settings) = &config.chain else {
        return Ok(None);
    };

    let secret = config
        .auth
        .jwt_secret
        .as_ref()
        .map_or("", |secret| secret.expose_secret());
    let answers = Answers::new(redis.clone(), secret.as_bytes(), settings)?;
    Ok(Some(Arc::new(Chain::new(settings.clone(), Some(answers))?)))
}

/// Says whether tokens are checked, and whether payments are proved.
fn log_safeguards(config: &Config) {
    if config.auth.jwt_secret.is_none() {
        warn!(
            "JWT_SECRET is not set: only this machine is served, and every caller is treated as \
             an admin"
        );
    }

    match &config.chain {
        Some(chain) => info!(
            contracts = chain.contracts.join(","),
            "Payments are proved on chain"
        ),
        None => info!("Payments are not proved on chain"),
    }
}

async fn start_features(
    config: &Config,
    core: &Services,
    prover: Option<Arc<Prover>>,
) -> Result<Features, Box<dyn Error>> {
    let feed = Arc::new(Feed::start(core, config.events.retention));
    // Before the follower starts, so that a new receiver misses none of its events.
    let webhooks = Arc::new(Webhooks::start(&config.events, core, &feed).await?);
    let chain = ChainService::start(core, prover.clone()).await;

    let awaiting = AwaitingGauge::register(&core.metrics, core.store.escrows.clone());

    Ok(Features {
        corrections: Corrections {
            escrow_service: Arc::clone(&core.escrow_service),
            prover,
        },
        books: Bookkeeper::start(core, Arc::clone(&chain)),
        gauges: Arc::new(StoredGauges::new(vec![
            chain.clone(),
            webhooks.clone(),
            Arc::new(awaiting),
        ])),
        chain,
        feed,
        webhooks,
    })
}
