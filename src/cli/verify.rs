//! `verify`: checks any agent against its card, with no gateway and no config.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use comfy_table::{ContentArrangement, Table, presets};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::remote::Remote;
use super::text::{printable, printable_json};
use crate::a2a::Text;
use crate::config::{self, Config};
use crate::directory::{self, Listing};
use crate::trust::{Claim, Contract, Origin, Outcome, Report, Verdict};
use crate::units::Span;
use crate::verifier::{self, Exercise, Webhook};

const CONTRADICTED: u8 = 1;
const UNCHECKED: u8 = 2;

/// Check an agent against its card
///
/// Starts no work unless given --send or --contract. Exits with 0 if no claim is contradicted, 1 if
/// one is, and 2 if the agent could not be checked.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
    /// Start up to three real tasks with this text, to test streaming, push, cancel and the modes
    #[arg(long, value_name = "TEXT")]
    send: Option<String>,
    /// A TOML file of [skills.ID] contracts, whose probes start real tasks
    #[arg(long, value_name = "FILE")]
    contract: Option<PathBuf>,
    /// Print the claims and their evidence as JSON
    #[arg(long)]
    json: bool,
    /// How long each task may take
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Span,
    /// Where to listen for push notifications [default: loopback, if the agent is there too]
    #[arg(long, value_name = "ADDR")]
    webhook_listen: Option<SocketAddr>,
    /// The URL at which the agent reaches that listener
    #[arg(long, value_name = "URL", requires = "webhook_listen")]
    webhook_url: Option<Url>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(check(args).await.unwrap_or_else(|error| {
        super::report(&error);
        ExitCode::from(UNCHECKED)
    }))
}

async fn check(args: Args) -> anyhow::Result<ExitCode> {
    let contracts = args.contract.as_deref().map(|path| read_contracts(path).context(path.display().to_string()));
    let skills = contracts.transpose()?.unwrap_or_default();
    let settings = config::Agent { skills, deadline: *args.timeout, ..args.remote.agent() };
    let Listing { card, client, settings, .. } =
        directory::fetch("agent", settings, &Config::default()).await.map_err(|cause| anyhow!(cause))?;
    let (card, client) = card.zip(client).context("the agent has no card")?;
    if let Some(id) = settings.skills.keys().find(|id| card.skill(id).is_none()) {
        bail!("the contract is for {id:?}, and the card has no skill with that id");
    }
    for (id, _) in settings.skills.iter().filter(|(_, contract)| contract.probes.is_empty()) {
        eprintln!("note: the contract for {id:?} has no probes, so that skill is not tested");
    }

    let works = args.send.is_some() || settings.skills.values().any(|contract| !contract.probes.is_empty());
    let webhook = if works && card.capabilities.push_notifications { webhook(&args).await? } else { None };
    let reports = verifier::inspect(client, card, &settings, Exercise { text: args.send, webhook }).await;

    let push = reports.iter().filter(|report| report.claim == Claim::Push).flat_map(|report| &report.evidence);
    for trial in push.filter(|it| it.outcome == Outcome::Inconclusive && matches!(it.origin, Origin::Trial(_))) {
        eprintln!("note: no push notification was delivered, which proves nothing here: {}", printable(&trial.seen));
    }

    let text = if args.json {
        printable_json(&format!("{:#}", json!({"claims": reports}))).into_owned()
    } else {
        table(&reports)
    };
    // The verdict is the exit code, also when the reader has left.
    writeln!(io::stdout(), "{text}").ok();
    if reports.iter().any(|report| report.verdict == Verdict::Contradicted) {
        return Ok(ExitCode::from(CONTRADICTED));
    }
    match obstacle(&reports, works || settings.auth.is_some()) {
        Some(cause) => bail!("could not check {cause}"),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// What stood in the way of the check that was asked for. Without `needs_entry`, being turned away
/// by an agent that says it does so is all that there is to see.
fn obstacle(reports: &[Report], needs_entry: bool) -> Option<String> {
    let verified =
        |wanted: fn(&Claim) -> bool| reports.iter().any(|it| wanted(&it.claim) && it.verdict == Verdict::Verified);
    let entered = verified(|claim| matches!(claim, Claim::Interface(_) | Claim::InputModes | Claim::OutputModes))
        || (!needs_entry && verified(|claim| *claim == Claim::Security));
    let stuck = reports.iter().filter(|report| match report.claim {
        Claim::Interface(_) => !entered,
        Claim::Lifecycle | Claim::Skill(_) => report.counts.inconclusive > 0 && report.verdict == Verdict::Untested,
        _ => false,
    });
    let causes = stuck.filter_map(|report| Some(format!("{}: {}", report.claim, report.evidence.first()?.seen)));
    causes.reduce(|all, next| format!("{all}; {next}"))
}

fn read_contracts(path: &Path) -> anyhow::Result<IndexMap<Text, Arc<Contract>>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        skills: IndexMap<Text, Contract>,
    }

    let File { skills } = toml::from_str(&std::fs::read_to_string(path)?)?;
    let beside = |name: &Path| {
        let schema = path.parent().unwrap_or(path).join(name);
        std::fs::read_to_string(&schema).map_err(|error| format!("cannot read {}: {error}", schema.display()))
    };
    let load = |(id, mut contract): (Text, Contract)| {
        contract.load(beside).map_err(|cause| anyhow!("skills.{id}: {cause}"))?;
        Ok((id, Arc::new(contract)))
    };
    skills.into_iter().map(load).collect()
}

/// An agent is asked for notifications only at an address that it can be expected to reach.
async fn webhook(args: &Args) -> anyhow::Result<Option<Webhook>> {
    let local = config::is_loopback(&args.remote.url);
    let Some(addr) = args.webhook_listen.or(local.then(|| (Ipv4Addr::LOCALHOST, 0).into())) else {
        eprintln!("note: without --webhook-listen, the delivery of push notifications is not tested");
        return Ok(None);
    };
    if addr.ip().is_unspecified() && args.webhook_url.is_none() {
        bail!("--webhook-listen {addr} is no address that the agent can call; add --webhook-url");
    }
    let listening = Webhook::listen(addr, args.webhook_url.as_ref()).await;
    listening.map(Some).with_context(|| format!("cannot listen on {addr}"))
}

/// The claims as a table for a terminal, each with the evidence that decides it.
pub(super) fn table(reports: &[Report]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(["CLAIM", "VERDICT", "PASSED", "FAILED", "EVIDENCE"]);
    for Report { claim, verdict, alarm, counts, evidence } in reports {
        let evidence = evidence.first().map(|it| match it.outcome {
            Outcome::Pass => it.origin.to_string(),
            Outcome::Fail => format!("{}: expected {}; saw {}", it.origin, it.expected, it.seen),
            Outcome::Inconclusive => format!("{}: inconclusive, {}", it.origin, it.seen),
        });
        let verdict = format!("{verdict}{}", if *alarm { " (alarm)" } else { "" });
        let row = [
            claim.to_string(),
            verdict,
            counts.passed.to_string(),
            counts.failed.to_string(),
            evidence.unwrap_or_default(),
        ];
        table.add_row(row.map(|cell| printable(&cell).into_owned()));
    }
    table.trim_fmt()
}
