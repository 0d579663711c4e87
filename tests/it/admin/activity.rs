//! The live feed, and the totals.

use super::*;

/// A reader of `/admin/events`.
struct Feed {
    response: reqwest::Response,
    unread: String,
    last_id: String,
}

impl Feed {
    async fn open(gateway: &Gateway, last_id: &str) -> Self {
        let request = gateway.admin_request(Method::GET, "/admin/events").header("last-event-id", last_id);
        Self { response: request.send().await.unwrap(), unread: String::new(), last_id: String::new() }
    }

    /// The next event, or nothing once the feed has ended.
    async fn next(&mut self) -> Option<Value> {
        let mut event = None;
        loop {
            let Some(end) = self.unread.find('\n') else {
                let chunk = within("an event", self.response.chunk()).await.unwrap()?;
                self.unread += str::from_utf8(&chunk).unwrap();
                continue;
            };
            let line: String = self.unread.drain(..=end).collect();
            match line.trim_end().split_once(": ") {
                Some(("id", id)) => self.last_id = id.into(),
                Some(("data", data)) => event = Some(serde_json::from_str(data).unwrap()),
                _ if event.is_some() => return event,
                _ => {}
            }
        }
    }

    /// The states of `task` up to `last`. No other task may show.
    async fn states(&mut self, task: &str, last: &str) -> Vec<Value> {
        let mut states = Vec::new();
        while states.last().is_none_or(|state| state != last) {
            let mut event = self.next().await.unwrap();
            assert_eq!(event["id"], task);
            states.push(event["state"].take());
        }
        states
    }
}

#[tokio::test]
async fn the_feed_starts_now_and_resumes_across_a_restart() {
    let (echo, slow) = (Agent::echo("echo").run().await, Agent::holding("slow").run().await);
    let gateway = Setup::new().agent(&echo).agent(&slow).start().await;
    gateway.client("echo").send("before the feed").await;
    let mut feed = Feed::open(&gateway, "").await;
    let task = gateway.client("slow").start("hello").await;
    assert_eq!(feed.states(&task.id, "working").await, ["submitted", "working"]);

    let setup = gateway.stop().await;
    assert_eq!(feed.next().await, None);
    slow.release();
    let gateway = setup.start().await;
    gateway.client("slow").wait_for(&task.id, TaskState::Completed).await;
    assert_eq!(Feed::open(&gateway, &feed.last_id).await.states(&task.id, "completed").await, ["completed"]);
}

#[tokio::test]
async fn the_feed_ends_with_its_token() {
    let mut gateway = Setup::new().start().await;
    let mut feed = Feed::open(&gateway, "").await;
    gateway.reload(|setup| setup.toml("admin.token = 'another-token-0123456789abcdef012'")).await;
    assert_eq!(feed.next().await, None);
}

#[tokio::test]
async fn totals_add_up_by_agent_by_caller_and_over_time() {
    let (echo, broken) =
        (Agent::echo("echo").run().await, Agent::new("broken", |job| async move { job.fail("no") }).run().await);
    let setup = Setup::new().agent_with(&echo, "cost = 0.1\nview.keep = ['$.id']").agent(&broken);
    let gateway = setup.start().await;
    for _ in 0..3 {
        gateway.client("echo").send(json!({"id": 1, "padding": "x".repeat(1000)})).await;
    }
    gateway.client("broken").send("hello").await;

    let by_agent = gateway.admin_get("/admin/summary?by=agent").await["rows"].take();
    assert_eq!(column(&by_agent, "name"), ["broken", "echo"]);
    assert_eq!(
        (column(&by_agent, "failureRate"), &by_agent[1]["cost"]),
        (vec![&json!(1.0), &json!(0.0)], &json!("0.3"))
    );
    assert!(by_agent[1]["bytesSaved"].as_u64() > Some(3000) && by_agent[1]["p95Ms"].is_u64(), "{by_agent}");

    let tester = gateway.admin_get("/admin/summary?by=caller&since=1h").await["rows"][0].take();
    assert_eq!(json!([tester["name"], tester["total"], tester["failureRate"]]), json!(["tester", 4, 0.25]));
    let steps = gateway.admin_get("/admin/summary?step=1m&agent=echo").await["rows"].take();
    assert_eq!(column(&steps, "completed").into_iter().filter_map(Value::as_u64).sum::<u64>(), 3);
}
