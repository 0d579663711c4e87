//! The `card` command.

use std::path::Path;

use super::*;

async fn card_command(args: &[&str]) -> Output {
    run(command(&["card"]).args(args)).await
}

#[tokio::test]
async fn prints_the_agents_own_interfaces_and_contacts_none() {
    let elsewhere = Site::start().await;
    let url = elsewhere.url.replace("127.0.0.1", "localhost") + "/rpc";
    let site = Site::start().await;
    let old = json!({"name": "Old\x1b[2J\u{9b}", "url": url, "skills": ["greet"], "iconUrl": elsewhere.url});
    site.put("/.well-known/agent.json", 200, old);

    let output = card_command(&[&site.url, "--json"]).await;
    assert!(output.code == 0 && !output.stdout.contains('\u{9b}'), "{output:?}");
    let json: Value = serde_json::from_str(&output.stdout).unwrap();
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"});
    assert_eq!(json["card"]["supportedInterfaces"], json!([interface]));
    assert!(json["findings"].to_string().contains("the agent's own machine"), "{json}");

    let text = card_command(&[&site.url]).await.stdout;
    assert!(text.contains("greet") && !text.contains('\x1b'), "{text}");
    assert_eq!(elsewhere.served(), []);
}

#[tokio::test]
async fn a_refusal_names_the_cause() {
    let site = Site::start().await;
    site.put("/html.json", 200, "<!doctype html>");
    site.put("/locked.json", 401, "");
    site.put("/huge.json", 200, " ".repeat(2 << 20));
    site.put("/nowhere.json", 200, card("a", "{BASE_URL}"));
    let manifest = json!({"name": "Shop", "url": site.url, "capabilities": {"search": true, "checkout": true}});
    site.put("/shop/.well-known/agent.json", 200, manifest);
    for (path, cause) in [
        ("/shop", "not an Agent Card"),
        ("/html.json", "HTML"),
        ("/locked.json", "401"),
        ("/huge.json", "larger than"),
        ("/nowhere.json", "no endpoint"),
        ("/missing", "no card was found"),
    ] {
        let output = card_command(&[&format!("{}{path}", site.url)]).await;
        assert!(output.code == 1 && output.stderr.contains(cause), "{path}: {output:?}");
    }
    let output = card_command(&["no-such-file.json"]).await;
    assert!(output.code == 1 && output.stderr.contains("no-such-file.json"), "{output:?}");
}

/// A collection of cards from public repositories, kept beside the checkout with an index of model-labelled verdicts.
#[tokio::test]
async fn cards_from_the_wild_get_their_verdicts() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/cards");
    let Ok(index) = std::fs::read_to_string(dir.join("INDEX.tsv")) else {
        return crate::support::skip(&format!("there is no collection of cards in {}", dir.display()));
    };
    for row in index.lines().skip(1) {
        let [file, verdict, skills, "yes", ..] = row.split('\t').collect::<Vec<_>>()[..] else { continue };
        let output = card_command(&[dir.join(file).to_str().unwrap(), "--json"]).await;
        let (code, cause) = match verdict {
            "callable" => (0, ""),
            "no-endpoint" => (1, "no endpoint"),
            _ => (1, "not an Agent Card"),
        };
        assert!(output.code == code && output.stderr.contains(cause), "{file}: {output:?}");
        if let Ok(skills) = skills.parse() {
            let json: Value = serde_json::from_str(&output.stdout).unwrap();
            assert_eq!(json["card"]["skills"].as_array().map(Vec::len), Some(skills), "{file}");
        }
    }
}
