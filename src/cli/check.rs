//! `check`: a read-only look at a deployment, before cut-over or at any time after.

use std::{
    fmt::Write,
    io::{IsTerminal, stderr},
    process::ExitCode,
    time::Duration,
};

use serde::Serialize;

use super::{
    Exit, needed_indexes,
    output::{print, progress_lines},
};
use crate::{
    config::{Config, RedisConfig, RedisTopology},
    features::chain::{
        Chain, ChainReport, chain_lines, count_old_discrepancies, count_old_reports,
    },
    redis::{Redis, RedisState},
    store::{Inspection, Level, Line, counted, driver::Database},
};

const LONG_CACHE_TTL: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Report {
    ok: bool,
    settings: Vec<Line>,
    redis: Server,
    mongodb: Server,
    /// Absent when MongoDB could not be read.
    #[serde(flatten)]
    inspection: Option<Inspection>,
    /// Fundings that an earlier version kept for their transactions, and that nothing finishes now.
    #[serde(rename = "waitingReports")]
    waiting_reports: u64,
    /// Those that an earlier version stored, and that are not listed until they are converted.
    #[serde(rename = "outdatedDiscrepancies")]
    outdated_discrepancies: u64,
    /// Only under full proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<ChainReport>,
}

#[derive(Default, Serialize)]
struct Server {
    reachable: bool,
    topology: Option<String>,
    error: Option<String>,
}

pub async fn run(config: Config, as_json: bool) -> Exit {
    let redis = Redis::new(&config.redis, None)?;
    let redis_error = redis.connect().await;

    let mut report = Report {
        ok: false,
        settings: settings_lines(&config),
        redis: Server {
            reachable: redis.state() == RedisState::Ready,
            topology: Some(redis_topology(&config.redis)),
            error: redis_error,
        },
        mongodb: Server::default(),
        inspection: None,
        waiting_reports: 0,
        outdated_discrepancies: 0,
        chain: None,
    };

    match super::connect(&config).await {
        Ok(database) => {
            inspect_mongodb(&mut report, &config, &database).await;
            if let Some(chain) = config.chain {
                let chain = Chain::new(chain, None)?;
                report.chain = Some(ChainReport::run(&database, &chain.for_background()).await);
            }
        }
        Err(error) => report.mongodb.error = Some(error.to_string()),
    }
    report.ok = lines(&report)
        .iter()
        .all(|(level, ..)| *level != Level::Fail);

    let text = if as_json {
        serde_json::to_string_pretty(&report)?
    } else {
        describe(&report)?
    };
    print(&text)?;

    if report.ok {
        Ok(ExitCode::SUCCESS)
    } else {
        Ok(ExitCode::FAILURE)
    }
}

async fn inspect_mongodb(report: &mut Report, config: &Config, database: &Database) {
    let indexes = needed_indexes(config, database);
    let progress = progress_lines(stderr().is_terminal());
    let inspection = Inspection::run(database, &indexes, progress).await;

    let mut failure = inspection.as_ref().err().map(ToString::to_string);
    match tokio::try_join!(
        count_old_reports(database),
        count_old_discrepancies(database)
    ) {
        Ok((reports, discrepancies)) => {
            report.waiting_reports = reports;
            report.outdated_discrepancies = discrepancies;
        }
        Err(error) => failure = failure.or(Some(error.to_string())),
    }

    report.mongodb = Server {
        reachable: true,
        topology: Some(database.topology.to_string()),
        error: database.too_old().or(failure),
    };
    report.inspection = inspection.ok();
}

fn redis_topology(config: &RedisConfig) -> String {
    match (&config.topology, config.servers.len()) {
        (RedisTopology::Independent, 1) => "single".to_owned(),
        (RedisTopology::Independent, count) => format!("redlock over {count} servers"),
        (RedisTopology::Sentinel { .. }, _) => "sentinel".to_owned(),
        (RedisTopology::Cluster, _) => "cluster".to_owned(),
    }
}

fn lines(report: &Report) -> Vec<Line> {
    let mut lines = vec![
        server_line("Redis", &report.redis),
        server_line("MongoDB", &report.mongodb),
    ];
    lines.extend_from_slice(&report.settings);

    if let Some(inspection) = &report.inspection {
        lines.extend(stored_lines(inspection));
    }
    if report.waiting_reports > 0 {
        let detail = format!(
            "{}; run migrate, which moves them to the audit trail",
            report.waiting_reports
        );
        lines.push((Level::Fail, "Reports that still wait", detail));
    }
    if report.outdated_discrepancies > 0 {
        let detail = format!("{}; run migrate", report.outdated_discrepancies);
        lines.push((Level::Fail, "Discrepancies in an earlier form", detail));
    }
    if let Some(chain) = &report.chain {
        lines.extend(chain_lines(chain));
    }
    lines
}

fn server_line(name: &'static str, server: &Server) -> Line {
    let level = match server.error {
        None => Level::Ok,
        Some(_) => Level::Fail,
    };
    let details: Vec<&str> = [server.topology.as_deref(), server.error.as_deref()]
        .into_iter()
        .flatten()
        .collect();

    (level, name, details.join(": "))
}

