//! `migrate`: brings what earlier versions stored up to date.

use std::process::ExitCode;

use super::{
    Exit, needed_indexes,
    output::{print, progress_lines},
};
use crate::{
    config::Config,
    features::chain::{
        convert_old_discrepancies, count_old_discrepancies, count_old_reports, move_old_reports,
    },
    store::Migration,
};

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

    let needed = needed_indexes(&config, &database);
    let replaced = Migration::replace_indexes(&database, &needed, applies).await?;
    if !replaced.is_empty() {
        let label = if applies {
            "Indexes dropped"
        } else {
            "Indexes that have been replaced"
        };
        print(&format!("{label}: {}", replaced.join(", ")))?;
    }

    let waiting = count_old_reports(&database).await?;
    if waiting > 0 {
        print(&format!(
            "Waiting reports, which go to the audit trail: {waiting}"
        ))?;
    }

    let discrepancies = count_old_discrepancies(&database).await?;
    if discrepancies > 0 {
        print(&format!(
            "Discrepancies that an earlier version stored differently: {discrepancies}"
        ))?;
    }

    if !applies {
        return print("Nothing was changed. To change it, run: escrow-release migrate --apply");
    }

    move_old_reports(&database).await?;
    convert_old_discrepancies(&database).await?;

    let mut migrated = pass.migrated;
    for _ in 1..MAX_PASSES {
        if pass.migrated >= pass.outdated.count {
            break;
        }
        pass = Migration::run(&database, true, progress_lines(true)).await?;
        migrated += pass.migrated;
    }
    print(&format!("Migrated: {migrated}"))?;

    let versioned = Migration::add_versions(&database).await?;
    print(&format!("Given a version for Mongoose: {versioned}"))?;

    let left = pass.outdated.count - pass.migrated;
    if left > 0 {
        let message = format!("{left} escrows kept changing and were not migrated; run it again");
        return Err(message.into());
    }
    Ok(ExitCode::SUCCESS)
}
