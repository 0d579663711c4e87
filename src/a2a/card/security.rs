//! Security schemes and requirements, which 0.3 and 1.0 write quite differently.

use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::fields::Fields;
use crate::a2a::Text;

/// OAuth flows, safest first: 0.3 may list several where 1.0 has room for one.
const FLOWS: [&str; 5] = ["authorizationCode", "clientCredentials", "deviceCode", "implicit", "password"];
const FLOW_URLS: [&str; 4] = ["authorizationUrl", "deviceAuthorizationUrl", "tokenUrl", "refreshUrl"];

/// The kinds of credential that a card can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemeKind {
    ApiKey,
    Http,
    OAuth2,
    OpenIdConnect,
    MutualTls,
}

impl SchemeKind {
    const ALL: [Self; 5] = [Self::ApiKey, Self::Http, Self::OAuth2, Self::OpenIdConnect, Self::MutualTls];

    /// The key that wraps the scheme in 1.0, and its `type` in 0.3.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::ApiKey => ("apiKeySecurityScheme", "apiKey"),
            Self::Http => ("httpAuthSecurityScheme", "http"),
            Self::OAuth2 => ("oauth2SecurityScheme", "oauth2"),
            Self::OpenIdConnect => ("openIdConnectSecurityScheme", "openIdConnect"),
            Self::MutualTls => ("mtlsSecurityScheme", "mutualTLS"),
        }
    }

    fn text_fields(self) -> &'static [&'static str] {
        match self {
            Self::ApiKey => &["description", "name"],
            Self::Http => &["description", "scheme", "bearerFormat"],
            Self::OAuth2 => &["description", "oauth2MetadataUrl"],
            Self::OpenIdConnect => &["description", "openIdConnectUrl"],
            Self::MutualTls => &["description"],
        }
    }
}

/// One way to authenticate. The gateway takes credentials from its configuration, so it only shows and compares these.
#[derive(Clone, Debug, PartialEq)]
pub struct SecurityScheme {
    pub kind: SchemeKind,
    /// The scheme's fields under their 1.0 names.
    details: Map<String, Value>,
}

impl SecurityScheme {
    fn new<const N: usize>(kind: SchemeKind, details: [(&str, Value); N]) -> Self {
        Self { kind, details: details.into_iter().map(|(key, value)| (key.to_owned(), value)).collect() }
    }

    /// `Authorization: Bearer`.
    pub fn bearer() -> Self {
        Self::new(SchemeKind::Http, [("scheme", json!("Bearer"))])
    }

    /// The header that carries an API key, if it goes in one.
    pub fn header(&self) -> Option<&str> {
        let text = |key| self.details.get(key)?.as_str();
        text("name").filter(|_| text("location") == Some("header"))
    }

    /// A key in the named header.
    pub fn api_key(header: &str) -> Self {
        Self::new(SchemeKind::ApiKey, [("location", json!("header")), ("name", json!(header))])
    }

    /// The OAuth 2 client credentials flow.
    pub fn client_credentials(token_url: &str, scopes: &[Text]) -> Self {
        let scopes: Map<_, _> = scopes.iter().map(|scope| (scope.to_string(), json!(scope))).collect();
        Self::new(
            SchemeKind::OAuth2,
            [("flows", json!({"clientCredentials": {"tokenUrl": token_url, "scopes": scopes}}))],
        )
    }

    /// OpenID Connect, with the URL of the provider's discovery document.
    pub fn open_id_connect(url: &str) -> Self {
        Self::new(SchemeKind::OpenIdConnect, [("openIdConnectUrl", json!(url))])
    }

    /// A client certificate.
    pub fn mutual_tls() -> Self {
        Self::new(SchemeKind::MutualTls, [])
    }

    /// The same scheme, with a description for people.
    #[must_use]
    pub fn described(mut self, description: &str) -> Self {
        self.details.insert("description".into(), description.into());
        self
    }

