//! What a path asks for.

/// A path, split into the agent that it names and what it wants of that agent.
#[derive(Debug, PartialEq)]
pub(super) struct Route<'a> {
    /// Absent at the root, where the tenant or the default agent answers.
    pub agent: Option<&'a str>,
    pub endpoint: Endpoint<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Endpoint<'a> {
    JsonRpc,
    /// A path below the agent's base, for HTTP+JSON or gRPC to match.
    Operation(&'a str),
    Card,
    Keys,
}

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Self {
        let (agent, below) = match path.strip_prefix("/agents/") {
            Some(named) => {
                let (agent, below) = named.split_at(named.find('/').unwrap_or(named.len()));
                (Some(agent), below)
            }
            None => (None, path),
        };
        // A client that joins a base ending in a slash to a path doubles the slash.
        let below = if below.starts_with("//") { &below[1..] } else { below };
        let endpoint = match below {
            "" | "/" => Endpoint::JsonRpc,
            "/.well-known/agent-card.json" | "/.well-known/agent.json" => Endpoint::Card,
            "/.well-known/jwks.json" => Endpoint::Keys,
            _ => Endpoint::Operation(below),
        };
        Self { agent, endpoint }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_split_into_agent_and_endpoint() {
        for (path, agent, endpoint) in [
            ("/", None, Endpoint::JsonRpc),
            ("/agents/a", Some("a"), Endpoint::JsonRpc),
            ("/agents/a/", Some("a"), Endpoint::JsonRpc),
            ("/agents/a//message:send", Some("a"), Endpoint::Operation("/message:send")),
            ("/a/tasks/1:cancel", None, Endpoint::Operation("/a/tasks/1:cancel")),
            ("/agents/a/.well-known/agent.json", Some("a"), Endpoint::Card),
            ("/.well-known/jwks.json", None, Endpoint::Keys),
        ] {
            assert_eq!(Route::of(path), Route { agent, endpoint }, "{path}");
        }
    }
}
