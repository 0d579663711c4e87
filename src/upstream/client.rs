//! Chooses among an agent's interfaces, falls back where that is safe, and remembers what worked.

mod dialect;
mod listing;

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::time::Instant;

use self::listing::Listings;
use super::endpoint::Endpoint;
use super::{Answer, Connector, Context, Events};
use crate::a2a::{Binding, Error, ErrorKind, Failure, Interface, Operation, Request, Version, v03};
use crate::units::Timestamp;

/// A card cannot make one call try more than this many of its interfaces.
const MAX_INTERFACES: usize = 8;
/// How often one call tries again a better interface that was out of reach.
const REVIEW: Duration = Duration::from_mins(1);

/// Calls one agent. Clones share what has been learnt about it.
#[derive(Clone)]
pub struct Client(Arc<Choices>);

struct Choices {
    connector: Connector,
    /// Best first. The declared ones come before those that are only guessed.
    routes: Vec<Route>,
    /// The index of the route that calls try first.
    preferred: AtomicUsize,
    /// When the next review is due, as a [`Timestamp`].
    review_at: AtomicI64,
    /// See [`Client::checking_versions`].
    checks_versions: bool,
    listings: Listings,
    /// See [`Client::verbatim`].
    verbatim: OnceLock<Option<Client>>,
}

impl Choices {
    /// Each route's interface, and whether it is declared.
    fn interfaces(&self) -> impl Iterator<Item = (Interface, bool)> {
        self.routes.iter().map(|route| (route.endpoint.interface.clone(), route.declared))
    }

    /// The route that a call starts with.
    fn first(&self) -> usize {
        let preferred = self.preferred.load(Relaxed);
        let better = self.routes.iter().take(preferred).position(|route| !route.refused.load(Relaxed));
        let claim_review = |_: &usize| {
            let now = Timestamp::now();
            self.review_at.fetch_update(Relaxed, Relaxed, |due| (due <= now.0).then_some((now + REVIEW).0)).is_ok()
        };
        better.filter(claim_review).unwrap_or(preferred)
    }
}

struct Route {
    endpoint: Arc<Endpoint>,
    /// False for a declared JSON-RPC URL in the version that the card does not claim for it.
    declared: bool,
    /// It has answered in its dialect.
    proven: AtomicBool,
    /// It refused a call that another route then took.
    refused: AtomicBool,
    /// It has served a read of an unknown task.
    reads_tasks: AtomicBool,
    /// Its version is in doubt, and is checked before the next message.
    needs_check: AtomicBool,
    /// Until when the last check stands, and its outcome. Held for the length of one.
    last_check: tokio::sync::Mutex<Option<(Instant, Result<(), Failure>)>>,
}

impl Client {
    pub(super) fn new(connector: Connector, interfaces: &[Interface]) -> Self {
        let mut declared: IndexSet<_> = interfaces.iter().cloned().collect();
        // gRPC comes late because it rounds numbers. Among equals, the card's order stands.
        declared
            .sort_by_cached_key(|it| (!connector.trusts(&it.url), Reverse(it.version), it.binding == Binding::Grpc));
        declared.truncate(MAX_INTERFACES);
        let guessed: Vec<_> = declared.iter().filter_map(other_version).filter(|it| !declared.contains(it)).collect();
        let routes = declared.into_iter().map(|it| (it, true)).chain(guessed.into_iter().map(|it| (it, false)));
        Self::over(connector, routes, false)
    }

    fn over(
        connector: Connector,
        interfaces: impl IntoIterator<Item = (Interface, bool)>,
        checks_versions: bool,
    ) -> Self {
        let route = |(interface, declared)| Route {
            endpoint: Arc::new(Endpoint::new(connector.clone(), interface)),
            declared,
            proven: AtomicBool::new(false),
            refused: AtomicBool::new(false),
            reads_tasks: AtomicBool::new(false),
            needs_check: AtomicBool::new(true),
            last_check: tokio::sync::Mutex::default(),
        };
        let routes = interfaces.into_iter().map(route).collect();
        Self(Arc::new(Choices {
            connector,
            routes,
            preferred: AtomicUsize::new(0),
            review_at: AtomicI64::new(0),
            checks_versions,
            listings: Listings::default(),
            verbatim: OnceLock::new(),
        }))
    }

    /// A client for exactly this interface, declared or not. What it learns is not shared with `self`.
    pub fn only(&self, interface: &Interface) -> Self {
        Self::over(self.0.connector.clone(), [(interface.clone(), true)], false)
    }

