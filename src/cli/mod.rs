//! The command line. Each command has a file of its own, with its `Args` and its `run`.

mod admin;
mod backup;
mod card;
mod check;
mod demo;
mod init;
mod remote;
mod send;
mod serve;
mod text;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

/// An A2A gateway that owns the task
#[derive(Parser)]
#[command(name = "a2a-gateway", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Serve(serve::Args),
    Check(check::Args),
    Backup(backup::Args),
    Card(card::Args),
    Verify(verify::Args),
    Send(send::Args),
    /// Find, follow and cancel the tasks of a running gateway
    Tasks(admin::Tasks),
    /// See and act on the agents of a running gateway
    Agents(admin::Agents),
    /// See and suspend the callers of a running gateway
    Callers(admin::Callers),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Send(args) => send::run(args).await,
            Self::Card(args) => card::run(args).await,
            Self::Tasks(args) => admin::run(args).await,
            Self::Agents(args) => admin::run(args).await,
            Self::Callers(args) => admin::run(args).await,
            Self::Completions { shell } => completions(shell),
        }
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(code) => code,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

fn report(error: &anyhow::Error) {
    eprintln!("error: {}", text::printable_lines(&format!("{error:#}")));
}

/// With one core, work stealing is all cost.
fn runtime() -> io::Result<Runtime> {
    let one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    if one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }.enable_all().build()
}

/// Whether the output was piped into a program, such as `head`, that has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "a2a-gateway", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_are_well_formed() {
        Cli::command().debug_assert();
    }
}
