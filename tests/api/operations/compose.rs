//! The service under the environment that Compose works out for it. No container runs.

use std::{fs, path::Path, process::Command};

use jsonwebtoken::{DecodingKey, Validation};
use tempfile::TempDir;

use crate::support::{
    process::{ROOT, tool},
    *,
};

fn environment(project: &TempDir, dotenv: &str) -> Vec<(String, String)> {
    fs::copy(
        Path::new(ROOT).join("docker-compose.yml"),
        project.path().join("docker-compose.yml"),
    )
    .unwrap();
    fs::write(project.path().join(".env"), dotenv).unwrap();
    let mut compose = Command::new(tool("docker-compose", "docker-compose"));
    let output = compose
        .env_clear()
        .current_dir(project)
        .args(["config", "--format", "json"])
        .output()
        .unwrap();
    let service =
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["services"]["escrow-release"]
            .take();
    let [inside, outside] =
        ["target", "source"].map(|side| service["volumes"][0][side].as_str().unwrap());
    // In what it prints, Compose doubles each `$`.
    let real = |value: &Value| {
        value
            .as_str()
            .unwrap()
            .replace("$$", "$")
            .replace(inside, outside)
    };
    service["environment"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.clone(), real(value)))
        .collect()
}

#[tokio::test]
async fn a_secret_with_a_dollar_arrives_whole_however_it_is_quoted() {
    let project = TempDir::new().unwrap();
    for written in ["ab$cd$$e", "'ab$cd$$e'", "\"ab$cd$$e\" # the backend's"] {
        let variables = environment(
            &project,
            &format!("export OTHER=1\r\nJWT_SECRET={written}\r\n"),
        );
        let settings: Vec<(&str, &str)> = variables
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();

        let (_, token) = app::run(&["token", "--role", "admin"], &settings).await;

        let key = DecodingKey::from_secret(b"ab$cd$$e").unwrap();
        assert!(
            jsonwebtoken::decode::<Value>(token.trim(), &key, &Validation::default()).is_ok(),
            "{written}"
        );
    }
}

#[tokio::test]
async fn with_no_settings_it_starts_and_takes_the_token_that_it_prints() {
    let (world, project) = (World::new().await, TempDir::new().unwrap());
    let variables = environment(&project, "");
    let mut settings: Vec<(&str, &str)> = variables
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect();
    let redis_url = world.redis.url();
    settings.extend([
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &redis_url),
    ]);

    let service = App::start(&settings).await;

    let (_, token) = app::run(&["token", "--role", "admin"], &settings).await;
    service
        .with_token(Some(token.trim()))
        .release(world.escrow().await, "hash")
        .await
        .is(200);
}

#[test]
fn production_stays_production() {
    let project = TempDir::new().unwrap();
    for (dotenv, mode) in [
        ("", "development"),
        ("NODE_ENV=production", "production"),
        ("NODE_ENV=production\nAPP_ENV=test", "test"),
    ] {
        assert!(
            environment(&project, dotenv).contains(&("APP_ENV".into(), mode.into())),
            "{dotenv}"
        );
    }
}
