//! The alerts in ops/alerts.yml, and their entries in docs/operations.md.

use regex_lite::Regex;

use crate::support::{stellar::*, *};

const RULES: &str = include_str!("../../../ops/alerts.yml");
const RUNBOOK: &str = include_str!("../../../docs/operations.md");

fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let found: Vec<_> = pattern
        .captures_iter(text)
        .map(|it| it.get(1).unwrap().as_str())
        .collect();
    assert!(!found.is_empty(), "nothing matches {pattern}");
    found
}

#[test]
fn each_alert_links_to_an_entry_of_its_own_and_each_entry_has_an_alert() {
    let alerts = found(r"- alert: (\w+)", RULES);
    let anchors: Vec<_> = alerts.iter().map(|alert| alert.to_lowercase()).collect();

    assert_eq!(found(r"(?m)^### (Escrow\w+)\n\n[^#]", RUNBOOK), alerts);
    assert_eq!(
        found(
            r#"runbook_url: "\{\{ \S+ \}\}docs/operations\.md#(.*)""#,
            RULES
        ),
        anchors
    );
}

#[test]
fn the_runbooks_links_lead_to_headings_that_exist() {
    for link in found(r"\]\(([^)]*#[^)]+)\)", RUNBOOK) {
        let (page, anchor) = link.split_once('#').unwrap();
        let page = if page.is_empty() {
            "operations.md"
        } else {
            page
        };
        let text = std::fs::read_to_string(format!("{}/docs/{page}", process::ROOT)).unwrap();
        let headings = found(r"(?m)^#+ (.*)", &text);
        assert!(
            headings
                .iter()
                .any(|it| it.to_lowercase().replace(' ', "-") == anchor),
            "{link}"
        );
    }
}

#[tokio::test]
async fn the_routes_the_metrics_and_the_settings_that_the_runbook_names_exist() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let entries = found(r"(?s)\n## Alerts\n(.*?)\n## ", RUNBOOK)[0];

    for path in found(r"`GET (/[^`]*)`", entries) {
        app.get(path).await.is(200);
    }
    for metric in found(r"`(escrow_\w+)`", entries) {
        eventually(metric, async || {
            app.get("/metrics").await.text.contains(metric)
        })
        .await;
    }
    let (_, settings) = app::run(&["settings"], &[]).await;
    for setting in found(r"`([A-Z]+_[A-Z_]+)`", entries) {
        assert!(settings.contains(&format!("{setting}=")), "{setting}");
    }
}
