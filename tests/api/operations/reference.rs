//! The lists of settings and the API description agree with the code.

use std::{collections::BTreeSet, fs, path::Path};

use crate::support::{process::ROOT, *};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn setting_names<'a>(candidates: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    candidates
        .filter(|word| {
            word.len() > 3
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        })
        .collect()
}

#[test]
fn the_code_the_example_and_the_manual_list_the_same_settings() {
    let files = fs::read_dir(Path::new(ROOT).join("src/config")).unwrap();
    let code: String = files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    let (example, manual) = (read(".env.example"), read("docs/configuration.md"));
    let assignments = || {
        example
            .lines()
            .filter_map(|line| line.trim_start_matches("# ").split_once('='))
    };
    let rows = || {
        manual
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split_once("` | "))
    };

    let mut in_code = setting_names(code.split('"'));
    for backends in [
        "NODE_ENV",
        "SOROBAN_RPC_URL",
        "ESCROW_CONTRACT_ID",
        "SOROBAN_ESCROW_CONTRACT_ID",
    ] {
        assert!(
            in_code.remove(backends) && manual.contains(backends),
            "{backends}"
        );
    }
    // OpenTelemetry documents its other variables itself.
    in_code.retain(|name| !name.starts_with("OTEL_") || example.contains(&format!("{name}=")));
    in_code.remove("_FILE");
    assert_eq!(setting_names(assignments().map(|(name, _)| name)), in_code);
    assert_eq!(setting_names(rows().map(|(name, _)| name)), in_code);
}

#[tokio::test]
async fn the_served_the_printed_and_the_committed_description_are_one() {
    let world = World::new().await;
    let served = world
        .app()
        .await
        .with_token(None)
        .get("/openapi.json")
        .await
        .body;
    let (_, printed) = app::run(&["openapi"], &[]).await;

    assert_eq!(served, serde_json::from_str::<Value>(&printed).unwrap());
    assert!(
        printed == read("docs/openapi.json"),
        "run: cargo run -- openapi > docs/openapi.json"
    );
    assert_eq!(served["openapi"], "3.1.0");
    let manual = read("docs/api.md");
    for code in served["components"]["schemas"]["ErrorCode"]["enum"]
        .as_array()
        .unwrap()
    {
        assert!(
            served["paths"]
                .to_string()
                .contains(&format!("\"code\":{code}")),
            "{code} has no example"
        );
        assert!(
            manual.contains(&format!("`{}`", code.as_str().unwrap())),
            "{code} is not in docs/api.md"
        );
    }
}
