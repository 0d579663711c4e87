//! What can go wrong with an outbound request, in words that name no address.

use std::error::Error as StdError;
use std::{io, iter};

use rustls::{AlertDescription, CertificateError};

use super::Denial;

/// A failed request. The text is safe to show to callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The egress guard refused the destination. Nothing was sent.
    #[error("the egress guard refused the destination: {0}")]
    Denied(#[from] Denial),
    /// The server provably saw nothing of the request.
    #[error("{0}")]
    Unsent(&'static str),
    /// The exchange broke off, and the server may have acted on the request.
    #[error("{0}")]
    Broken(&'static str),
    /// The server answered with something that cannot be read or followed.
    #[error("{0}")]
    Invalid(&'static str),
    /// The reply, once decompressed, passed this many bytes.
    #[error("the reply is larger than {0} bytes")]
    TooLarge(usize),
}

impl Error {
    pub(super) const BAD_URL: Self = Self::Unsent("the address is not an http or https URL");

    pub(super) fn from_request(error: &hyper_util::client::legacy::Error) -> Self {
        if error.is_connect() {
            return Self::from_connect(error);
        }
        // Under TLS 1.3 a client finishes its handshake first, and learns only later that the
        // server refused its certificate and so read nothing.
        if find::<rustls::Error>(error).is_some_and(refuses_our_certificate) {
            return Self::from_connect(error);
        }
        match find::<hyper::Error>(error) {
            // hyper cancels only requests that it has not begun to write.
            Some(cause) if cause.is_canceled() => Self::Unsent("the connection closed before the request was sent"),
            Some(cause) if cause.is_parse() => Self::Broken("the reply is not HTTP"),
            _ => Self::Broken("the connection closed before a reply came"),
        }
    }

    pub(super) fn from_connect(error: &(dyn StdError + 'static)) -> Self {
        if let Some(ours) = find::<Self>(error) {
            return *ours;
        }
        Self::Unsent(match (find::<rustls::Error>(error), find::<io::Error>(error).map(io::Error::kind)) {
            (Some(rustls::Error::InvalidCertificate(problem)), _) => describe_certificate(problem),
            (Some(tls), _) if refuses_our_certificate(tls) => "the server did not accept our TLS client certificate",
            (Some(_), _) => "the TLS handshake failed",
            (None, Some(io::ErrorKind::ConnectionRefused)) => "the connection was refused",
            (None, Some(io::ErrorKind::TimedOut)) => "connecting timed out",
            (None, Some(io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable)) => {
                "there is no route to the host"
            }
            (None, _) => "the connection could not be opened",
        })
    }

    pub(super) fn from_body(error: &(dyn StdError + 'static)) -> Self {
        match find::<hyper::Error>(error) {
            Some(_) => Self::Broken("the connection closed in the middle of the reply"),
            None => Self::Invalid("the reply cannot be decompressed"),
        }
    }
}

/// The first cause of type `T`. An `io::Error` leaves what it wraps out of its `source` chain.
fn find<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
    .find_map(|error| error.downcast_ref())
}

fn refuses_our_certificate(error: &rustls::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA};
    matches!(
        error,
        rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown | UnknownCA
        )
    )
}

/// rustls's own text would quote host names.
fn describe_certificate(problem: &CertificateError) -> &'static str {
    match problem {
        CertificateError::UnknownIssuer => "the server's TLS certificate has an unknown issuer",
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            "the server's TLS certificate has expired"
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "the server's TLS certificate is for another name"
        }
        _ => "the server's TLS certificate is not valid",
    }
}