    pub(super) fn read(scheme: &Fields) -> Option<Self> {
        let wrapped = SchemeKind::ALL.into_iter().find_map(|kind| Some((kind, scheme.case(kind.names().0)?)));
        if let Some((kind, inner)) = wrapped {
            return Some(Self::read_details(kind, &inner));
        }
        let declared = scheme.text("type").unwrap_or_default();
        let kind = SchemeKind::ALL.into_iter().find(|kind| kind.names().1.eq_ignore_ascii_case(&declared));
        if kind.is_none() {
            scheme.note("", "ignored: it is not a kind of scheme that A2A defines");
        }
        Some(Self::read_details(kind?, scheme))
    }

    fn read_details(kind: SchemeKind, scheme: &Fields) -> Self {
        let mut details = text_fields(scheme, kind.text_fields());
        match kind {
            SchemeKind::ApiKey => {
                let location = scheme.text("in").unwrap_or_else(|| scheme.required("location"));
                details.insert("location".into(), location.into());
            }
            SchemeKind::OAuth2 => {
                details.insert(
                    "flows".into(),
                    scheme.object("flows").and_then(|flows| read_flow(&flows)).unwrap_or(json!({})),
                );
            }
            _ => {}
        }
        Self { kind, details }
    }

    /// The fields that a 0.3 client looks for.
    pub(super) fn legacy(&self) -> Map<String, Value> {
        let mut fields = Map::from_iter([("type".to_owned(), self.kind.names().1.into())]);
        for (key, value) in &self.details {
            fields.insert(if key == "location" { "in" } else { key }.to_owned(), value.clone());
        }
        fields
    }
}

impl Serialize for SecurityScheme {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.kind.names().0, &self.details)])
    }
}

fn text_fields(object: &Fields, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|&key| Some((key.to_owned(), object.text(key)?.into()))).collect()
}

fn read_flow(flows: &Fields) -> Option<Value> {
    let mut offered = FLOWS.into_iter().filter_map(|name| Some((name, flows.case(name)?)));
    let (name, flow) = offered.next()?;
    if offered.next().is_some() {
        flows.note("", format!("1.0 has room for one flow; kept {name}"));
    }
    let mut details = text_fields(&flow, &FLOW_URLS);
    details
        .insert("scopes".into(), flow.object("scopes").map(|scopes| scopes.map().clone()).unwrap_or_default().into());
    if flow.flag("pkceRequired") == Some(true) {
        details.insert("pkceRequired".into(), true.into());
    }
    Some(json!({ name: details }))
}

/// Schemes that must all be satisfied together, each with the scopes that it needs. Empty means no credentials.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirement(pub IndexMap<Text, Vec<Text>>);

impl Requirement {
    /// A requirement of one scheme.
    pub fn of(scheme: impl Into<Text>, scopes: Vec<Text>) -> Self {
        Self(IndexMap::from([(scheme.into(), scopes)]))
    }

    /// The requirements of a card or a skill, under either version's name and in either's shape.
    pub(super) fn read_all(owner: &Fields) -> Vec<Self> {
        let key = if owner.get("securityRequirements").is_some() { "securityRequirements" } else { "security" };
        owner.objects(key).map(|requirement| Self::read(&requirement)).collect()
    }

    fn read(requirement: &Fields) -> Self {
        let schemes = requirement.get("schemes").and_then(Value::as_object).unwrap_or(requirement.map());
        let scopes = |value: &Value| {
            let list = value.get("list").unwrap_or(value).as_array();
            list.into_iter().flatten().filter_map(Value::as_str).map(Text::from).collect()
        };
        Self(schemes.iter().map(|(name, value)| (name.into(), scopes(value))).collect())
    }
}

impl Serialize for Requirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let schemes: IndexMap<_, _> = self.0.iter().map(|(name, scopes)| (name, json!({"list": scopes}))).collect();
        serializer.collect_map([("schemes", schemes)])
    }
}
