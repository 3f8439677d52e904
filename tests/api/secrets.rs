use std::fs;

use jsonwebtoken::Header;
use tempfile::TempDir;

use crate::support::{client::sign, *};

fn signed_with(secret: &str, exp: u64) -> String {
    sign(
        &Header::default(),
        &json!({ "userId": "someone", "role": "admin", "exp": exp }),
        secret,
    )
}

fn file(folder: &TempDir, name: &str, text: &str) -> String {
    fs::write(folder.path().join(name), text).unwrap();
    folder.path().join(name).display().to_string()
}

#[tokio::test]
async fn the_previous_secret_is_accepted_and_never_signs() {
    let (world, previous) = (World::new().await, "sixteen-letters!");
    let app = world.app_with(&[("JWT_SECRET_PREVIOUS", previous)]).await;
    let list = async |token: &str| {
        app.with_token(Some(token.trim()))
            .get("/api/v1/escrows")
            .await
    };

    list(&signed_with(SECRET, u32::MAX.into())).await.is(200);
    list(&signed_with(previous, u32::MAX.into())).await.is(200);
    list(&signed_with(previous, 1))
        .await
        .fails(401, "unauthenticated")
        .mentions("expired");
    list(&signed_with("another", u32::MAX.into()))
        .await
        .fails(401, "unauthenticated");
    assert!(
        app.logged("JWT_SECRET_PREVIOUS is shorter")
            .await
            .contains("WARN")
    );

    let both = [("JWT_SECRET", SECRET), ("JWT_SECRET_PREVIOUS", previous)];
    let (_, issued) = app::run(&["token", "--role", "admin"], &both).await;
    world
        .app()
        .await
        .with_token(Some(issued.trim()))
        .get("/api/v1/escrows")
        .await
        .is(200);
}

#[tokio::test]
async fn secrets_are_read_from_files_however_an_editor_saved_them() {
    let (world, folder) = (World::new().await, TempDir::new().unwrap());
    let app = App::start(&[
        ("APP_ENV", "production"),
        (
            "JWT_SECRET_FILE",
            &file(&folder, "jwt", &format!("\u{feff}{SECRET}\r\n")),
        ),
        ("JWT_SECRET_PREVIOUS_FILE", &file(&folder, "previous", "\n")),
        (
            "MONGODB_URI_FILE",
            &file(&folder, "mongodb", &format!("{}\n", world.uri)),
        ),
        (
            "REDIS_URL_FILE",
            &file(&folder, "redis", &world.redis.url()),
        ),
    ])
    .await;

    app.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn a_secret_or_a_ca_file_that_cannot_be_used_is_named() {
    let folder = TempDir::new().unwrap();
    let (empty, other) = (
        file(&folder, "empty", "\n"),
        file(&folder, "other", "hunter2"),
    );
    let cases: [(&[_], _); 6] = [
        (
            &[("JWT_SECRET_FILE", "nowhere")],
            "cannot be read from JWT_SECRET_FILE",
        ),
        (&[("JWT_SECRET_FILE", &empty)], "names an empty file"),
        (
            &[("JWT_SECRET_FILE", &other), ("JWT_SECRET", SECRET)],
            "are both set",
        ),
        (&[("JWT_SECRET_PREVIOUS", SECRET)], "needs JWT_SECRET"),
        (
            &[
                ("APP_ENV", "production"),
                ("JWT_SECRET", SECRET),
                ("JWT_SECRET_PREVIOUS", "change-me"),
            ],
            "placeholder",
        ),
        (
            &[(
                "MONGODB_URI",
                "mongodb://127.0.0.1:1/db?tls=true&tlsCAFile=nowhere.pem",
            )],
            "tlsCAFile",
        ),
    ];
    for (settings, cause) in cases {
        let (code, output) = app::run(
            &[],
            &[settings, &[("REDIS_URL", "redis://127.0.0.1:1")]].concat(),
        )
        .await;
        assert!(
            code == 1 && output.contains(cause) && !output.contains("hunter2"),
            "{output}"
        );
    }
}
