//! `check`: a read-only look at a deployment, before cut-over or at any time after.

use std::{fmt::Write, process::ExitCode, sync::Arc};

use indicatif::{ProgressBar, ProgressStyle};
use secrecy::ExposeSecret;
use serde::Serialize;

use super::{Exit, print};
use crate::{
    config::{Config, RedisConfig, RedisTopology},
    metrics::Metrics,
    pool::{Redis, RedisState},
    store::{Database, Sample, Survey},
};

#[derive(Serialize)]
struct Report {
    ok: bool,
    redis: Server,
    mongodb: Server,
    /// Absent when MongoDB could not be read.
    #[serde(flatten)]
    survey: Option<Survey>,
}

#[derive(Serialize)]
struct Server {
    reachable: bool,
    topology: Option<String>,
    error: Option<String>,
}

pub async fn run(config: Config, as_json: bool) -> Exit {
    let nodes = Redis::new(&config.redis)?;
    let error = nodes.connect().await;
    let redis = Server {
        reachable: nodes.state() == RedisState::Ready,
        topology: Some(redis_topology(&config.redis)),
        error,
    };
    let (mongodb, survey) = survey_mongodb(config.mongodb_uri.expose_secret()).await?;

    let is_clean = |survey: &Survey| {
        survey.missing_indexes.is_empty() && findings(survey).iter().all(|(_, it)| it.count == 0)
    };
    let ok = redis.error.is_none() && survey.as_ref().is_some_and(is_clean);
    let report = Report { ok, redis, mongodb, survey };
    print(&if as_json { serde_json::to_string_pretty(&report)? } else { describe(&report)? })?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn redis_topology(config: &RedisConfig) -> String {
    match (&config.topology, config.servers.len()) {
        (RedisTopology::Independent, 1) => "single".to_owned(),
        (RedisTopology::Independent, count) => format!("redlock over {count} servers"),
        (RedisTopology::Sentinel { .. }, _) => "sentinel".to_owned(),
        (RedisTopology::Cluster, _) => "cluster".to_owned(),
    }
}

async fn survey_mongodb(uri: &str) -> Result<(Server, Option<Survey>), Box<dyn std::error::Error>> {
    let database = match Database::connect(uri, Arc::new(Metrics::new())).await {
        Ok(database) => database,
        Err(error) => {
            return Ok((Server { reachable: false, topology: None, error: Some(error.to_string()) }, None));
        }
    };
    // Draws only on a terminal.
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} escrows {msg}")?);
    let survey = Survey::take(&database, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
        if done >= total {
            bar.set_message("read; comparing their hashes");
            bar.force_draw();
        }
    })
    .await;
    bar.finish_and_clear();
    let error = survey.as_ref().err().map(ToString::to_string);
    Ok((Server { reachable: true, topology: Some(database.topology.to_string()), error }, survey.ok()))
}

fn findings(survey: &Survey) -> [(&'static str, &Sample); 4] {
    [
        ("Unreadable escrows", &survey.unreadable),
        ("Double releases", &survey.double_releases),
        ("Reused hashes", &survey.reused_hashes),
        ("Released, delivery not completed", &survey.released_but_not_completed),
    ]
}

fn describe(report: &Report) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let mut line = |is_fine: bool, label: &str, detail: &str| {
        writeln!(text, "{}  {label:<33} {detail}", if is_fine { "ok  " } else { "FAIL" })
    };
    for (name, server) in [("Redis", &report.redis), ("MongoDB", &report.mongodb)] {
        let details: Vec<&str> =
            [&server.topology, &server.error].into_iter().flatten().map(String::as_str).collect();
        line(server.error.is_none(), name, &details.join(": "))?;
    }
    if let Some(survey) = &report.survey {
        for index in &survey.missing_indexes {
            line(false, "Missing index", &format!("{index} (created when the service starts)"))?;
        }
        if survey.missing_indexes.is_empty() {
            line(true, "Missing indexes", "0")?;
        }
        let layouts = [
            ("First layout (lockStatus)", &survey.first_layout),
            ("Second layout (status)", &survey.second_layout),
            ("Both state fields", &survey.both_layouts),
        ];
        for (label, sample) in layouts {
            line(true, label, &counted(sample))?;
        }
        for (label, sample) in findings(survey) {
            line(sample.count == 0, label, &counted(sample))?;
        }
    }
    Ok(text + if report.ok { "\nNo findings." } else { "\nSee the lines marked FAIL." })
}

fn counted(sample: &Sample) -> String {
    if sample.ids.is_empty() {
        sample.count.to_string()
    } else {
        format!("{} (e.g. {})", sample.count, sample.ids.join(", "))
    }
}
