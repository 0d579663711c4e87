//! One OpenTelemetry span per task, exported over OTLP/HTTP.
//!
//! A span is made when its task ends, from the task's record. So it costs nothing while the task
//! lives, and is whole even if the task outlived the process that accepted it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response};
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor};
use url::Url;

use crate::a2a::TaskState;
use crate::tasks::{Reason, TaskRecord};
use crate::units::Timestamp;

const NAME: &str = env!("CARGO_PKG_NAME");
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping gateway waits for its last spans to go out.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Has a thread of its own and a bounded queue: when the collector lags, spans are dropped.
static PROCESSOR: OnceLock<BatchSpanProcessor> = OnceLock::new();

pub(super) fn start(collector: &Url) -> anyhow::Result<()> {
    let mut endpoint = collector.clone();
    if !endpoint.path().ends_with("/v1/traces") {
        endpoint.set_path(&format!("{}/v1/traces", collector.path().trim_end_matches('/')));
    }
    // The exporter's thread runs no async runtime between exports, so it cannot keep idle connections.
    let http =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
    let poster = Poster { http: http.timeout(EXPORT_TIMEOUT).build()?, failing: AtomicBool::new(false) };
    let exporter = SpanExporter::builder().with_http().with_endpoint(endpoint).with_http_client(poster).build();
    let mut processor = BatchSpanProcessor::builder(exporter.context("telemetry.otlp_endpoint")?).build();
    let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| NAME.into());
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    processor.set_resource(&Resource::builder().with_service_name(name).with_attribute(version).build());
    PROCESSOR.set(processor).ok().context("traces have been started already")
}

pub(super) fn stop() {
    if let Some(Err(error)) = PROCESSOR.get().map(|processor| processor.shutdown_with_timeout(STOP_TIMEOUT)) {
        tracing::debug!(%error, "the last spans were not exported");
    }
}

pub(super) fn ended(record: &TaskRecord) {
    if let Some(processor) = PROCESSOR.get().filter(|_| record.header().trace.sampled) {
        processor.on_end(span(record));
    }
}

fn span(record: &TaskRecord) -> SpanData {
    let (task, trace) = (record.summary(), record.header().trace);
    let reason = task.reason.map(Reason::code);
    let attributes = [
        ("gen_ai.operation.name", Some("invoke_agent")),
        ("gen_ai.agent.name", Some(&task.agent)),
        ("a2a.task.id", Some(&task.id.text())),
        ("a2a.task.state", Some(task.state.name())),
        ("a2a.task.reason", reason),
        ("a2a.caller", Some(&task.owner.caller)),
        ("a2a.branch", task.lineage.as_ref().map(|lineage| &*lineage.branch)),
    ]
    .map(|(key, value)| Some(KeyValue::new(key, value?.to_owned())));
    let is_branch = task.lineage.is_some();
    let time = |at: Timestamp| UNIX_EPOCH + at.since(Timestamp(0));
    let (trace_id, span_id) = (trace.trace_id.as_u128().into(), trace.span_id.into());
    SpanData {
        span_context: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: trace.parent_span_id.into(),
        parent_span_is_remote: !is_branch && trace.parent_span_id != 0,
        span_kind: if is_branch { SpanKind::Internal } else { SpanKind::Server },
        name: format!("invoke_agent {}", task.agent).into(),
        start_time: time(task.created_at),
        end_time: time(task.status_at),
        attributes: attributes.into_iter().flatten().collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: match task.state {
            TaskState::Failed | TaskState::Rejected => Status::error(reason.unwrap_or(task.state.name())),
            _ => Status::Unset,
        },
        instrumentation_scope: InstrumentationScope::builder(NAME).build(),
    }
}

/// Posts batches from the exporter's thread, which works on while the gateway's runtime stops.
#[derive(Debug)]
struct Poster {
    http: reqwest::Client,
    /// An outage is logged once.
    failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Poster {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let request = request.try_into()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { self.http.execute(request).await.map(Response::from) });
        let cause = match &outcome {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("it answered HTTP {}", reply.status().as_u16())),
            Err(_) => Some("it cannot be reached".to_owned()),
        };
        if !self.failing.swap(cause.is_some(), Ordering::Relaxed) && cause.is_some() {
            tracing::warn!(cause, "the collector takes no spans");
        }
        Ok(outcome.map_err(reqwest::Error::without_url)?.map(|_| Bytes::new()))
    }
}
