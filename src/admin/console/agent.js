// One agent: its claims beside the evidence, where it strays from A2A, its card, and the diff of a held one.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { count, plural, sentence } from "./format.js";
import {
  actionButton,
  badge,
  empty,
  facts,
  heading,
  muted,
  notice,
  panel,
  table,
  taskLink,
  tasksUrl,
  time,
  tone,
} from "./parts.js";

const ORDER = ["contradicted", "verified", "untested"];

/** @param {Place} place @returns {Page} */
export function agentPage({ name }) {
  const content = async () => {
    /** @type {AgentDetail} */
    const agent = await get(["agents", name]);
    const title = [h("a.muted", { href: "#/agents" }, "Agents"), muted("/"), agent.name, badge(agent.standing)];
    const fallback = agent.card ? " The last good card stays in use." : " Its tasks wait until there is a card.";
    return [
      heading(title, h("a.button", { href: tasksUrl({ agent: name }) }, "Its tasks"), actions(agent)),
      agent.problem && notice("bad", sentence(agent.problem), fallback),
      agent.held && held(name, agent.held),
      h("div.columns", { key: "columns" }, h("div.stack", {}, claims(agent.claims), departures(agent)), card(agent)),
    ];
  };
  return { title: name, every: 2000, content };
}

/** @param {AgentDetail} agent */
function actions({ name, standing }) {
  /** @type {(verb: string, outcome: string) => () => Promise<string>} */
  const post = (verb, outcome) => () => call("POST", ["agents", name, verb]).then(() => outcome);
  const verify = {
    label: "Verify now",
    question: `Verify ${name}?`,
    consequence:
      "It gets calls that start no work, one of them without credentials, and the probes of your skill contracts, which do start tasks.",
    run: post("verify", "the probes are done"),
  };
  const release = {
    label: "Release",
    question: `Release ${name}?`,
    consequence: "It gets new tasks again. Its verdicts stay as they are.",
    run: post("release", `released ${name}`),
  };
  const quarantine = {
    label: "Quarantine",
    question: `Quarantine ${name}?`,
    consequence: "It gets no new tasks until you release it. Running ones can still be read and cancelled.",
    danger: true,
    run: post("quarantine", `quarantined ${name}`),
  };
  return [verify, standing === "quarantined" ? release : quarantine].map((action) => actionButton(action));
}

/** @param {string} name @param {{ digest: string, diff: string }} held */
function held(name, { digest, diff }) {
  const approve = {
    label: "Approve",
    question: `Approve the new card of ${name}?`,
    consequence:
      "Calls go to its addresses, and callers read its text. If the card has changed again since you read it, nothing is approved.",
    run: () => call("POST", ["agents", name, "approve"], { digest }).then(() => "the new card is in use"),
  };
  /** @param {string} line */
  const show = (line) =>
    line.startsWith("@@") ? h("div.gap") : h(`div.${{ "+": "good", "-": "bad" }[line[0]] ?? ""}`, {}, line);
  // The first lines are the diff's header.
  const lines = h("pre.diff", {}, diff.trimEnd().split("\n").slice(3).map(show));
  return panel(
    "A changed card awaits approval",
    h("div.actions", {}, muted("The pinned card stays in use"), actionButton(approve, "primary")),
    lines,
  );
}

/** @param {Claim[]} all */
function claims(all) {
  const sorted = all.toSorted((a, b) => ORDER.indexOf(a.verdict) - ORDER.indexOf(b.verdict));
  const body = table(sorted, (claim) => claim.claim, [
    ["Claim", (claim) => h("span.mono", {}, claim.claim)],
    ["Verdict", (claim) => [badge(claim.verdict), claim.alarm && [" ", badge("alarm")]]],
    ["Evidence", evidence, "wrap"],
  ]);
  return panel("Claims", null, all.length ? body : empty("No claims yet", "They come from the agent's card."));
}

/** @param {Claim} claim */
function evidence({ evidence: [first, ...rest], counts }) {
  if (!first) return muted("Nothing seen yet");
  /** @param {Claim["evidence"][number]} piece */
  const show = ({ at, outcome, expected, seen, task, probe }) =>
    h(
      "div.evidence",
      {},
      h("div", {}, muted("Expected"), expected),
      h("div", {}, muted("Seen"), h(tone(outcome) === "bad" ? "span.bad.ink" : "span", {}, seen)),
      h("small.muted", {}, outcome, " · ", task ? ["task ", taskLink(task)] : probe, " · ", time(at)),
    );
  const tally = `${count(counts.passed)} passed, ${count(counts.failed)} failed, ${count(counts.inconclusive)} inconclusive`;
  return [show(first), rest.length > 0 && h("details", {}, h("summary", {}, tally), rest.map(show))];
}

/** @param {Agent} agent */
function departures({ departures: all }) {
  const body = table(all, ({ kind }) => kind, [
    ["Kind", ({ kind }) => h("span.mono", {}, kind)],
    ["What the agent did", ({ meaning }) => meaning, "wrap"],
    ["Tasks", (departure) => count(departure.count)],
    ["Latest", ({ task }) => taskLink(task)],
  ]);
  return all.length > 0 && panel("Departures from A2A", muted("The gateway copes with these"), body);
}

/** @param {AgentDetail} agent */
function card({ card, findings, votes }) {
  const notes = findings.map(({ field, message }) => h("p", {}, h("span.mono", {}, field), " ", muted(message)));
  return panel(
    "Card",
    null,
    facts([
      ["Name", card?.name ?? muted("No card is in use")],
      ["Version", card?.version],
      ["Provider", card?.provider?.organization],
      ["Description", card?.description],
      [
        "Interfaces",
        card?.supportedInterfaces.map((it) =>
          h("p", {}, `${it.protocolBinding} ${it.protocolVersion}`, h("br"), h("span.mono.muted", {}, it.url)),
        ),
      ],
      [
        "Skills",
        card?.skills.map(({ id, description }) => h("p", {}, h("span.mono", {}, id), h("br"), muted(description))),
      ],
      ["Votes", votes.cast > 0 && `Against the majority in ${count(votes.disagreed)} of ${plural(votes.cast, "vote")}`],
      ["Findings", notes.length > 0 && notes],
    ]),
  );
}
