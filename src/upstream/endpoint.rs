//! One interface of an agent: how a request is put on its wire and sent.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, LOCATION, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use url::{Position, Url};

use super::decode::Decoder;
use super::reply::Reply;
use super::{Connector, Context};
use crate::a2a::{Binding, Failure, Interface, Operation, Request, Version, pb, rest, v03};
use crate::egress::{self, Body};

pub(super) const VERSION_HEADER: HeaderName = HeaderName::from_static("a2a-version");

const MAX_REDIRECTS: usize = 3;
/// Room for the usual headers, and for the JSON around a small message, without growing.
const HEADERS: usize = 12;
const ENVELOPE: usize = 512;

/// An interface, with all that can be worked out before any call.
pub(super) struct Endpoint {
    pub interface: Interface,
    pub connector: Connector,
    /// The operator named its host.
    pub named: bool,
    uri: Result<Uri, egress::Error>,
    /// Saves hyper from formatting it for every request.
    host: Option<HeaderValue>,
}

/// A request in this endpoint's dialect, ready to be sent more than once.
struct Encoded {
    method: Method,
    uri: Uri,
    body: Bytes,
    named: bool,
    redirects: usize,
}

impl Endpoint {
    pub fn new(connector: Connector, interface: Interface) -> Self {
        let url = &interface.url;
        let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]).ok();
        let host = host.filter(|_| interface.binding != Binding::Grpc);
        Self { named: connector.trusts(url), uri: egress::uri(url), host, connector, interface }
    }

    /// Sends `request` and waits for the head of the reply. It is sent again only where the
    /// reply proves that nothing was done: a 401 to a token that can be replaced, or a redirect.
    pub async fn send(self: &Arc<Self>, request: &Request, context: &Context) -> Result<Reply, Failure> {
        let operation = request.operation();
        let mut encoded = self.encode(request)?;
        let credentials = self.connector.credentials.as_deref().filter(|_| self.named);
        let mut shown = match credentials {
            Some(credentials) => Some(credentials.value(context.principal.as_deref()).await?),
            None => None,
        };
        let mut may_replace = true;
        loop {
            let credential = credentials.zip(shown.clone()).filter(|_| encoded.named);
            let credential = credential.map(|(credentials, value)| (credentials.header(), value));
            let response = self.dispatch(&encoded, operation, context, credential).await?;
            match (status(&response), credentials.zip(shown.as_ref())) {
                (StatusCode::UNAUTHORIZED, _) if !encoded.named && self.connector.credentials.is_some() => {
                    let cause = "the agent answered HTTP 401, at a host that gets no credentials as the config does not name it";
                    return Err(Failure::Denied(cause.into()));
                }
                (StatusCode::UNAUTHORIZED, Some((credentials, refused))) if std::mem::take(&mut may_replace) => {
                    if let Some(fresh) = Box::pin(credentials.replace(refused)).await? {
                        shown = Some(fresh);
                        continue;
                    }
                }
                (StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT, _) => {
                    self.redirect(&mut encoded, response.headers())?;
                    continue;
                }
                // The specification's text says POST, and its proto file GET.
                (StatusCode::METHOD_NOT_ALLOWED, _)
                    if (self.interface.binding, operation, &encoded.method)
                        == (Binding::Rest, Operation::Subscribe, &Method::POST) =>
                {
                    (encoded.method, encoded.body) = (Method::GET, Bytes::new());
                    continue;
                }
                _ => {}
            }
            return Ok(Reply::new(Decoder::new(Arc::clone(self), request, shown), response));
        }
    }

    fn encode(&self, request: &Request) -> Result<Encoded, Failure> {
        let mut request = Cow::Borrowed(request);
        if *request.tenant() != self.interface.tenant {
            request.to_mut().tenant_mut().clone_from(&self.interface.tenant);
        }
        let (method, uri, body) = match self.interface.binding {
            Binding::JsonRpc => (Method::POST, self.uri.clone()?, json_rpc(&request, self.interface.version)?),
            _ if self.interface.version == Version::V03 => {
                return Err(Failure::Unsupported("0.3 is spoken over JSON-RPC only".into()));
            }
            Binding::Rest => {
                let call = rest::Call::of(&request);
                (call.method, self.below(&call.target)?, call.body.into())
            }
            Binding::Grpc => {
                let body = pb::encode_request(&request).map_err(Failure::Refused)?;
                let origin = &self.interface.url[..Position::BeforePath];
                (Method::POST, parse(&format!("{origin}{}", pb::path(request.operation())))?, body)
            }
        };
        Ok(Encoded { method, uri, body, named: self.named, redirects: 0 })
    }

    /// `target` below the interface's path, with the interface's own query kept.
    fn below(&self, target: &str) -> Result<Uri, Failure> {
        let url = &self.interface.url;
        let mut joined = format!("{}{target}", url[..Position::AfterPath].trim_end_matches('/'));
        if let Some(query) = url.query() {
            joined.push(if target.contains('?') { '&' } else { '?' });
            joined.push_str(query);
        }
        parse(&joined)
    }

    fn redirect(&self, encoded: &mut Encoded, headers: &HeaderMap) -> Result<(), Failure> {
        let follow =
            |location: &HeaderValue| Url::parse(&encoded.uri.to_string()).ok()?.join(location.to_str().ok()?).ok();
        let next = headers.get(LOCATION).filter(|_| encoded.redirects < MAX_REDIRECTS).and_then(follow);
        let next = next.ok_or_else(|| Failure::Invalid("the agent's redirects lead nowhere".into()))?;
        encoded.uri = egress::uri(&next)?;
        // Once a request has reached an unnamed host, a redirect back to a named one gets no credentials.
        encoded.named &= self.connector.trusts(&next);
        encoded.redirects += 1;
        Ok(())
    }

    fn dispatch(
        &self,
        encoded: &Encoded,
        operation: Operation,
        context: &Context,
        credential: Option<(HeaderName, HeaderValue)>,
    ) -> impl Future<Output = Result<http::Response<Body>, egress::Error>> + use<> {
        let mut headers = self.headers(operation, context);
        if let Some(host) = self.host.as_ref().filter(|_| encoded.redirects == 0) {
            headers.insert(HOST, host.clone());
        }
        headers.extend(credential);
        let mut request = egress::request(encoded.method.clone(), encoded.uri.clone(), headers, encoded.body.clone());
        if self.interface.binding == Binding::Grpc {
            *request.version_mut() = http::Version::HTTP_2;
        }
        self.connector.egress.pool(encoded.named).send(request)
    }

    fn headers(&self, operation: Operation, context: &Context) -> HeaderMap {
        let Interface { binding, version, .. } = self.interface;
        let mut headers = HeaderMap::with_capacity(HEADERS);
        for (name, value) in &context.headers {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name.as_str()), HeaderValue::from_str(value)) {
                // This fails only if the map is at its maximum size.
                let _ = headers.try_append(name, value);
            }
        }
        if !context.extensions.is_empty() {
            let list = HeaderValue::try_from(context.extensions.join(",")).ok();
            headers.extend(list.map(|list| (HeaderName::from_static(version.extensions_header()), list)));
        }
        let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
        set(VERSION_HEADER, version.name());
        let (media_type, accept) = match binding {
            Binding::JsonRpc => ("application/json", "application/json"),
            Binding::Rest => (rest::MEDIA_TYPE, "application/a2a+json, application/json"),
            Binding::Grpc => {
                set(CONTENT_TYPE, pb::MEDIA_TYPE);
                set(TE, "trailers");
                return headers;
            }
        };
        set(CONTENT_TYPE, media_type);
        if operation.streams() {
            // Compression is not offered: servers that apply it hold events back.
            set(ACCEPT, "text/event-stream");
        } else {
            set(ACCEPT, accept);
            set(ACCEPT_ENCODING, egress::ENCODINGS);
        }
        headers
    }
}