    /// A client for the declared interfaces that speak 1.0 as JSON, if there are any. gRPC and 0.3 rewrite a
    /// message, so an agent that detects repeats would not recognise one that fell back to them.
    pub fn verbatim(&self) -> Option<Self> {
        let make = || {
            let is_json =
                |interface: &Interface| interface.version == Version::V1 && interface.binding != Binding::Grpc;
            let routes: Vec<_> = self.0.interfaces().filter(|(it, declared)| *declared && is_json(it)).collect();
            (!routes.is_empty()).then(|| Self::over(self.0.connector.clone(), routes, false))
        };
        self.0.verbatim.get_or_init(make).clone()
    }

    /// A client for the same interfaces that shows no token, key or client certificate.
    pub fn without_credentials(&self) -> Self {
        Self::over(self.0.connector.without_credentials(), self.0.interfaces(), self.0.checks_versions)
    }

    /// The declared interfaces, best first.
    pub fn interfaces(&self) -> Vec<Interface> {
        self.declared(|_| true)
    }

    /// The declared interfaces that were seen to refuse their version or binding.
    pub fn refusals(&self) -> Vec<Interface> {
        self.declared(|route| route.refused.load(Relaxed))
    }

    /// The interface that calls go to, once one has answered there.
    pub fn current(&self) -> Option<&Interface> {
        let route = self.0.routes.get(self.0.preferred.load(Relaxed))?;
        route.proven.load(Relaxed).then_some(&route.endpoint.interface)
    }

    fn declared(&self, keep: impl Fn(&Route) -> bool) -> Vec<Interface> {
        let routes = self.0.routes.iter().filter(|route| route.declared && keep(route));
        routes.map(|route| route.endpoint.interface.clone()).collect()
    }

    /// Calls an operation that has one result.
    pub async fn call(&self, request: &Request, context: &Context) -> Result<Answer, Failure> {
        let mut search = Search::new(&self.0, request.operation());
        while let Some((index, route)) = search.next() {
            let outcome = match self.0.before_call(index, search.operation, context).await {
                Ok(()) => route.call(request, context).await,
                Err(failure) => Err(failure),
            };
            if let Err(failure) = &outcome {
                self.0.after_failure(index, search.operation, failure, context).await;
            }
            if search.ends_with(outcome.as_ref().err()) {
                return outcome;
            }
        }
        Err(search.failure())
    }

    /// Calls an operation that streams. This may wait for as long as the first event takes.
    pub async fn stream(&self, request: &Request, context: &Context) -> Result<Events, Failure> {
        let mut search = Search::new(&self.0, request.operation());
        while let Some((index, route)) = search.next() {
            let outcome = match self.0.before_call(index, search.operation, context).await {
                Ok(()) => route.stream(request, context).await,
                Err(failure) => Err(failure),
            };
            if let Err(failure) = &outcome {
                self.0.after_failure(index, search.operation, failure, context).await;
            }
            if search.ends_with(outcome.as_ref().err()) {
                return outcome;
            }
        }
        Err(search.failure())
    }
}

/// The same JSON-RPC URL in the other version, which cards often get wrong.
pub(crate) fn other_version(interface: &Interface) -> Option<Interface> {
    let version = if interface.version == Version::V1 { Version::V03 } else { Version::V1 };
    (interface.binding == Binding::JsonRpc).then(|| Interface { version, ..interface.clone() })
}

/// The state of one call as it tries the routes in turn.
struct Search<'a> {
    choices: &'a Choices,
    operation: Operation,
    /// The route to try, or being tried.
    index: Option<usize>,
    /// The routes that provably started no work, and why.
    passed: Vec<(usize, Failure)>,
}

impl<'a> Search<'a> {
    fn new(choices: &'a Choices, operation: Operation) -> Self {
        Self { choices, operation, index: Some(choices.first()), passed: Vec::new() }
    }

    fn next(&self) -> Option<(usize, &'a Route)> {
        self.index.zip(self.choices.routes.get(self.index?))
    }

    /// Records how the current route answered, and says whether the call is over. If not, moves to the next route.
    fn ends_with(&mut self, failure: Option<&Failure>) -> bool {
        let Some((index, route)) = self.next() else { return true };
        match failure {
            Some(failure) if may_fall_back(route, failure) => {
                self.passed.push((index, failure.clone()));
                self.index = (0..self.choices.routes.len()).find(|index| self.is_worth_trying(*index));
                return false;
            }
            None | Some(Failure::Refused(_)) => self.learn(index, route),
            Some(_) => {}
        }
        true
    }

