//! Where a card says that its agent can be reached.

use indexmap::IndexSet;
use serde::{Serialize, Serializer, ser::SerializeMap};
use url::Url;

use super::fields::{Fields, quote};
use crate::a2a::{Binding, Interface, Text, Version};

/// Each interface is probed and may be tried in turn, so their number is limited.
const MAX_INTERFACES: usize = 16;

impl Interface {
    /// Whether the gateway speaks it: 1.0 on every binding, 0.3 on JSON-RPC alone.
    pub fn is_spoken(&self) -> bool {
        self.version == Version::V1 || self.binding == Binding::JsonRpc
    }

    /// The address as a card gives it. gRPC clients want a bare `host:port`.
    pub fn address(&self) -> String {
        match (self.binding, self.url.host(), self.url.port_or_known_default()) {
            (Binding::Grpc, Some(host), Some(port)) => format!("{host}:{port}"),
            _ => self.url.to_string(),
        }
    }
}

impl Serialize for Interface {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("url", &self.address())?;
        map.serialize_entry("protocolBinding", &self.binding)?;
        map.serialize_entry("protocolVersion", &self.version)?;
        if !self.tenant.is_empty() {
            map.serialize_entry("tenant", &self.tenant)?;
        }
        map.end()
    }
}

/// An interface whose binding and version are understood, and whose address may still be unusable.
struct Declared<'a> {
    source: Fields<'a>,
    address: String,
    binding: Binding,
    version: Version,
    tenant: Text,
}

/// The card's usable interfaces: its list first, then its `url` and `additionalInterfaces`.
///
/// An `endpoint` replaces the address of the first one that the gateway speaks, and of the others at that address.
/// The rest are dropped, since the card is known to be wrong about where the agent is.
pub(super) fn read(card: &Fields, endpoint: Option<&Url>) -> Vec<Interface> {
    let declared = declared(card, endpoint.is_some());
    let usable: IndexSet<Interface> = match endpoint {
        Some(endpoint) => {
            let moved =
                declared.iter().map(|it| (&it.address, it.at(endpoint.clone()))).filter(|(_, it)| it.is_spoken());
            let first = moved.clone().next().map(|(address, _)| address);
            moved.filter(|(address, _)| Some(*address) == first).map(|(_, interface)| interface).collect()
        }
        None => {
            let secure = declared.iter().any(|it| it.address.starts_with("https://"));
            declared.iter().filter_map(|it| it.located(secure)).collect()
        }
    };
    if usable.len() > MAX_INTERFACES {
        card.note("supportedInterfaces", format!("only the first {MAX_INTERFACES} are used"));
    }
    usable.into_iter().take(MAX_INTERFACES).collect()
}

fn declared<'a>(card: &Fields<'a>, has_endpoint: bool) -> Vec<Declared<'a>> {
    let stated = card_version(card);
    let fallback = stated.unwrap_or(Version::V03);
    let mut declared: Vec<_> = card
        .objects("supportedInterfaces")
        .filter_map(|entry| Declared::read(entry, "protocolBinding", fallback))
        .collect();
    let listed = !card.list("supportedInterfaces").is_empty();
    if card.get("url").is_some() || (has_endpoint && !listed) {
        match (listed, stated) {
            (false, None) => card.note("protocolVersion", "missing; read as 0.3"),
            (false, Some(Version::V1)) => {
                card.note("url", "the card claims 1.0 but has the form of 0.3, which the agent may speak")
            }
            _ => {}
        }
        let binding = binding(card, "preferredTransport");
        let main = binding.map(|binding| Declared::new(card.clone(), binding, fallback));
        // Beside a list, `url` is there for old clients, and adds nothing if the list has that address.
        declared.extend(main.filter(|main| stated.is_some() || !declared.iter().any(|it| it.address == main.address)));
    } else if !listed {
        card.note("supportedInterfaces", "missing, and so is url");
    }
    declared
        .extend(card.objects("additionalInterfaces").filter_map(|entry| Declared::read(entry, "transport", fallback)));
    declared
}

