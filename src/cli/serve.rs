//! `serve`: connect, put the parts together, listen, and drain on a signal.

use std::{io::ErrorKind, process::ExitCode, sync::Arc, time::Duration};

use secrecy::ExposeSecret;
use tokio::{signal::unix::SignalKind, time::timeout};
use tracing::{info, warn};

use super::{Exit, Signals, needed_indexes};
use crate::{
    config::Config,
    controller::App,
    features::{
        books::Bookkeeper,
        chain::{Chain, ChainService, Prover, probe_node},
        corrections::Corrections,
        events::{Feed, render_event, webhooks::Webhooks},
    },
    redis::{Redis, RedisState},
    routes::{
        self, Features,
        server::{self, Server},
    },
    runtime::{Metrics, Workers, telemetry},
    service::{Access, Dependencies, Services, StoredGauges, Tokens, Verifier},
    store::{Store, driver::Database},
};

/// The time that the last request gets after its deadline, to free its lock and store its audit entry.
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

    let address = config.http.address;
    let listener = server::listen(address).map_err(|error| match error.kind() {
ErrorKind::AddrInUse => format!(
"cannot listen on {address}, because another program does. If that is the Node backend, both have read the same PORT. A variable overrules .env, so choose another this way: PORT={} escrow-release",
address.port().saturating_add(1)
),
_ => format!("cannot listen on {address}; choose another HOST or PORT. Cause: {error}"),
})?;

    info!(
        production = config.is_production,
        "Listening on http://{}",
        listener.local_addr()?
    );

    // The listener stays open during the drain, so that `/health` can tell the load balancer.
    let drained = async {
        let (signal, delay) = (signals.next().await, config.http.shutdown_delay);
        services.health.leaving.cancel();
        // Load balancers need a while to stop sending. Ctrl-C, or a second signal, skips the wait.
        if signal == SignalKind::terminate() && !delay.is_zero() {
            info!("Shutting down: not ready any more, and serving for another {delay:?}");
            timeout(delay, signals.next()).await.ok();
        }
        info!("Shutting down: finishing the requests in flight");
        if timeout(
            config.http.request_timeout + DRAIN_GRACE,
            services.admission.drain(),
        )
        .await
        .is_err()
        {
            warn!("Some work did not finish in time");
        }
    };
    let server = Server {
        router: routes::router(Arc::clone(&services), &features, &config.http),
        keep_alive_timeout: config.http.keep_alive_timeout,
        leaving: services.health.leaving.clone(),
    };
    server.serve(listener, drained).await;
    workers.stop();
    info!("Stopped");
    Ok(ExitCode::SUCCESS)
}

async fn assemble(
    config: &Config,
    metrics: Arc<Metrics>,
    workers: Workers,
) -> Result<(App, Features), Box<dyn std::error::Error>> {
    let tokens = config
        .auth
        .jwt_secret
        .as_ref()
        .map(|secret| Tokens::new(secret, config.auth.previous_secret.as_ref()))
        .transpose()?;
    let chain = config
        .chain
        .clone()
        .map(Chain::new)
        .transpose()?
        .map(Arc::new);

    let redis = Redis::new(&config.redis, config.probe_interval)?;
    if let Some(cause) = redis.connect().await {
        match (redis.state(), config.is_production) {
            (RedisState::Ready, _) => warn!(
                cause,
                "Some Redis nodes are unavailable; a majority is ready"
            ),
            (_, false) => warn!(
                cause,
                "Redis is unavailable; until it appears, releases rest on the database's guard alone"
            ),
            (_, true) => {
                return Err(format!(
                    "Redis cannot be used, and production needs it; check REDIS_URL. Cause: {cause}"
                )
                .into());
            }
        }
    }

    let database =
        Database::connect(config.mongodb_uri.expose_secret(), Arc::clone(&metrics)).await?;
    info!(topology = %database.topology, "Connected to MongoDB");
    let indexes = needed_indexes(config, &database);
    let store = Store::open(
        database,
        indexes,
        render_event,
        Arc::clone(&metrics),
        &workers,
    )
    .await?;

    if tokens.is_none() {
        warn!(
            "JWT_SECRET is not set: only this machine is served, and every caller is treated as an admin"
        );
    }
    match &config.chain {
        Some(chain) => info!(
            contracts = chain.contracts.join(","),
            "Payments are proved on chain"
        ),
        None => info!("Payments are not proved on chain"),
    }

    let prover = chain.map(|chain| Arc::new(Prover::new(chain, &store)));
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

async fn start_features(
    config: &Config,
    core: &Services,
    prover: Option<Arc<Prover>>,
) -> Result<Features, Box<dyn std::error::Error>> {
    let feed = Arc::new(Feed::start(core, config.events.retention));
    // Before the follower starts, so that a new receiver misses none of its events.
    let webhooks = Arc::new(Webhooks::start(&config.events, core, &feed).await?);
    let chain = ChainService::start(core, prover.clone());

    Ok(Features {
        corrections: Corrections {
            escrow_service: Arc::clone(&core.escrow_service),
            prover,
        },
        books: Bookkeeper::new(core, Arc::clone(&chain)),
        gauges: Arc::new(StoredGauges::new(vec![chain.clone(), webhooks.clone()])),
        chain,
        feed,
        webhooks,
    })
}
