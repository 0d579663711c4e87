//! The rules that types cannot express. Reads the files that the config names along the way.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderName;
use tracing_subscriber::filter::{EnvFilter, LevelFilter};
use url::Url;

use super::load::Loader;
use super::{Agent, Auth, BUILT_IN, Caller, Config, File, Jwt, StoreUrl, Tls};
use crate::a2a::card::Reading;
use crate::flows;

/// Headers that carry a caller's credential, frame a request, or that the gateway sets itself.
const NEVER_FORWARDED: [&str; 20] = [
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "cookie",
    "host",
    "connection",
    "keep-alive",
    "upgrade",
    "te",
    "trailer",
    "transfer-encoding",
    "expect",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "content-encoding",
    "last-event-id",
    "traceparent",
    "x-a2a-extensions",
];

/// A table of the config, to report problems against.
struct Section<'l, 'a> {
    loader: &'l mut Loader<'a>,
    key: Vec<&'l str>,
}

impl<'l, 'a> Section<'l, 'a> {
    fn at<'s>(&'s mut self, key: &[&'s str]) -> Section<'s, 'a> {
        Section { key: [&self.key, key].concat(), loader: self.loader }
    }

    /// Reports `cause` against `key`, or against the table itself if `key` is empty.
    fn report(&mut self, key: &str, cause: impl AsRef<str>) {
        let parts = key.split('.').filter(|part| !part.is_empty());
        self.loader.report(&self.key.iter().copied().chain(parts).collect::<Vec<_>>(), cause);
    }

    fn require(&mut self, holds: bool, key: &str, cause: &str) {
        if !holds {
            self.report(key, cause);
        }
    }

    fn accept<T>(&mut self, key: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|cause| self.report(key, cause)).ok()
    }

    fn nonzero(&mut self, zeros: &[(&str, bool)]) {
        for (key, is_zero) in zeros {
            self.require(!is_zero, key, "must be more than zero");
        }
    }

    /// Fills in the file named at `key`, if there is one and it can be read.
    fn read<'f>(&mut self, key: &str, file: Option<&'f mut File>) -> Option<&'f File> {
        let file = file?;
        file.path = self.loader.resolve(&file.path);
        let text = self.loader.read(&file.path);
        file.text = self.accept(key, text)?.as_str().into();
        Some(file)
    }

    /// Like [`Self::read`], for a file that is deployed with the secrets.
    fn read_secret<'f>(&mut self, key: &str, file: Option<&'f mut File>) -> Option<&'f File> {
        let loader = &self.loader;
        let file = file.filter(|file| loader.needs_secrets() || loader.resolve(&file.path).exists());
        self.read(key, file)
    }

    fn authorities(&mut self, key: &str, file: Option<&mut File>) {
        if let Some(file) = self.read_secret(key, file) {
            self.accept(key, file.roots());
        }
    }

    fn key_set(&mut self, key: &str, file: Option<&mut File>) {
        if let Some(file) = self.read_secret(key, file) {
            self.accept(key, file.key_set());
        }
    }

    fn identity(&mut self, cert: Option<&mut File>, key: Option<&mut File>) {
        self.require(cert.is_some() == key.is_some(), "", "needs both `cert` and `key`");
        if let (Some(cert), Some(key)) = (self.read_secret("cert", cert), self.read_secret("key", key))
            && self.accept("cert", cert.certificates()).is_some()
        {
            self.accept("key", cert.certified_by(key));
        }
    }

    fn listener_tls(&mut self, tls: Option<&mut Tls>) {
        if let Some(tls) = tls {
            let mut section = self.at(&["tls"]);
            section.identity(Some(&mut tls.cert), Some(&mut tls.key));
            section.authorities("client_ca", tls.client_ca.as_mut());
        }
    }

    /// Names go into URLs, headers, metrics and logs as they are.
    fn name(&mut self, name: &str) {
        let plain = (1..=64).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let cause = "a name is a letter or digit, then up to 63 letters, digits, `-`, `_` or `.`";
        self.require(plain, "", cause);
    }

    fn callable_name(&mut self, name: &str) {
        self.name(name);
        self.require(name != BUILT_IN, "", "that name belongs to the built-in agent");
    }
}