    fn is_worth_trying(&self, index: usize) -> bool {
        let route = &self.choices.routes[index];
        let refused_there = |(other, failure): &(usize, Failure)| {
            let other = &self.choices.routes[*other];
            other.shares_url(route) && self.doubts(other, failure)
        };
        // Once a URL was tried in one version, treat a version that it is known to refuse as if it were undeclared.
        let superseded = route.refused.load(Relaxed)
            && self.passed.iter().any(|(other, _)| self.choices.routes[*other].shares_url(route));
        self.passed.iter().all(|(other, _)| *other != index)
            && ((route.declared && !superseded) || self.passed.iter().any(refused_there))
    }

    fn learn(&self, index: usize, answered: &Route) {
        // Load before storing: on the hot path nothing changes, and a store would contend for the cache line.
        if !answered.proven.load(Relaxed) || answered.refused.load(Relaxed) || answered.needs_check.load(Relaxed) {
            answered.needs_check.store(false, Relaxed);
            answered.proven.store(true, Relaxed);
            answered.refused.store(false, Relaxed);
        }
        if self.passed.is_empty() && index < self.choices.preferred.load(Relaxed) {
            self.choices.preferred.store(index, Relaxed);
        }
        for (other, failure) in &self.passed {
            let route = &self.choices.routes[*other];
            // A route that has worked and now meets a bare 404 is more likely in a rollout than gone.
            let is_unreachable = !is_refusal(failure)
                || matches!(failure, Failure::NoRoute(_)) && self.is_essential() && route.proven.load(Relaxed);
            let wrong_dialect =
                !is_unreachable && self.doubts(route, failure) && (self.is_essential() || route.shares_url(answered));
            if wrong_dialect {
                route.refuse();
            }
            if wrong_dialect || is_unreachable {
                let _ = self.choices.preferred.compare_exchange(*other, index, Relaxed, Relaxed);
                self.choices.review_at.store((Timestamp::now() + REVIEW).0, Relaxed);
            }
        }
    }

    /// Whether `failure` suggests that `route` speaks another dialect, and does not just lack an optional method.
    fn doubts(&self, route: &Route, failure: &Failure) -> bool {
        is_refusal(failure) && route.has(self.operation) && (self.is_essential() || !route.proven.load(Relaxed))
    }

    /// Every agent has these operations.
    fn is_essential(&self) -> bool {
        matches!(self.operation, Operation::Send | Operation::GetTask)
    }

    /// The failure to report when no route took the call. For an essential operation, prefer "not sent", which allows a
    /// retry. For the others, prefer a refusal, which tells the caller to do without.
    fn failure(self) -> Failure {
        let essential = self.is_essential();
        // That 0.3 lacks an operation says nothing of an agent whose 1.0 interface is only out of reach.
        let (routes, operation) = (&self.choices.routes, self.operation);
        let rank =
            |(index, failure): &(usize, Failure)| (!routes[*index].has(operation), is_refusal(failure) == essential);
        let most_useful = self.passed.into_iter().min_by_key(rank).map(|(_, failure)| failure);
        most_useful.unwrap_or_else(|| Failure::Unsupported("the agent has no interface that the gateway speaks".into()))
    }
}

impl Route {
    async fn call(&self, request: &Request, context: &Context) -> Result<Answer, Failure> {
        let reply = self.endpoint.send(request, context).await?;
        reply.answer().await
    }

    async fn stream(&self, request: &Request, context: &Context) -> Result<Events, Failure> {
        let reply = self.endpoint.send(request, context).await?;
        let events = reply.events().await?;
        // A refusal may come as the first event. A subscription can rightly stay silent.
        if request.operation() == Operation::SendStreaming && !self.proven.load(Relaxed) {
            return Box::pin(events.started()).await;
        }
        Ok(events)
    }

    fn shares_url(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.endpoint.interface, &other.endpoint.interface);
        ours.url == theirs.url && ours.binding == theirs.binding
    }

    fn has(&self, operation: Operation) -> bool {
        self.endpoint.interface.version == Version::V1 || v03::method(operation).is_some()
    }
}

/// Whether a failure that allows a fallback means that the agent was reached and refused the call.
fn is_refusal(failure: &Failure) -> bool {
    !matches!(failure, Failure::NotSent { .. })
}

fn may_fall_back(route: &Route, failure: &Failure) -> bool {
    match failure {
        // A request to wait applies to all of the agent's interfaces.
        Failure::NotSent { retry_after, .. } => retry_after.is_none(),
        Failure::Unsupported(_) | Failure::NoRoute(_) => true,
        // Some servers, especially early 0.x ones, answer an unknown method with "invalid request".
        Failure::Refused(Error { kind: ErrorKind::InvalidRequest, .. }) => {
            let Interface { binding, version, .. } = route.endpoint.interface;
            binding == Binding::JsonRpc && (version == Version::V1 || !route.declared) && !route.proven.load(Relaxed)
        }
        _ => false,
    }
}