/// The HTTP status, or 401 where gRPC says the same in its own way.
fn status(response: &http::Response<Body>) -> StatusCode {
    let is_grpc = response.version() == http::Version::HTTP_2;
    match is_grpc.then(|| pb::read_status(response.headers())).flatten() {
        Some(status) if status.code == tonic::Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        _ => response.status(),
    }
}

fn json_rpc(request: &Request, version: Version) -> Result<Bytes, Failure> {
    let operation = request.operation();
    let method = match version {
        Version::V1 => operation.name(),
        Version::V03 => {
            v03::method(operation).ok_or_else(|| Failure::Unsupported(format!("0.3 has no {}", operation.name())))?
        }
    };
    let content = match request {
        Request::Send(send) | Request::SendStreaming(send) => send.message.size(),
        _ => 0,
    };
    let mut body = Vec::with_capacity(ENVELOPE + content);
    // HTTP pairs the reply with its request, so the id need not vary.
    for piece in [r#"{"jsonrpc":"2.0","id":1,"method":""#, method, r#"","params":"#] {
        body.extend_from_slice(piece.as_bytes());
    }
    match version {
        Version::V1 => serde_json::to_writer(&mut body, request),
        Version::V03 => serde_json::to_writer(&mut body, &v03::params(request)),
    }
    .expect("model types serialise");
    body.push(b'}');
    Ok(body.into())
}

fn parse(url: &str) -> Result<Uri, Failure> {
    let url = Url::parse(url).map_err(|_| Failure::not_sent("the request has no valid URL"))?;
    Ok(egress::uri(&url)?)
}
