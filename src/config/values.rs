//! The kinds of value that settings are made of, and how the file spells each.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use url::Url;
use wildmatch::WildMatch;

use super::field::FromConfigString;
use crate::keys::{Sha256, sha256};
use crate::units::Span;

/// Text that is never printed, and is wiped from memory when dropped.
#[derive(Clone, Default)]
pub struct Secret(SecretString);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// For comparing configs. To check a credential, compare digests in constant time.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl FromConfigString for Secret {
    const EXPECTED: &str = "a secret: one line that is not empty";

    fn read(text: &str) -> Option<Self> {
        // HTTP drops the space around a header's value, so it could never be part of a match.
        let text = text.trim();
        (!text.is_empty() && !text.contains(char::is_control)).then(|| text.into())
    }
}

/// A caller's API key, of which only the digest is kept.
#[derive(Clone, Copy, Eq)]
pub struct ApiKey(pub Sha256);

/// Takes the same time wherever the digests differ.
impl PartialEq for ApiKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for ApiKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl FromConfigString for ApiKey {
    const EXPECTED: &str = r#"a key on one line, or "sha256:" and its digest in 64 hex digits"#;

    fn read(text: &str) -> Option<Self> {
        let key = Secret::read(text)?;
        let digest = match key.expose().strip_prefix("sha256:") {
            Some(hex) => Sha256::read(hex)?,
            None => sha256(key.expose().as_bytes()),
        };
        // Refuse the digest of an empty key, which is what `printf "$UNSET" | sha256sum` gives.
        (digest != sha256(b"")).then_some(Self(digest))
    }
}

impl FromConfigString for Sha256 {
    const EXPECTED: &str = "a SHA-256 digest in 64 hex digits";

    fn read(text: &str) -> Option<Self> {
        let digits = text.chars().filter(|c| *c != ':').map(|c| Some(c.to_digit(16)? as u8));
        let digits: [u8; 64] = digits.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(std::array::from_fn(|i| digits[2 * i] << 4 | digits[2 * i + 1]))
    }
}

/// So many requests in a period, which may all come at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    /// How many requests.
    pub count: NonZeroU32,
    /// In how long.
    pub period: Duration,
}

impl FromConfigString for Rate {
    const EXPECTED: &str = r#"a rate such as "100/s", "600/min" or "50/10s""#;

    fn read(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let count: NonZeroU32 = count.trim().parse().ok()?;
        let period = period.trim();
        let period = Duration::read(period).or_else(|| Duration::read(&format!("1{period}")))?;
        (!(period / count.get()).is_zero()).then_some(Self { count, period })
    }
}

/// Where the record is kept.
#[derive(Debug, Clone, PartialEq)]
pub enum StoreUrl {
    /// In this SQLite file.
    Sqlite(PathBuf),
    /// In the PostgreSQL database at this URL, which may hold a password.
    Postgres(Secret),
}

impl FromConfigString for StoreUrl {
    const EXPECTED: &str = r#""sqlite://FILE" or "postgres://USER:PASSWORD@HOST/DATABASE""#;

    fn read(text: &str) -> Option<Self> {
        match text.split_once("://")? {
            ("sqlite", path) => PathBuf::read(path).map(Self::Sqlite),
            ("postgres" | "postgresql", _) => {
                text.parse::<tokio_postgres::Config>().ok().map(|_| Self::Postgres(text.into()))
            }
            _ => None,
        }
    }
}

impl FromConfigString for Duration {
    const EXPECTED: &str = r#"a duration such as "30s", "5m" or "7d", of at most 100 years"#;

    fn read(text: &str) -> Option<Self> {
        text.parse().ok().map(|Span(duration)| duration)
    }

    fn spell(&self) -> Option<String> {
        Some(Span(*self).to_string())
    }
}

impl FromConfigString for SocketAddr {
    const EXPECTED: &str = r#"an IP address and port such as "127.0.0.1:8080" or "[::]:8080""#;

    fn read(text: &str) -> Option<Self> {
        text.replacen("localhost:", "127.0.0.1:", 1).parse().ok()
    }

    fn spell(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl FromConfigString for IpNet {
    const EXPECTED: &str = r#"an IP address, or a range such as "10.1.0.0/16""#;

    fn read(text: &str) -> Option<Self> {
        text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(Self::from))
    }
}

impl FromConfigString for Url {
    const EXPECTED: &str = "an http:// or https:// URL with no user name or password in it";

    fn read(text: &str) -> Option<Self> {
        Self::parse(text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        })
    }
}

impl FromConfigString for HeaderName {
    const EXPECTED: &str = "the name of an HTTP header";

    fn read(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl FromConfigString for WildMatch {
    const EXPECTED: &str = r#"an agent's name, or a pattern such as "refund-*""#;

    fn read(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::new(text))
    }
}

impl FromConfigString for PathBuf {
    const EXPECTED: &str = "the path of a file";

    fn read(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| text.into())
    }

    fn spell(&self) -> Option<String> {
        self.to_str().map(Into::into)
    }
}

impl FromConfigString for String {
    const EXPECTED: &str = "text that is not empty";

    fn read(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| text.into())
    }
}
