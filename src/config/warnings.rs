//! Settings that are valid but probably not what was meant.

use url::Url;

use super::{Auth, BUILT_IN, Config, Jwt, is_loopback};

impl Config {
    /// What an operator should look at again, each as `key: cause`.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut warn = |applies: bool, key: &str, cause: &str| {
            if applies {
                warnings.push(format!("{key}: {cause}"));
            }
        };
        warn(self.callers.is_empty(), "callers", "there are none, so nobody can call");
        warn(self.admin.token.is_none(), "admin.token", "not set, so nobody can administer");
        warn(
            self.server.public_url.is_none() && self.server.listen.ip().is_unspecified(),
            "server.public_url",
            "not set, so cards name an address that callers cannot reach",
        );
        for (name, caller) in &self.callers {
            let cause = "it is anonymous and internal, so anyone may call the internal agents that it is granted";
            warn(caller.anonymous && caller.internal, &format!("callers.{name}"), cause);
            for pattern in &caller.agents {
                let mut names = self.names().chain([BUILT_IN]);
                let cause = format!("`{pattern}` matches no agent or flow");
                warn(!names.any(|name| pattern.matches(name)), &format!("callers.{name}.agents"), &cause);
            }
            let keys = caller.jwt.as_ref().and_then(|jwt| jwt.jwks_url.clone().or(jwt.discovery_url()));
            warn(
                keys.as_ref().is_some_and(is_exposed),
                &format!("callers.{name}.jwt"),
                "its keys come over plain HTTP, so anyone on the way can forge tokens",
            );
        }
        let with_tokens: Vec<_> = self.callers.iter().filter_map(|(name, it)| Some((name, it.jwt.as_ref()?))).collect();
        for (index, (name, jwt)) in with_tokens.iter().enumerate() {
            if let Some((first, _)) = with_tokens[..index].iter().find(|(_, earlier)| shadows(earlier, jwt)) {
                let cause = format!("its tokens all fit `{first}`, which comes first and so gets them");
                warn(true, &format!("callers.{name}.jwt"), &cause);
            }
        }
        for (name, agent) in &self.agents {
            let token_url = match &agent.auth {
                Some(Auth::Oauth2(oauth)) => Some(&oauth.token_url),
                _ => None,
            };
            warn(
                agent.auth.is_some() && agent.url.iter().chain(&agent.endpoint).chain(token_url).any(is_exposed),
                &format!("agents.{name}.auth"),
                "the credential travels over plain HTTP",
            );
        }
        warnings
    }
}

/// Whether every token that has what `later` requires also has what `earlier` does.
fn shadows(earlier: &Jwt, later: &Jwt) -> bool {
    (&earlier.issuer, &earlier.audience) == (&later.issuer, &later.audience)
        && earlier.scopes.iter().all(|scope| later.scopes.contains(scope))
        && earlier.claims.iter().all(|(name, value)| later.claims.get(name) == Some(value))
}

/// Whether traffic to `url` leaves the machine unencrypted.
fn is_exposed(url: &Url) -> bool {
    url.scheme() == "http" && !is_loopback(url)
}