impl<'a> Declared<'a> {
    fn new(source: Fields<'a>, binding: Binding, version: Version) -> Self {
        let address = source.text("url").unwrap_or_default().trim().to_owned();
        let tenant = source.text("tenant").unwrap_or_default().into();
        Self { source, address, binding, version, tenant }
    }

    fn read(entry: Fields<'a>, binding_key: &str, fallback: Version) -> Option<Self> {
        let key =
            ["protocolBinding", "transport"].into_iter().find(|key| entry.get(key).is_some()).unwrap_or(binding_key);
        let binding = binding(&entry, key)?;
        let version = match entry.text("protocolVersion").map(|text| version(&entry, &text)) {
            Some(Stated::Known(version)) => version,
            Some(Stated::Future) => return None,
            None if binding_key == "transport" => fallback,
            Some(Stated::Junk) | None => {
                entry.note("protocolVersion", format!("missing or not a version; read as {}", fallback.name()));
                fallback
            }
        };
        Some(Self::new(entry, binding, version))
    }

    fn at(&self, url: Url) -> Interface {
        Interface { url, binding: self.binding, version: self.version, tenant: self.tenant.clone() }
    }

    /// A bare gRPC address does not say whether it uses TLS. It does if the card's other addresses do, or on port 443.
    fn located(&self, secure: bool) -> Option<Interface> {
        let address = match self.address.split_once("://") {
            _ if self.binding != Binding::Grpc => self.address.clone(),
            Some(("grpcs", rest)) => format!("https://{rest}"),
            Some(("grpc", rest)) => format!("http://{rest}"),
            None if self.address.contains(':') => {
                let scheme = if secure || self.address.ends_with(":443") { "https" } else { "http" };
                format!("{scheme}://{}", self.address)
            }
            _ => self.address.clone(),
        };
        let templated = address.contains(['{', '}', '<', '>']);
        let Some(url) = Url::parse(&address).ok().filter(|url| !templated && matches!(url.scheme(), "http" | "https"))
        else {
            self.source.note("url", format!("skipped: {} is not an http or https address", quote(&self.address)));
            return None;
        };
        let interface = self.at(url);
        if !interface.is_spoken() {
            self.source.note("url", format!("not used: {interface} is not spoken, 0.3 only over JSONRPC"));
        }
        Some(interface)
    }
}

fn binding(owner: &Fields, key: &str) -> Option<Binding> {
    let Some(name) = owner.text(key) else {
        owner.note(key, "missing; read as JSONRPC");
        return Some(Binding::JsonRpc);
    };
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let binding = match letters.to_ascii_uppercase().as_str() {
        "JSONRPC" => Binding::JsonRpc,
        "HTTPJSON" | "REST" => Binding::Rest,
        "GRPC" => Binding::Grpc,
        _ => {
            owner.note(key, format!("skipped: {} is not JSONRPC, HTTP+JSON or GRPC", quote(&name)));
            return None;
        }
    };
    if name != binding.name() {
        owner.note(key, format!("{} read as {}", quote(&name), binding.name()));
    }
    Some(binding)
}

enum Stated {
    Known(Version),
    Future,
    Junk,
}

fn card_version(card: &Fields) -> Option<Version> {
    let text = card.text("protocolVersion").or_else(|| {
        let first = card.texts("protocolVersions").into_iter().next()?;
        card.note("protocolVersions", "took the first");
        Some(first)
    })?;
    match version(card, &text) {
        Stated::Known(version) => Some(version),
        Stated::Future | Stated::Junk => None,
    }
}

fn version(owner: &Fields, text: &str) -> Stated {
    let major =
        text.trim().trim_start_matches(['v', 'V']).split('.').next().and_then(|major| major.parse::<u32>().ok());
    let version = match major {
        Some(0) => Version::V03,
        Some(1) => Version::V1,
        Some(_) => {
            owner.note("protocolVersion", format!("skipped: {} is not a known version", quote(text)));
            return Stated::Future;
        }
        None => return Stated::Junk,
    };
    // The 0.3 specification itself writes "0.3.0", so that is no finding.
    if text != version.name() && text != "0.3.0" {
        owner.note("protocolVersion", format!("{} read as {}", quote(text), version.name()));
    }
    Stated::Known(version)
}