fn tokens_line(config: &Config) -> Line {
    let line = |level, detail: &str| (level, "Tokens", detail.to_owned());

    if let Err(refusal) = config.check_safe_to_serve() {
        line(Level::Fail, &refusal.to_string())
    } else if config.auth.has_sample_secret() {
        line(
            Level::Fail,
            "JWT_SECRET is a sample, with which anyone can sign a token; replace it here and in \
             the backend",
        )
    } else if config.auth.jwt_secret.is_none() {
        line(
            Level::Note,
            "JWT_SECRET is not set, so only this machine is served",
        )
    } else {
        line(Level::Ok, "required")
    }
}

fn proof_line(config: &Config) -> Line {
    let line = |level, detail: &str| (level, "Proof on chain", detail.to_owned());

    match &config.chain {
        Some(chain) if chain.assets.is_empty() => line(
            Level::Note,
            "on; without STELLAR_ASSETS, the delivery or staff must name the issuer of any asset \
             but XLM",
        ),
        Some(_) => line(Level::Ok, "on"),
        None if config.policy.trusts_customers => line(
            Level::Note,
            "off, and a customer's word is enough for a release",
        ),
        None => line(
            Level::Note,
            "off, so only staff can report a release; see STELLAR_CONTRACT_IDS and \
             TRUST_CUSTOMER_REPORTS",
        ),
    }
}

fn settings_lines(config: &Config) -> Vec<Line> {
    let mut lines = vec![tokens_line(config), proof_line(config)];

    if config.policy.needs_proof_of_delivery == Some(false) {
        lines.push((
            Level::Note,
            "Proof of delivery",
            "off, although the newest backend always asks for it; unset REQUIRE_PROOF_OF_DELIVERY"
                .to_owned(),
        ));
    }
    if config.redis.cache_ttl > LONG_CACHE_TTL {
        lines.push((
            Level::Note,
            "Cache",
            "the backend's edits stay unseen for REDIS_CACHE_TTL_SECONDS; unset it".to_owned(),
        ));
    }
    lines
}

fn stored_lines(inspection: &Inspection) -> Vec<Line> {
    let missing_indexes = match inspection.missing_indexes.len() {
        0 => (Level::Ok, "Missing indexes", "0".to_owned()),
        count => (
            Level::Note,
            "Missing indexes",
            format!("{count}, which the first start creates"),
        ),
    };
    let unreadable_fields = Vec::from_iter(inspection.unreadable_delivery_fields.iter().cloned());

    let mut lines = vec![
        missing_indexes,
        counted(
            Level::Ok,
            "First layout (lockStatus)",
            &inspection.first_layout,
            "",
        ),
        counted(
            Level::Ok,
            "Second layout (status)",
            &inspection.second_layout,
            "",
        ),
        counted(Level::Ok, "Both state fields", &inspection.both_layouts, ""),
        counted(
            Level::Fail,
            "Unreadable escrows",
            &inspection.unreadable,
            "",
        ),
        counted(
            Level::Fail,
            "Unreadable deliveries",
            &inspection.unreadable_deliveries,
            &format!("; correct their {}", unreadable_fields.join(", ")),
        ),
        counted(
            Level::Note,
            "Pending to the newest backend",
            &inspection.pending_to_newest_backend,
            "; they have only lockStatus, so it would assign no driver and count no earnings",
        ),
        counted(
            Level::Fail,
            "The newest backend cannot read",
            &inspection.unreadable_by_backend,
            "; run migrate, then correct any assetCode that is missing or too long",
        ),
        counted(
            Level::Fail,
            "Stored in an earlier form",
            &inspection.outdated,
            "; run migrate",
        ),
        counted(
            Level::Note,
            "Asset codes that Stellar cannot have",
            &inspection.impossible_assets,
            "; no request can name these any more",
        ),
        counted(
            Level::Note,
            "Awaiting proof of delivery",
            &inspection.awaiting_proof_of_delivery,
            "; their release needs it, unless REQUIRE_PROOF_OF_DELIVERY is false",
        ),
        counted(
            Level::Fail,
            "Double releases",
            &inspection.double_releases,
            "",
        ),
        counted(
            Level::Fail,
            "Audited, and gone",
            &inspection.vanished,
            "; the audit trail shows what they held",
        ),
        counted(Level::Fail, "Reused hashes", &inspection.reused_hashes, ""),
        counted(
            Level::Fail,
            "Released, delivery not completed",
            &inspection.released_but_not_completed,
            "",
        ),
        counted(
            Level::Note,
            "Deliveries that name no customer",
            &inspection.deliveries_without_customer,
            "; their customers get 403 here, so have the backend store userId, \
             as docs/cut-over.md shows",
        ),
    ];

    if !inspection.replaced_indexes.is_empty() {
        let detail = format!("{}, which migrate drops", inspection.replaced_indexes.len());
        lines.push((Level::Note, "Indexes of earlier versions", detail));
    }
    if inspection.unique_contract_index {
        let detail = "one contract holds many escrows, and this index refuses the second; \
                      remove it from the backend's schema, then drop it";
        lines.push((Level::Fail, "Unique index on contractId", detail.to_owned()));
    }
    if inspection.no_escrows {
        lines.push((
            Level::Fail,
            "No escrows",
            "does MONGODB_URI name the backend's database?".to_owned(),
        ));
    }
    lines
}

fn describe(report: &Report) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (level, label, detail) in lines(report) {
        writeln!(text, "{level:<4}  {label:<36} {detail}")?;
    }

    let verdict = if report.ok {
        "\nNo findings."
    } else {
        "\nSee the lines marked FAIL."
    };
    text.push_str(verdict);
    Ok(text)
}
