//! `tasks`, `agents` and `callers`: the admin API from a shell.

mod agents;
mod callers;
mod client;
mod print;
mod tasks;
mod watch;

use std::process::ExitCode;

use self::client::{Admin, Connection, Unasked};

const EXIT_CODES: &str = "Exits with 0 on success, 1 if the gateway says no, and 2 if it could not be asked.";

/// The subcommands of one noun.
pub trait Action: clap::Subcommand {
    /// Carries the subcommand out. False is an outcome that should fail a script.
    async fn perform(self, admin: &Admin) -> anyhow::Result<bool>;
}

/// A subcommand, and the gateway that it is for.
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args<A: Action> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    connection: Connection,
}

pub type Tasks = Args<tasks::Command>;
pub type Agents = Args<agents::Command>;
pub type Callers = Args<callers::Command>;

/// Connects, and performs the subcommand.
pub async fn run(args: Args<impl Action>) -> anyhow::Result<ExitCode> {
    let outcome = match args.connection.open() {
        Ok(admin) => args.action.perform(&admin).await,
        Err(error) => Err(Unasked(format!("{error:#}")).into()),
    };
    match outcome {
        Ok(true) => Ok(ExitCode::SUCCESS),
        Ok(false) => Ok(ExitCode::FAILURE),
        Err(error) if error.is::<Unasked>() => {
            super::report(&error);
            Ok(ExitCode::from(2))
        }
        Err(error) => Err(error),
    }
}
