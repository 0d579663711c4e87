//! The network between the gateway and its agents and webhooks, with its delays and outages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::agents::{Answer, Manner, PROFILES, Visit, Works};
use super::history::{Notification, OutboundRequest};
use super::work::Work;
use super::{World, pause};
use crate::a2a::{self, Event, Operation, Request, TaskState, Text};
use crate::egress::{Body, Error};
use crate::tasks::Trace;
use crate::units::Timestamp;

/// The host of every webhook.
pub const WEBHOOK_HOST: &str = "webhooks.test";

const REFUSED: Error = Error::Unsent("the connection was refused");
const BROKEN: Error = Error::Broken("the connection closed");

type Reply = Result<http::Response<Body>, Error>;

/// How a host is down. Each kind also cuts the connections that are open when it begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Refused,
    /// A proxy answers with this status and no A2A error, and passes nothing on.
    Status(u16),
    /// Requests arrive, and their replies are lost.
    LostReplies,
    /// Streams break after their first event.
    CutStreams,
}

/// The state of all hosts.
#[derive(Default)]
pub struct Hosts {
    works: Works,
    outages: BTreeMap<Text, (Outage, Timestamp)>,
    /// For each host and process: cancelled to cut the connections between them.
    connections: BTreeMap<(Text, usize), CancellationToken>,
}

impl Hosts {
    pub fn works(&self) -> Vec<Work> {
        self.works.all.clone()
    }

    pub fn outage(&self, host: &str) -> Option<Outage> {
        self.outages.get(host).filter(|(_, until)| Timestamp::now() <= *until).map(|(outage, _)| *outage)
    }

    pub fn take_down(&mut self, host: &Text, outage: Outage, until: Timestamp) {
        self.outages.insert(host.clone(), (outage, until));
        self.cut(|to, _| to == host);
    }

    /// Cuts the open connections whose host and process are `chosen`.
    pub fn cut(&mut self, chosen: impl Fn(&Text, usize) -> bool) {
        self.connections.extract_if(.., |(host, process), _| chosen(host, *process)).for_each(|(_, cut)| cut.cancel());
    }
}

/// Carries one request of a process, and its reply.
pub async fn exchange(world: Arc<World>, process: usize, request: http::Request<Bytes>) -> Reply {
    let host = Text::new(request.uri().host().expect("a request names its host"));
    let left_at = Timestamp::now();
    pause(fastrand::u64(1..4)).await;
    if world.history.lock().processes[process].has_ended() {
        return Err(REFUSED);
    }
    let (outage, cut) = {
        let mut hosts = world.hosts.lock();
        (hosts.outage(&host), hosts.connections.entry((host.clone(), process)).or_default().clone())
    };
    let reply = async {
        let reply = if host == WEBHOOK_HOST {
            notify(&world, process, &request, left_at, outage).await
        } else {
            call_agent(&world, process, host, &request, outage, cut.clone()).await
        };
        pause(fastrand::u64(1..if fastrand::u8(..100) == 0 { 500 } else { 4 })).await;
        match outage {
            Some(Outage::Refused) => Err(REFUSED),
            Some(Outage::Status(status)) => Ok(whole(status, "text/plain", b"try later".to_vec())),
            Some(Outage::LostReplies) => Err(BROKEN),
            Some(Outage::CutStreams) | None => reply.ok_or(BROKEN),
        }
    };
    cut.run_until_cancelled(reply).await.unwrap_or(Err(BROKEN))
}

fn arrives(outage: Option<Outage>) -> bool {
    !matches!(outage, Some(Outage::Refused | Outage::Status(_)))
}

fn header(headers: &HeaderMap, name: &str) -> Text {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}

fn whole(status: u16, media_type: &str, body: Vec<u8>) -> http::Response<Body> {
    let body = Body::simulated(stream::iter([Ok(body.into())]).boxed());
    http::Response::builder().status(status).header(CONTENT_TYPE, media_type).body(body).expect("a valid head")
}

/// A webhook's receiver, which now and then is slow, or refuses.
async fn notify(
    world: &World,
    process: usize,
    request: &http::Request<Bytes>,
    at: Timestamp,
    outage: Option<Outage>,
) -> Option<http::Response<Body>> {
    let received = arrives(outage) && fastrand::u8(..20) > 0;
    world.history.lock().notifications.push(Notification {
        at,
        process,
        job: request.uri().path()[1..].parse().expect("a webhook's path is the number of its job"),
        credentials: ["authorization", "x-a2a-notification-token"].map(|name| header(request.headers(), name)),
        event: serde_json::from_slice(request.body()).expect("a notification is an A2A event"),
        received,
    });
    if fastrand::u8(..30) == 0 {
        pause(fastrand::u64(..12_000)).await;
    }
    Some(whole(if received { 204 } else { 500 }, "text/plain", Vec::new()))
}

#[derive(Deserialize)]
struct RpcRequest<'a> {
    id: Box<RawValue>,
    method: &'a str,
    #[serde(borrow)]
    params: &'a RawValue,
}

fn rpc_result(id: &RawValue, result: &impl Serialize) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, serde_json::to_string(result).expect("a result serialises"))
}

