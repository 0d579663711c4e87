//! Callers known by API key, by address, or not at all.

use a2a_gateway::internals::a2a::ErrorKind::{TaskNotFound, Unauthenticated};
use a2a_gateway::internals::a2a::{ListTasks, Message};
use serde_json::json;

use super::caller_of;
use crate::support::*;

#[tokio::test]
async fn with_no_callers_nobody_gets_in() {
    let agent = Agent::echo("echo").run().await;
    let gateway = Setup::new().agent(&agent).without("callers").start().await;
    for client in [gateway.client("echo"), gateway.client("echo").anonymous(), gateway.client("gateway").anonymous()] {
        let reply = client.rpc("GetTask", json!({"id": "any"})).await;
        assert_eq!(reply.status, 401);
        assert!(reply.header("www-authenticate").starts_with("Bearer"));
    }
}

#[tokio::test]
async fn a_shown_credential_decides_before_the_address_and_anonymity() {
    let agent = Agent::echo("echo").run().await;
    let mut gateway = Setup::new()
        .agent(&agent)
        .toml(
            "callers.keyed = { api_key = 'k3y', agents = ['*'] }
             callers.broad = { from = ['127.0.0.0/8'], agents = ['*'] }
             callers.narrow = { from = ['127.0.0.1'], agents = ['*'] }
             callers.remote = { from = ['192.0.2.0/24'], agents = ['*'] }
             callers.public = { anonymous = true, agents = ['*'] }",
        )
        .start()
        .await;
    let plain = gateway.client("echo").anonymous();
    for (headers, caller) in [
        (&[("authorization", "Bearer k3y")][..], Ok("keyed")),
        (&[("authorization", "bearer  k3y")], Ok("keyed")),
        (&[("x-api-key", "k3y")], Ok("keyed")),
        (&[("authorization", "Bearer of-a-proxy"), ("x-api-key", "k3y")], Ok("keyed")),
        (&[("authorization", "Bearer k3")], Err(Unauthenticated)),
        (&[("authorization", "Bearer K3Y")], Err(Unauthenticated)),
        (&[("authorization", "Bearer")], Err(Unauthenticated)),
        (&[("authorization", "Basic k3y")], Err(Unauthenticated)),
        (&[("x-api-key", "")], Err(Unauthenticated)),
        (&[("x-api-key", ADMIN_TOKEN)], Err(Unauthenticated)),
        (&[("x-forwarded-for", "192.0.2.1"), ("forwarded", "for=192.0.2.1")], Ok("narrow")),
    ] {
        let client = headers.iter().fold(plain.clone(), |client, (name, value)| client.header(name, value));
        assert_eq!(caller_of(&gateway, &client).await, caller.map(String::from), "{headers:?}");
    }
    for (removed, next) in [("callers.narrow", "broad"), ("callers.broad", "public")] {
        gateway.reload(|setup| setup.without(removed)).await;
        assert_eq!(caller_of(&gateway, &plain).await.unwrap(), next);
    }
}

#[tokio::test]
async fn rotating_to_a_hashed_key_keeps_the_callers_tasks() {
    // The SHA-256 test vector of "abc".
    const DIGEST: &str = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let agent = Agent::echo("echo").run().await;
    let mut gateway = Setup::new().agent(&agent).start().await;
    let (old, new) = (gateway.client("echo"), gateway.client("echo").bearer("abc"));
    let task = old.send("kept").await;

    gateway.reload(|setup| setup.toml(&format!("callers.tester.api_key = ['{API_KEY}', '{DIGEST}']"))).await;
    assert_eq!(old.get(&task.id).await, new.get(&task.id).await);

    gateway.reload(|setup| setup.toml(&format!("callers.tester.api_key = '{DIGEST}'"))).await;
    assert_eq!(new.get(&task.id).await.output(), "kept");
    for client in [old, new.bearer(DIGEST)] {
        assert_eq!(client.try_get(&task.id).await.unwrap_err().kind, Unauthenticated);
    }
}

#[tokio::test]
async fn anonymous_callers_are_strangers_to_each_other() {
    let agent = Agent::echo("faq").run().await;
    let gateway =
        Setup::new().agent(&agent).toml("callers.public = { anonymous = true, agents = ['faq'] }").start().await;
    let visitor = gateway.client("faq").anonymous();
    let message = "the same words and id".into_message();
    let (first, second) = (visitor.send(message.clone()).await, visitor.send(message).await);
    assert_ne!(first.id, second.id);

    assert_eq!(visitor.get(&first.id).await.id, first.id, "the id is the capability");
    assert_eq!(visitor.try_get(&gateway.client("faq").send("private").await.id).await.unwrap_err().kind, TaskNotFound);
    assert!(visitor.list(ListTasks::default()).await.is_err());
    let page = visitor.list(ListTasks { context_id: first.context_id.clone(), ..Default::default() }).await.unwrap();
    assert_eq!(page.tasks.iter().map(|task| &task.id).collect::<Vec<_>>(), [&first.id]);

    let within_context = |context: &str| Message { context_id: context.into(), ..("more".into_message()) };
    assert_eq!(visitor.send(within_context(&first.context_id)).await.context_id, first.context_id);
    assert!(visitor.try_send(within_context("guessable")).await.is_err());
}
