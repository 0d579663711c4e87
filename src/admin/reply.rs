//! What every handler shares: errors, query strings and times.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::a2a::{self, ErrorKind};
use crate::store::StoreError;
use crate::units::{Span, Timestamp};

/// A JSON reply, or why there is none.
pub(super) type Reply<T> = Result<Json<T>, Refusal>;

/// Why a request was not served.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, for people.
    pub error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, error: cause.into() }
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn not_found(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Conflict => StatusCode::CONFLICT,
            StoreError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            StoreError::Damaged(_) | StoreError::Unreadable(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<a2a::Error> for Refusal {
    fn from(error: a2a::Error) -> Self {
        let status = match error.kind {
            ErrorKind::TaskNotFound | ErrorKind::AgentNotFound => StatusCode::NOT_FOUND,
            ErrorKind::TaskNotCancelable | ErrorKind::UnsupportedOperation => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error.message)
    }
}

/// A query string, in which a parameter with no value is absent.
pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given: Vec<_> =
            pairs.filter(|pair| pair.split_once('=').is_none_or(|(_, value)| !value.is_empty())).collect();
        let query = given.join("&");
        let reader = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(reader).map(Self).map_err(|error| Refusal::invalid(error.to_string()))
    }
}

/// Refuses a parameter with no value. A shell variable that is not set must not widen an action, or drop its check.
pub(super) fn refuse_empty(query: Option<&str>) -> Result<(), Refusal> {
    let empty = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_suffix('='));
    empty.map_or(Ok(()), |name| Err(Refusal::invalid(format!("{name}: has no value"))))
}

/// Reads the parameter `name` as `T`, if it was given.
pub(super) fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(
    name: &str,
    text: Option<&str>,
) -> Result<Option<T>, Refusal> {
    text.map(str::parse).transpose().map_err(|cause| Refusal::invalid(format!("{name}: {cause}")))
}

/// Reads the parameter `name` as a time, or as how long ago it was.
pub(super) fn moment(name: &str, text: Option<&str>) -> Result<Option<Timestamp>, Refusal> {
    let read = |text: &str| {
        // An offset's `+` that was not escaped arrives as a space.
        let time = text.replace(' ', "+").parse().ok().or_else(|| Some(Timestamp::now() - *text.parse::<Span>().ok()?));
        time.ok_or_else(|| Refusal::invalid(format!("{name}: expected an RFC 3339 time, or a duration such as 15m")))
    };
    text.map(read).transpose()
}

/// A time in RFC 3339.
#[derive(Clone, Copy, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub(super) struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

pub(super) fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
