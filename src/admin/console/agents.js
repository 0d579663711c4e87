// Every agent and flow, with those that need a look first.

import { get, totalsBy } from "./api.js";
import { h } from "./dom.js";
import { agentLink, badge, empty, heading, muted, panel, table, tasksUrl, tone, totalColumns } from "./parts.js";

/** @returns {Page} */
export function agentsPage() {
  const content = async () => {
    /** @type {[{ agents: Agent[], flows: string[] }, Map<string, Total>]} */
    const [{ agents, flows }, totals] = await Promise.all([get(["agents"]), totalsBy("agent", "24h")]);
    const agentTable = table(
      agents.toSorted((a, b) => Number(isWell(a)) - Number(isWell(b))),
      (agent) => agent.name,
      [
        ["Agent", (agent) => [agentLink(agent.name), agent.internal && h("span.tag", {}, "internal")]],
        ["Standing", (agent) => badge(agent.standing)],
        ["Claims", (agent) => verdicts(agent.claims)],
        ...totalColumns(totals),
      ],
    );
    const flowTable = table(
      flows.map((name) => ({ name })),
      (flow) => flow.name,
      [["Flow", ({ name }) => h("a", { href: tasksUrl({ agent: name }) }, name)], ...totalColumns(totals)],
    );
    const none = empty(
      "No agents yet",
      "Add an ",
      h("code", {}, "[agents.NAME]"),
      " table with its url to the config. It is picked up without a restart.",
    );
    return [
      heading("Agents", muted("Figures are for the last 24 hours")),
      h("section.panel", {}, agents.length ? agentTable : none),
      flows.length > 0 && panel("Flows", null, flowTable),
    ];
  };
  return { title: "Agents", every: 3000, content };
}

/** @param {Agent} agent */
const isWell = ({ standing, claims }) =>
  standing === "active" && !claims.some(({ verdict, alarm }) => alarm || verdict === "contradicted");

/** @param {Claim[]} claims */
function verdicts(claims) {
  const tally = ["contradicted", "verified", "untested"].map((verdict) => {
    const found = claims.filter((claim) => claim.verdict === verdict).length;
    return found > 0 && h(`span.key.${tone(verdict)}`, {}, `${found} ${verdict}`);
  });
  return h("span.legend", {}, tally);
}
