//! Who may do what on the admin listener, and what it says about itself.

use super::*;

const READ_TOKEN: &str = "read-token-0123456789abcdef012345";

fn with_read_token() -> Setup {
    Setup::new().toml(&format!("admin.read_token = '{READ_TOKEN}'"))
}

async fn call(gateway: &Gateway, method: Method, path: &str, token: &str) -> Reply {
    let request = http().request(method, gateway.admin_url(path));
    fetch(if token.is_empty() { request } else { request.bearer_auth(token) }).await
}

#[tokio::test]
async fn every_documented_operation_exists_and_takes_the_right_token() {
    let agent = Agent::echo("a").run().await;
    let gateway = with_read_token().agent(&agent).start().await;
    let task = gateway.client("a").send("hello").await;
    let api = gateway.admin_get("/admin/openapi.json").await;
    let operations = api["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/admin/events");
    let operations = operations.flat_map(|(path, item)| item.as_object().unwrap().iter().map(move |it| (path, it)));

    let mut tried = 0;
    for (path, (method, operation)) in operations {
        let name = if path.contains("callers") { "tester" } else { "a" };
        let (path, method) = (path.replace("{name}", name).replace("{id}", &task.id), method.to_uppercase());
        let status = async |token| call(&gateway, method.parse().unwrap(), &path, token).await.status;
        let open = operation.get("security").is_some();
        for stranger in ["", "wrong", API_KEY] {
            assert_eq!(status(stranger).await, if open { 200 } else { 401 }, "{method} {path}");
        }
        assert_eq!(status(READ_TOKEN).await, if method == "GET" { 200 } else { 403 }, "{method} {path}");
        tried += 1;
    }
    assert_eq!(tried, 20);
    assert_eq!(call(&gateway, Method::GET, "/admin/events", "").await.status, 401);
    let misused = gateway.admin(Method::GET, "/admin/tasks/cancel").await;
    assert!(misused.status == 405 && misused.json["error"].is_string(), "{misused:?}");

    let text = api.to_string();
    for reference in regex::Regex::new(r##""\$ref":"#([^"]+)""##).unwrap().captures_iter(&text) {
        assert!(api.pointer(&reference[1]).is_some(), "{}", &reference[1]);
    }
}

#[tokio::test]
async fn with_no_token_the_api_is_shut() {
    let gateway = Setup::new().without("admin.token").start().await;
    let request = http().get(gateway.admin_url("/admin/tasks")).header("authorization", "Bearer ");
    let reply = fetch(request).await;
    assert!(reply.status == 401 && reply.text.contains("admin.token is not set"), "{reply:?}");
}

#[tokio::test]
async fn payloads_take_the_full_token_and_are_audited() {
    const SECRET: &str = "payload-5c1f";
    let agent = Agent::new("a", |job| async move {
        job.working(SECRET);
        job.artifact(SECRET, vec![Part::text(SECRET)]);
        job.fail(SECRET);
    });
    let (agent, voter) = (agent.run().await, Agent::echo("voter").run().await);
    let branches = format!("{{ agent = 'voter' }}, {{ agent = 'voter', text = 'not {SECRET}' }}, {{ agent = 'a' }}");
    let flow = format!("flows.vote.stages = [{{ branches = [{branches}], reduce.kind = 'majority' }}]");
    let mut gateway = with_read_token().agent(&agent).agent(&voter).toml(&flow).spawn().await;
    let task = gateway.client("vote").send(SECRET).await;

    let list = gateway.admin_get("/admin/tasks").await;
    let details = column(&list["tasks"], "id").into_iter().map(|id| format!("/admin/tasks/{}", id.as_str().unwrap()));
    for path in details.chain(["/admin/tasks", "/admin/agents", "/admin/overview"].map(String::from)) {
        assert!(!gateway.admin_get(&path).await.to_string().contains(SECRET), "{path}");
    }

    let path = format!("/admin/tasks/{}?payloads=true", task.id);
    assert_eq!(call(&gateway, Method::GET, &path, READ_TOKEN).await.status, 403);
    let shown = gateway.admin_get(&path).await;
    assert_eq!(shown["task"]["history"][0]["parts"][0]["text"], SECRET);
    assert!(gateway.process().line_with(&path).await.contains("\"audit\""));
    assert!(!gateway.process().printed().contains(SECRET));
}

#[tokio::test]
async fn the_console_is_served_whole_under_a_strict_policy() {
    let gateway = Setup::new().start().await;
    let page = call(&gateway, Method::GET, "/", "").await;
    let policy = page.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");

    let named = regex::Regex::new(r#""(?:console|\.)/([\w.]+)""#).unwrap();
    let names = |text: &str| named.captures_iter(text).map(|found| found[1].to_owned()).collect::<Vec<_>>();
    let (mut wanted, mut seen) = (names(&page.text), std::collections::HashSet::new());
    while let Some(name) = wanted.pop() {
        if seen.insert(name.clone()) {
            let file = call(&gateway, Method::GET, &format!("/console/{name}"), "").await;
            assert_eq!(file.status, 200, "{name}");
            wanted.extend(names(&file.text));
        }
    }
    assert!(seen.contains("dom.js"));
}