/// Reports to `loader` all that is wrong with `config`.
pub(super) fn config(config: &mut Config, loader: &mut Loader<'_>) {
    let mut root = Section { loader, key: Vec::new() };
    listeners(config, &mut root);
    services(config, &mut root);
    let has_client_ca = config.server.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
    let mints_tokens = config.agents.values().any(|agent| matches!(agent.auth, Some(Auth::Jwt(_))));
    for (name, settings) in &mut config.callers {
        let mut section = root.at(&["callers", name]);
        section.name(name);
        section.require(!mints_tokens || name != BUILT_IN, "", "in minted tokens, that name is the gateway's own");
        caller(Arc::make_mut(settings), has_client_ca, &mut section);
    }
    if !root.loader.has_stand_ins() {
        distinct_callers(config, &mut root);
    }
    for (name, settings) in &mut config.agents {
        let mut section = root.at(&["agents", name]);
        section.callable_name(name);
        agent(Arc::make_mut(settings), &mut section);
    }
    flows(config, &mut root);
}

fn listeners(config: &mut Config, root: &mut Section<'_, '_>) {
    let known = config.is_callable(&config.server.default_agent);
    root.require(known, "server.default_agent", "no agent or flow has that name");
    let Config { server, admin, .. } = config;
    server.signing_key = root.loader.resolve(&server.signing_key);
    let bare = |url: &Url| url.query().is_none() && url.fragment().is_none();
    let bare = server.public_url.as_ref().is_none_or(bare);
    root.require(bare, "server.public_url", "cannot have a query or fragment");
    root.at(&["server"]).listener_tls(server.tls.as_mut());
    root.at(&["admin"]).listener_tls(admin.tls.as_mut());
    let by_token = admin.tls.as_ref().is_none_or(|tls| tls.client_ca.is_none());
    root.require(by_token, "admin.tls.client_ca", "operators are known by token, not certificate");
    let apart = admin.listen != server.listen || admin.listen.port() == 0;
    root.require(apart, "admin.listen", "must differ from server.listen");
    let apart = admin.token.is_none() || admin.token != admin.read_token;
    root.require(apart, "admin.read_token", "must differ from admin.token");
}

