//! Agents: their claims beside the evidence, their cards, and what an operator can do about them.

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::reply::{Query, Refusal, Reply, refuse_empty};
use crate::a2a::AgentCard;
use crate::a2a::card::Finding;
use crate::directory::{ApproveError, Held, Listing};
use crate::runtime::Runtime;
use crate::trust::{DepartureReport, Report, Votes};
use crate::verifier::Standing;

/// A remote agent.
#[derive(Serialize, ToSchema)]
pub(super) struct Agent {
    name: String,
    /// `active`, `unreachable`, `held` or `quarantined`.
    #[schema(value_type = String)]
    standing: Standing,
    internal: bool,
    /// Why the last fetch gave no good card.
    problem: Option<String>,
    /// Each is `{claim, verdict, alarm, counts, evidence}`; a piece of evidence is `{at, outcome, expected, seen}`
    /// with its `task`, `probe` or `trial`.
    #[schema(value_type = Vec<Object>)]
    claims: Vec<Report>,
    /// Each is `{kind, meaning, count, task}`: a way in which the agent strays from A2A, how many tasks showed it,
    /// and the newest of them.
    #[schema(value_type = Vec<Object>)]
    departures: Vec<DepartureReport>,
    /// `{cast, disagreed}`: how often it went against a majority.
    #[schema(value_type = Object)]
    votes: Votes,
    /// Not in lists.
    #[serde(flatten)]
    cards: Option<Cards>,
}

#[derive(Serialize, ToSchema)]
struct Cards {
    /// The card in use, in its 1.0 form, with the addresses that calls go to.
    #[schema(value_type = Option<Object>)]
    card: Option<AgentCard>,
    /// Each is `{field, message}`: a liberty taken in reading the card.
    #[schema(value_type = Vec<Object>)]
    findings: Vec<Finding>,
    /// `{digest, diff}` of a changed card that awaits approval.
    #[schema(value_type = Option<Object>)]
    held: Option<Held>,
}

impl Agent {
    fn of(runtime: &Runtime, listing: &Listing) -> Self {
        let (name, verifier) = (&listing.name, runtime.verifier());
        Self {
            name: name.to_string(),
            standing: verifier.standing(name),
            internal: listing.settings.internal,
            problem: listing.problem.clone(),
            claims: verifier.claims(name),
            departures: verifier.departures(name),
            votes: verifier.votes(name),
            cards: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Agents {
    agents: Vec<Agent>,
    /// The names of the flows.
    flows: Vec<String>,
}

/// List the agents
#[utoipa::path(get, path = "/admin/agents", operation_id = "listAgents", responses((status = 200, body = Agents)))]
pub(super) async fn list(State(runtime): State<Runtime>) -> Json<Agents> {
    Json(Agents {
        agents: runtime.directory().agents().iter().map(|listing| Agent::of(&runtime, listing)).collect(),
        flows: runtime.config().flows.keys().map(ToString::to_string).collect(),
    })
}

/// One agent, with its card and any change that is held
#[utoipa::path(get, path = "/admin/agents/{name}", operation_id = "getAgent", params(("name" = String, Path)), responses((status = 200, body = Agent)))]
pub(super) async fn show(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Agent> {
    detail(&runtime, &name)
}

fn detail(runtime: &Runtime, name: &str) -> Reply<Agent> {
    let listing = runtime.directory().agent(name).ok_or(ApproveError::NoSuchAgent)?;
    let cards =
        Cards { card: listing.card_for_operators(), findings: listing.findings.clone(), held: listing.held.clone() };
    Ok(Json(Agent { cards: Some(cards), ..Agent::of(runtime, &listing) }))
}

/// Probe an agent now, until each skill that has probes is decided
#[utoipa::path(post, path = "/admin/agents/{name}/verify", operation_id = "verifyAgent", params(("name" = String, Path)), responses((status = 200, body = Agent)))]
pub(super) async fn verify(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Agent> {
    runtime.directory().refresh_soon(&name);
    runtime.verifier().verify(&name).await?;
    detail(&runtime, &name)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Approval {
    /// Approve only if this is still the digest of the held card.
    digest: Option<String>,
}

/// Put an agent's held card into use
#[utoipa::path(post, path = "/admin/agents/{name}/approve", operation_id = "approveCard", params(("name" = String, Path), Approval),
    responses((status = 200, body = Agent), (status = 409, description = "No card is held, or another one is", body = Refusal)))]
pub(super) async fn approve(
    State(runtime): State<Runtime>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    Query(approval): Query<Approval>,
) -> Reply<Agent> {
    refuse_empty(query.as_deref())?;
    runtime.directory().approve(&name, approval.digest.as_deref()).await?;
    detail(&runtime, &name)
}

/// Bar an agent from new tasks
#[utoipa::path(post, path = "/admin/agents/{name}/quarantine", operation_id = "quarantineAgent", params(("name" = String, Path)), responses((status = 200, body = Agent)))]
pub(super) async fn quarantine(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Agent> {
    runtime.verifier().quarantine(&name).await?;
    detail(&runtime, &name)
}

/// Lift a quarantine
#[utoipa::path(post, path = "/admin/agents/{name}/release", operation_id = "releaseAgent", params(("name" = String, Path)), responses((status = 200, body = Agent)))]
pub(super) async fn release(State(runtime): State<Runtime>, Path(name): Path<String>) -> Reply<Agent> {
    runtime.verifier().release(&name).await?;
    detail(&runtime, &name)
}

impl From<ApproveError> for Refusal {
    fn from(error: ApproveError) -> Self {
        match error {
            ApproveError::Store(error) => error.into(),
            ApproveError::NoSuchAgent => Self::not_found(error.to_string()),
            ApproveError::NothingHeld | ApproveError::Superseded(_) => {
                Self::new(StatusCode::CONFLICT, error.to_string())
            }
        }
    }
}
