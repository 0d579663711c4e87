//! The demo, and the commands of the front door, through the real binary.

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

/// The demo, run far from the checkout, with its temporary files in `dir`.
fn demo(dir: &TempDir, args: &[&str]) -> Command {
    let mut demo = command(args);
    demo.current_dir(dir).env("TMPDIR", dir.path());
    demo
}

#[tokio::test]
async fn once_shows_every_step_and_leaves_nothing_behind() {
    let dir = TempDir::new().unwrap();
    let Output { code, stdout, stderr } = run(&mut demo(&dir, &["demo", "--once"])).await;
    assert_eq!(code, 0, "{stdout}\n{stderr}");
    for shown in ["total 118.00 EUR", "[input-required]", r#"{"value":"approve"}"#, "bytes saved", "contradicted"] {
        assert!(stdout.contains(shown), "{shown} is missing from:\n{stdout}");
    }
    assert_eq!(stdout.matches(" ms\n").count(), 5, "every step is timed:\n{stdout}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn it_stays_up_with_traffic_and_its_curl_lines_work() {
    let dir = TempDir::new().unwrap();
    let mut demo = Process::spawn(&mut demo(&dir, &["demo"]));
    let link = demo.line_with("Console: ").await;
    let (admin_url, token) = link.trim_start_matches("Console: ").split_once("/#token=").unwrap();

    let printed = demo.printed();
    let lines: Vec<_> = printed.lines().map(str::trim).filter(|line| line.starts_with("curl ")).collect();
    let expected = ["supportedInterfaces", "TASK_STATE_COMPLETED", r#"{"value":"approve"}"#, r#""tasks":[{"#];
    assert_eq!(lines.len(), expected.len());
    for (line, expected) in lines.into_iter().zip(expected) {
        let curl = run(Command::new("sh").args(["-c", line]).env("no_proxy", "*")).await;
        assert!(curl.stdout.contains(expected), "{line}\ngave {curl:?}");
    }

    let newest = async || -> Value {
        fetch(http().get(format!("{admin_url}/admin/tasks?limit=1")).bearer_auth(token)).await.json["tasks"][0]["id"]
            .take()
    };
    let before = newest().await;
    eventually("more traffic", async || (newest().await != before).then_some(())).await;

    demo.signal("INT");
    assert!(demo.wait().await.success());
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut command(&["completions", shell])).await;
        assert!(script.code == 0 && script.stdout.contains("quarantine"), "{shell}: {}", script.stderr);
    }
}

#[tokio::test]
async fn an_error_goes_to_stderr_with_status_1() {
    let dir = TempDir::new().unwrap();
    let output = run(command(&["serve", "--config", "absent.toml"]).current_dir(&dir)).await;
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    assert!(output.stderr.contains("absent.toml"), "{}", output.stderr);
}
