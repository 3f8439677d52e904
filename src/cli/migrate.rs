//! `migrate`: brings what earlier versions stored up to date.

use std::process::ExitCode;

use super::{Exit, needed_indexes, print, progress_lines};
use crate::{config::Config, store::Migration};

/// An escrow that changes under one pass is picked up by the next.
const MAX_PASSES: usize = 5;

pub async fn run(config: Config, applies: bool) -> Exit {
    let database = super::connect(&config).await?;
    let mut pass = Migration::run(&database, applies, progress_lines(true)).await?;
    print(&format!(
        "Escrows that an earlier version stored differently: {}",
        pass.outdated
    ))?;
    if pass.unreadable.count > 0 {
        print(&format!(
            "Left alone because they are unreadable: {}",
            pass.unreadable
        ))?;
    }
    let replaced =
        Migration::replace_indexes(&database, &needed_indexes(&config, &database), applies).await?;
    if !replaced.is_empty() {
        let label = if applies {
            "Indexes dropped"
        } else {
            "Indexes that have been replaced"
        };
        print(&format!("{label}: {}", replaced.join(", ")))?;
    }
    if !applies {
        return print("Nothing was changed. To change it, run: escrow-release migrate --apply");
    }
    let mut migrated = pass.migrated;
    for _ in 1..MAX_PASSES {
        if pass.migrated < pass.outdated.count {
            pass = Migration::run(&database, true, progress_lines(true)).await?;
            migrated += pass.migrated;
        }
    }
    print(&format!("Migrated: {migrated}"))?;
    print(&format!(
        "Given a version for Mongoose: {}",
        Migration::add_versions(&database).await?
    ))?;
    match pass.outdated.count - pass.migrated {
        0 => Ok(ExitCode::SUCCESS),
        left => {
            Err(format!("{left} escrows kept changing and were not migrated; run it again").into())
        }
    }
}