fn services(config: &mut Config, root: &mut Section<'_, '_>) {
    if let StoreUrl::Sqlite(path) = &mut config.store.url {
        *path = root.loader.resolve(path);
    }
    root.authorities("store.ca", config.store.ca.as_mut());

    if let Some(proxy) = &config.egress.proxy {
        let valid = Url::parse(proxy.expose()).is_ok_and(|url| url.scheme() == "http");
        root.require(valid, "egress.proxy", r#"expected a URL such as "http://proxy:3128""#);
    }

    // A filter takes any unknown word for a module's name, so a misspelled level would log nothing.
    let level = &config.telemetry.level;
    let spelled = |part: &str| part.contains('=') || part.trim().parse::<LevelFilter>().is_ok();
    root.require(
        level.split(',').all(spelled) && EnvFilter::try_new(level).is_ok(),
        "telemetry.level",
        r#"expected error, warn, info, debug, trace, or a filter such as "warn,audit=info""#,
    );

    let limits = &config.limits;
    let mut section = root.at(&["limits"]);
    // The JSON library stops at 128 levels, and the record wraps payloads in a few of its own.
    section.require((8..=100).contains(&limits.json_depth), "json_depth", "must be from 8 to 100");
    section.nonzero(&[
        ("header_timeout", limits.header_timeout.is_zero()),
        ("body_timeout", limits.body_timeout.is_zero()),
        ("hops", limits.hops == 0),
        ("admitting", limits.admitting == 0),
        ("recovery_rate", limits.recovery_rate == 0),
    ]);
}

fn caller(caller: &mut Caller, has_client_ca: bool, section: &mut Section<'_, '_>) {
    let identified =
        !caller.api_keys.is_empty() || caller.jwt.is_some() || caller.mtls.is_some() || !caller.from.is_empty();
    if caller.anonymous {
        let cause = "an anonymous caller cannot have `api_key`, `jwt`, `mtls` or `from`";
        section.require(!identified, "anonymous", cause);
    } else {
        section.require(identified, "", "needs `api_key`, `jwt`, `mtls`, `from` or `anonymous`");
    }
    if let Some(mtls) = &caller.mtls {
        let narrowed = !mtls.names.is_empty() || !mtls.sha256.is_empty();
        section.require(narrowed, "mtls", "needs `name` or `sha256`");
        section.require(has_client_ca, "mtls", "needs server.tls.client_ca");
    }
    if let Some(settings) = &mut caller.jwt {
        jwt(settings, &mut section.at(&["jwt"]));
    }
}

fn jwt(jwt: &mut Jwt, section: &mut Section<'_, '_>) {
    match (&jwt.jwks_url, &jwt.jwks_file) {
        (Some(_), Some(_)) => section.report("", "takes `jwks_url` or `jwks_file`, not both"),
        (None, None) if jwt.discovery_url().is_none() => {
            section.report("issuer", "must be a URL, unless `jwks_url` or `jwks_file` is set");
        }
        _ => section.key_set("jwks_file", jwt.jwks_file.as_mut()),
    }
    section.authorities("ca", jwt.ca.as_mut());
    section.nonzero(&[("refresh", jwt.refresh.is_zero())]);
}

/// A credential that fits two callers would give one of them the other's tasks.
fn distinct_callers(config: &Config, root: &mut Section<'_, '_>) {
    let mut owners = HashMap::new();
    for (name, caller) in &config.callers {
        let mut marks: Vec<_> = caller.api_keys.iter().map(|key| ("api_key", format!("{:?}", key.0))).collect();
        marks.extend(caller.from.iter().map(|range| ("from", range.trunc().to_string())));
        marks.extend(caller.anonymous.then(|| ("anonymous", String::new())));
        marks.extend(caller.mtls.iter().map(|mtls| ("mtls", format!("{mtls:?}"))));
        marks.extend(
            caller
                .jwt
                .iter()
                .map(|jwt| ("jwt", format!("{:?}", (&jwt.issuer, &jwt.audience, &jwt.scopes, &jwt.claims)))),
        );
        for (key, mark) in marks {
            let owner = *owners.entry((key, mark)).or_insert(name);
            if owner != name {
                let cause = format!("the same as that of `{owner}`, so it cannot tell them apart");
                root.at(&["callers", name]).report(key, cause);
            }
        }
    }
}

fn agent(agent: &mut Agent, section: &mut Section<'_, '_>) {
    section.require(agent.url.is_some() != agent.card.is_some(), "", "needs either `url` or `card`");
    if let Some(file) = section.read("card", agent.card.as_mut()) {
        let reading = Reading::parse(file.bytes()).and_then(|card| Reading::of(&card, agent.endpoint.as_ref()));
        let callable = reading.map_err(|cause| cause.to_string()).and_then(|reading| reading.callable());
        section.accept("card", callable.map_err(|cause| format!("{}: {cause}", file.path.display())));
    }
    section.key_set("trusted_keys", agent.trusted_keys.as_mut());
    let mut tls = section.at(&["tls"]);
    tls.authorities("ca", agent.tls.ca.as_mut());
    tls.identity(agent.tls.cert.as_mut(), agent.tls.key.as_mut());

    for header in &agent.forward_headers {
        if !may_forward(header, agent.auth.as_ref()) {
            let cause = format!("`{header}` holds a credential or is set by the gateway itself");
            section.report("forward_headers", cause);
        }
    }
    for (id, contract) in &mut agent.skills {
        let loaded = Arc::make_mut(contract).load(|path| section.loader.read(&section.loader.resolve(path)));
        section.at(&["skills", id]).accept("", loaded);
    }
    let share = (0.001..=0.5).contains(&agent.tolerance);
    section.require(share, "tolerance", "must be from 0.001 to 0.5");
    section.nonzero(&[
        ("refresh", agent.refresh.is_zero()),
        ("probe_every", agent.probe_every.is_some_and(|every| every.is_zero())),
        ("deadline", agent.deadline.is_zero()),
        ("input_timeout", agent.input_timeout.is_zero()),
        ("concurrency", agent.concurrency == 0),
        ("breaker.failures", agent.breaker.failures == 0),
        ("auth.jwt.lifetime", matches!(&agent.auth, Some(Auth::Jwt(jwt)) if jwt.lifetime.is_zero())),
    ]);
}

fn flows(config: &Config, root: &mut Section<'_, '_>) {
    for name in config.flows.keys() {
        let mut section = root.at(&["flows", name]);
        section.callable_name(name);
        section.require(!config.agents.contains_key(name), "", "an agent has the same name");
    }
    let agents: Vec<_> = config.agents.keys().map(|name| name.as_str()).collect();
    if let Err(problem) = flows::check(&config.flows, &agents) {
        let stage = problem.stage.map(|index| format!("stages.{index}"));
        let branch = problem.branch.map(|index| format!(".branches.{index}"));
        let key: String = stage.into_iter().chain(branch).collect();
        root.at(&["flows", &problem.flow]).report(&key, problem.cause);
    }
}

fn may_forward(header: &HeaderName, auth: Option<&Auth>) -> bool {
    let name = header.as_str();
    !(NEVER_FORWARDED.contains(&name)
        || name.starts_with("a2a-")
        || name.starts_with("grpc-")
        || matches!(auth, Some(Auth::ApiKey(key)) if key.header == *header))
}
