//! The security schemes of a published card: exactly those by which some caller can reach the agent.

use indexmap::IndexMap;

use crate::a2a::Text;
use crate::a2a::card::{Requirement, SecurityScheme};
use crate::config::{Config, Jwt};

/// The schemes, and the alternative requirements over them. Neither names a caller.
pub(super) fn accepted(config: &Config, agent: &str) -> (IndexMap<Text, SecurityScheme>, Vec<Requirement>) {
    let internal = config.is_internal(agent);
    let mut offer = Offer::default();
    let mut anonymous = false;
    for caller in config.callers.values().filter(|caller| caller.reaches(agent, internal)) {
        if !caller.api_keys.is_empty() {
            offer.add("bearer", SecurityScheme::bearer(), Vec::new());
            offer.add("apiKey", SecurityScheme::api_key("X-API-Key"), Vec::new());
        }
        if let Some(jwt) = &caller.jwt {
            offer.add_tokens(jwt);
        }
        if caller.mtls.is_some() {
            // Without a description the scheme would be an empty object, which signers leave out.
            offer.add("mtls", SecurityScheme::mutual_tls().described("A client certificate"), Vec::new());
        }
        anonymous |= caller.anonymous;
    }
    if anonymous && !offer.requirements.is_empty() {
        offer.requirements.push(Requirement::default());
    }
    (offer.schemes, offer.requirements)
}

#[derive(Default)]
struct Offer {
    schemes: IndexMap<Text, SecurityScheme>,
    requirements: Vec<Requirement>,
}

impl Offer {
    fn add_tokens(&mut self, jwt: &Jwt) {
        let scopes: Vec<Text> = jwt.scopes.iter().map(Text::from).collect();
        match (&jwt.token_url, jwt.discovery_url()) {
            (Some(url), _) => self.add("oauth2", SecurityScheme::client_credentials(url.as_str(), &scopes), scopes),
            (None, Some(url)) => self.add("openIdConnect", SecurityScheme::open_id_connect(url.as_str()), scopes),
            (None, None) => self.add("bearer", SecurityScheme::bearer(), Vec::new()),
        }
    }

    /// A second, different scheme of a kind is named `kind-2`, and so on.
    fn add(&mut self, kind: &str, scheme: SecurityScheme, scopes: Vec<Text>) {
        let known = self.schemes.iter().find(|(_, known)| **known == scheme).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| match self.schemes.keys().filter(|name| name.starts_with(kind)).count() {
            0 => kind.into(),
            others => format!("{kind}-{}", others + 1).into(),
        });
        self.schemes.insert(name.clone(), scheme);
        let requirement = Requirement::of(name, scopes);
        if !self.requirements.contains(&requirement) {
            self.requirements.push(requirement);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::{BUILT_IN, Caller, Mtls};

    #[test]
    fn a_certificate_is_a_scheme_and_an_address_is_not() {
        let by_address = Caller { from: vec!["10.0.0.0/8".parse().unwrap()], ..Caller::default() };
        let by_certificate = Caller { mtls: Some(Mtls::default()), ..Caller::default() };
        let callers = [("a".into(), Arc::new(by_address)), ("b".into(), Arc::new(by_certificate))];
        let config = Config { callers: callers.into(), ..Config::default() };
        assert_eq!(accepted(&config, BUILT_IN).1, [Requirement::of("mtls", Vec::new())]);
        assert_eq!(accepted(&config, "not-granted").1, []);
    }
}
