//! The command line.

mod check;
mod migrate;
mod output;
mod retire;
mod serve;
mod signals;
mod token;

use std::{error::Error, process::ExitCode, sync::Arc, time::Duration};

use clap::{Parser, Subcommand, builder::NonEmptyStringValueParser};
use secrecy::ExposeSecret;
use tokio::runtime::Builder;

use self::{output::print, signals::until_signal};
use crate::{
    config::{Config, EXAMPLE},
    domain::{Caller, Role},
    features::{
        books::book_indexes,
        chain::chain_indexes,
        events::{feed_indexes, webhooks::webhook_indexes},
    },
    routes,
    runtime::Metrics,
    store::{Index, driver::Database, indexes},
};

const MAX_WORKERS: usize = 4;

type Exit = Result<ExitCode, Box<dyn Error>>;

#[derive(Parser)]
#[command(version, about, after_help = concat!(
    "Settings come from the environment and from .env in the working directory. The main ones:\n",
    "  MONGODB_URI  [default: mongodb://localhost:27017/swiftchain]\n",
    "  REDIS_URL    [default: redis://localhost:6379]\n",
    "  HOST, PORT   [default: 127.0.0.1, 3000]\n",
    "  JWT_SECRET   The main backend's; required in production\n",
    "`escrow-release settings` prints them all.",
))]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API (the default)
    Serve,
    /// Look a deployment over, changing nothing; exits with 1 on any finding
    Check {
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Bring the escrows and indexes of earlier versions up to date; only reports without --apply
    Migrate {
        /// Write the changes
        #[arg(long)]
        apply: bool,
    },
    /// Set a contract's escrows aside after its network was reset; only reports without --apply
    Retire {
        /// The contract's id
        contract: String,
        /// Write the changes
        #[arg(long)]
        apply: bool,
    },
    /// Print a token signed with JWT_SECRET, or revoke tokens
    Token {
        /// user, driver, enterprise, admin, service, finance or support
        #[arg(long, value_parser = role, required_unless_present = "revoke")]
        role: Option<Role>,
        /// End every token that was issued to this userId until now
        #[arg(
            long,
            value_name = "NAME",
            conflicts_with_all = ["role", "user", "expires_in"],
            value_parser = NonEmptyStringValueParser::new(),
        )]
        revoke: Option<String>,
        /// The token's userId, which audit entries show
        #[arg(long, default_value = "cli", value_parser = NonEmptyStringValueParser::new())]
        user: String,
        /// Its lifetime, such as 15m, 12h or 30d; a bare number is seconds
        #[arg(long, default_value = "1h", value_parser = lifetime)]
        expires_in: Duration,
    },
    /// Print the OpenAPI document
    Openapi,
    /// Print every setting with its default, as a .env file
    Settings,
    /// For the scripts: make a replica set of the throwaway mongod on this loopback port
    #[command(hide = true)]
    InitiateReplicaSet { port: u16 },
}

/// Runs the program with this process's arguments.
pub fn run() -> ExitCode {
    let command = Cli::parse().command.unwrap_or(Command::Serve);

    match execute(command) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Exit {
    match command {
        Command::Serve => block_on(serve::run(Config::load()?)),
        Command::Migrate { apply } => block_on(until_signal(migrate::run(Config::load()?, apply))),
        Command::Retire { contract, apply } => {
            block_on(until_signal(retire::run(Config::load()?, contract, apply)))
        }
        Command::Check { json } => block_on(until_signal(check::run(Config::load()?, json))),
        Command::Token {
            revoke: Some(name), ..
        } => block_on(token::revoke(Config::load()?, name)),
        Command::Token {
            role,
            user,
            expires_in,
            ..
        } => {
            let caller = Caller {
                user_id: user,
                role: role.ok_or("--role is required")?,
            };
            token::issue(&caller, expires_in)
        }
        Command::InitiateReplicaSet { port } => block_on(initiate_replica_set(port)),
        Command::Openapi => print(&routes::description().to_pretty_json()?),
        Command::Settings => print(EXAMPLE.trim_end()),
    }
}

async fn initiate_replica_set(port: u16) -> Exit {
    let uri = format!("mongodb://127.0.0.1:{port}/?directConnection=true");
    let client = mongodb::Client::with_uri_str(uri).await?;

    client
        .database("admin")
        .run_command(bson::doc! { "replSetInitiate": {} })
        .await?;
    Ok(ExitCode::SUCCESS)
}

/// Connects for a one-off command, whose metrics nobody reads.
async fn connect(config: &Config) -> Result<Database, Box<dyn Error>> {
    let metrics = Arc::new(Metrics::new());
    Ok(Database::connect(config.mongodb_uri.expose_secret(), metrics).await?)
}

/// The indexes of the core, and of each feature that is on.
fn needed_indexes(config: &Config, database: &Database) -> Vec<Index> {
    let mut needed = indexes::core(database.topology);
    needed.extend(feed_indexes());
    needed.extend(book_indexes());
    if config.chain.is_some() {
        needed.extend(chain_indexes());
    }
    if !config.events.receivers.is_empty() {
        needed.extend(webhook_indexes());
    }
    needed
}

fn block_on(command: impl Future<Output = Exit>) -> Exit {
    // MongoDB does most of a release's work. More workers than this only wake each other up.
    let workers = std::thread::available_parallelism()
        .map_or(1, |cores| (cores.get() / 2).clamp(1, MAX_WORKERS));
    // A single worker runs tasks strictly in turn, so the Redis commands of many requests leave in
    // one write.
    let mut builder = if workers == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(workers).enable_all().build()?;

    let exit = runtime.block_on(command);

    // Probes and the driver's monitors never end by themselves.
    runtime.shutdown_background();
    exit
}

fn role(text: &str) -> Result<Role, &'static str> {
    text.trim()
        .to_lowercase()
        .parse()
        .map_err(|_| "use user, driver, enterprise, admin, service, finance or support")
}

fn lifetime(text: &str) -> Result<Duration, humantime::DurationError> {
    match text.parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(text),
    }
}