/// An agent's host. `None` if the request does not get that far.
async fn call_agent(
    world: &Arc<World>,
    process: usize,
    host: Text,
    http: &http::Request<Bytes>,
    outage: Option<Outage>,
    cut: CancellationToken,
) -> Option<http::Response<Body>> {
    let profile = PROFILES.iter().find(|profile| host.split('.').next() == Some(profile.name));
    let profile = profile.unwrap_or_else(|| panic!("the gateway called {host}, which is in no config"));
    let span_id = Trace::read(&header(http.headers(), "traceparent")).map_or(0, |trace| trace.span_id);
    let rpc = (http.method() == Method::POST)
        .then(|| serde_json::from_slice::<RpcRequest<'_>>(http.body()).expect("the gateway sends JSON-RPC"));
    let request = rpc.as_ref().and_then(|rpc| {
        Some(Operation::named(rpc.method)?.read(rpc.params).expect("the gateway sends valid parameters"))
    });
    let operation = request.as_ref().map(Request::operation);
    world.history.lock().requests.push(OutboundRequest {
        at: Timestamp::now(),
        process,
        host: host.clone(),
        credential: header(http.headers(), "authorization"),
        span_id,
        operation,
        message_id: match &request {
            Some(Request::Send(send) | Request::SendStreaming(send)) => send.message.message_id.clone(),
            _ => Text::default(),
        },
        outage,
    });
    if !arrives(outage) {
        return None;
    }

    let visit = Visit { host, profile, abilities: world.history.lock().abilities[profile.name], process, span_id };
    let json = |body: String| Some(whole(200, "application/json", body.into_bytes()));
    let Some(RpcRequest { id, .. }) = rpc else { return json(visit.card().to_string()) };
    let answer = request
        .ok_or_else(|| a2a::Error::new(a2a::ErrorKind::MethodNotFound, "Method not found"))
        .and_then(|request| visit.answer(&mut world.hosts.lock().works, request));
    let is_send = operation == Some(Operation::SendStreaming);
    match answer {
        Err(error) => json(
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": error.kind.code(), "message": error.message } })
                .to_string(),
        ),
        Ok(Answer::Now(response)) => json(rpc_result(&id, &response)),
        Ok(Answer::WhenSettled(number)) => json(rpc_result(&id, &Feed::new(world, number, false).settled().await)),
        Ok(Answer::Stream(number)) => {
            let mut feed = Feed::new(world, number, is_send && profile.manner == Manner::StopsWithStream);
            let first = if profile.manner == Manner::Slow { feed.settled().await } else { feed.snapshot() };
            let cut = if outage == Some(Outage::CutStreams) { None } else { Some(cut) };
            Some(feed.into_reply(id, first, cut))
        }
    }
}

/// Follows one work for one connection.
struct Feed {
    world: Arc<World>,
    number: usize,
    /// How many steps have been told.
    told: usize,
    /// The last state that was told.
    state: TaskState,
    /// The work ends when this connection does.
    carries_work: bool,
}

impl Feed {
    fn new(world: &Arc<World>, number: usize, carries_work: bool) -> Self {
        Self { world: world.clone(), number, told: 0, state: TaskState::Unspecified, carries_work }
    }

    fn snapshot(&mut self) -> Event {
        let hosts = self.world.hosts.lock();
        let (work, now) = (&hosts.works.all[self.number], Timestamp::now());
        self.told = work.done_by(now);
        self.state = work.state_at(now);
        Event::Task(work.snapshot(None))
    }

    /// The task, once it has ended or asks.
    async fn settled(&mut self) -> Event {
        self.snapshot();
        while self.next().await.is_some() {}
        self.snapshot()
    }

    /// The next event, unless the task has ended or asks.
    async fn next(&mut self) -> Option<Event> {
        while !self.state.is_settled() {
            let (wait, changed) = {
                let works = &self.world.hosts.lock().works;
                (works.time_until(self.number, self.told), works.changed[self.number].clone())
            };
            if wait == Duration::ZERO {
                let event = self.world.hosts.lock().works.all[self.number].event(self.told);
                self.told += 1;
                self.state = event.status().map_or(self.state, |status| status.state);
                return Some(event);
            }
            tokio::time::timeout(wait, changed.notified()).await.ok();
        }
        None
    }

    /// A stream of events, which breaks when `cut` is cancelled. Without `cut` it breaks after the first.
    fn into_reply(self, id: Box<RawValue>, first: Event, cut: Option<CancellationToken>) -> http::Response<Body> {
        let rest = stream::try_unfold((self, cut), |(mut feed, cut)| async move {
            let next = cut.as_ref().ok_or(BROKEN)?.run_until_cancelled(feed.next()).await.ok_or(BROKEN)?;
            Ok(next.map(|event| (event, (feed, cut))))
        });
        let events = stream::iter([Ok(first)]).chain(rest);
        let pieces =
            events.map(move |event| event.map(|event| format!("data: {}\n\n", rpc_result(&id, &event)).into()));
        let head = http::Response::builder().header(CONTENT_TYPE, "text/event-stream");
        head.body(Body::simulated(pieces.boxed())).expect("a valid head")
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if !self.carries_work {
            return;
        }
        let (works, now) = (&mut self.world.hosts.lock().works, Timestamp::now());
        let work = &mut works.all[self.number];
        if !work.state_at(now).is_settled() {
            work.end(TaskState::Canceled);
            work.abandoned_at = Some(now);
            works.changed[self.number].notify_waiters();
        }
    }
}
