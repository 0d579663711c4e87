//! Runs the real binary.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use super::{eventually, within};

/// The binary with these arguments. It is killed if the test ends first. `GATEWAY_BIN` names another build of it.
pub fn command(args: &[&str]) -> Command {
    let mut command =
        Command::new(std::env::var("GATEWAY_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_a2a-gateway").into()));
    command.args(args).env("NO_COLOR", "1").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// What a command left behind.
#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` to its end.
pub async fn run(command: &mut Command) -> Output {
    let output = within("the command to end", command.output()).await.expect("the command starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A command that keeps running, with all that it has printed.
pub struct Process {
    child: Child,
    printed: Arc<Mutex<String>>,
    readers: JoinSet<()>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the command starts");
        let printed = Arc::<Mutex<String>>::default();
        let mut readers = JoinSet::new();
        readers.spawn(collect(child.stdout.take().unwrap(), printed.clone()));
        readers.spawn(collect(child.stderr.take().unwrap(), printed.clone()));
        Self { child, printed, readers }
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("the process is running")
    }

    /// Its standard output and error so far.
    pub fn printed(&self) -> String {
        self.printed.lock().clone()
    }

    /// Waits for the first line that holds `text`.
    pub async fn line_with(&mut self, text: &str) -> String {
        eventually(&format!("the process to print {text:?}"), async || {
            let ended = self.child.try_wait().unwrap().is_some();
            if ended {
                self.wait().await;
            }
            let line = self.printed.lock().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(line.is_some() || !ended, "the process ended without printing {text:?}:\n{}", self.printed());
            line
        })
        .await
    }

    /// Sends a signal, such as `HUP`, `TERM` or `KILL`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for its end, and for the last of its output.
    pub async fn wait(&mut self) -> ExitStatus {
        let status = within("the process to end", self.child.wait()).await.unwrap();
        while self.readers.join_next().await.is_some() {}
        status
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let printed = self.printed();
            eprintln!(
                "--- the process last printed:\n{}",
                &printed[printed.floor_char_boundary(printed.len().saturating_sub(8192))..]
            );
        }
    }
}

async fn collect(pipe: impl AsyncRead + Unpin, printed: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(pipe).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        printed.lock().extend([&line, "\n"]);
    }
}
