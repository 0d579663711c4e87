//! Describes a sample agent: its script, its card, and the ways in which it misbehaves.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::response::Response as HttpResponse;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use serde_json::Value;

use super::{Dialect, Job, Received, Running};
use crate::a2a::{Error, ErrorKind, Operation, Response, Text};
use crate::access::tls::Acceptor;

type Script = dyn Fn(Job) -> BoxFuture<'static, ()> + Send + Sync;
type CardEdit = dyn Fn(&mut Value) + Send + Sync;
type Interceptor = dyn Fn(Received) -> BoxFuture<'static, Option<Result<Response, Error>>> + Send + Sync;
type HttpInterceptor = dyn Fn(&Parts) -> Option<HttpResponse> + Send + Sync;

/// An agent that has not started yet. By default it streams, speaks every dialect, lets anyone
/// call, honours cancels, and says so in its card.
pub struct Agent {
    pub(super) name: Text,
    pub(super) script: Box<Script>,
    pub(super) dialects: Vec<Dialect>,
    pub(super) streams: bool,
    pub(super) push_configs: bool,
    pub(super) bearer: Option<Text>,
    pub(super) tls: Option<Acceptor>,
    pub(super) card_edits: Vec<Box<CardEdit>>,
    pub(super) extended_card: Option<Box<CardEdit>>,
    pub(super) interceptors: Vec<Box<Interceptor>>,
    pub(super) http_interceptors: Vec<Box<HttpInterceptor>>,
}

impl Agent {
    /// An agent that runs `script` once for each new task.
    ///
    /// The caller learns of the task when the script first does something with its [`Job`]. A task
    /// that is still open when the script returns is completed; a cancel aborts the script.
    pub fn new<F>(name: &str, script: impl Fn(Job) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self {
            name: name.into(),
            script: Box::new(move |job| script(job).boxed()),
            dialects: Dialect::ALL.into(),
            streams: true,
            push_configs: false,
            bearer: None,
            tls: None,
            card_edits: Vec::new(),
            extended_card: None,
            interceptors: Vec::new(),
            http_interceptors: Vec::new(),
        }
    }

    /// An agent that completes each task with the parts of its message.
    pub fn echo(name: &str) -> Self {
        Self::new(name, |job| async move { job.artifact("result", job.message().parts.clone()) })
    }

    /// An agent that works until [`Running::release`], and then echoes.
    pub fn holding(name: &str) -> Self {
        Self::new(name, |job| async move {
            job.hold().await;
            job.artifact("result", job.message().parts.clone());
        })
    }

    /// Speaks only these dialects, and lists them in its card in this order.
    pub fn dialects(self, dialects: &[Dialect]) -> Self {
        Self { dialects: dialects.into(), ..self }
    }

    /// Refuses to stream.
    pub fn poll_only(self) -> Self {
        Self { streams: false, ..self }
    }

    /// Keeps the webhook configs that it is given. It never calls them.
    pub fn push_configs(self) -> Self {
        Self { push_configs: true, ..self }
    }

    /// Answers 401 to calls without this bearer token. The card stays public.
    pub fn bearer(self, token: &str) -> Self {
        Self { bearer: Some(token.into()), ..self }
    }

    /// Serves TLS.
    pub fn tls(self, acceptor: Acceptor) -> Self {
        Self { tls: Some(acceptor), ..self }
    }

    /// Edits the card without changing what the agent does, so the card can make false claims. Extensions that the card
    /// declares are activated for callers that ask for them.
    pub fn card(mut self, edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        self.card_edits.push(Box::new(edit));
        self
    }

    /// Has an extended card, which is the public one after `edit`.
    pub fn extended_card(self, edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        Self { extended_card: Some(Box::new(edit)), ..self }
    }

    /// Sees each operation first, and may delay it, or answer in the agent's place with `Some`.
    pub fn intercept<F>(mut self, interceptor: impl Fn(Received) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Result<Response, Error>>> + Send + 'static,
    {
        self.interceptors.push(Box::new(move |received| interceptor(received).boxed()));
        self
    }

    /// Sees each HTTP request first, those for the card too, and may answer with anything.
    pub fn intercept_http(
        mut self,
        interceptor: impl Fn(&Parts) -> Option<HttpResponse> + Send + Sync + 'static,
    ) -> Self {
        self.http_interceptors.push(Box::new(interceptor));
        self
    }

    /// Answers every `operation` with an error of this kind.
    pub fn refuse(self, operation: Operation, kind: ErrorKind) -> Self {
        self.intercept(move |received| async move {
            let refusal = || Err(Error::new(kind, format!("This agent refuses {}", operation.name())));
            (received.request.operation() == operation).then(refusal)
        })
    }

    /// Answers every cancel with "not cancelable", and works on.
    pub fn refuse_cancel(self) -> Self {
        self.refuse(Operation::CancelTask, ErrorKind::TaskNotCancelable)
    }

    /// Starts on a free loopback port.
    pub async fn start(self) -> io::Result<Running> {
        self.start_on((Ipv4Addr::LOCALHOST, 0).into()).await
    }

    /// Starts on `addr`.
    pub async fn start_on(self, addr: SocketAddr) -> io::Result<Running> {
        Running::start(self, addr).await
    }
}
