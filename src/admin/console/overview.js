// The first page: counts by state, charts, and what needs attention.

import { get, totalsBy } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { STATES, age, count, duration, percent, plural, sentence } from "./format.js";
import {
  agentLink,
  badge,
  choice,
  empty,
  heading,
  muted,
  notice,
  panel,
  table,
  taskLink,
  tasksUrl,
  tone,
  totalColumns,
} from "./parts.js";

/** @type {Record<string, { label: string, minutes: number, steps: number }>} */
const RANGES = {
  "15m": { label: "Last 15 minutes", minutes: 1, steps: 15 },
  "1h": { label: "Last hour", minutes: 1, steps: 60 },
  "24h": { label: "Last 24 hours", minutes: 60, steps: 24 },
  "7d": { label: "Last 7 days", minutes: 360, steps: 28 },
};
const SHOWN = 8;

/** @param {Place} place @returns {Page} */
export function overviewPage({ query }) {
  const since = Object.keys(RANGES).find((range) => range === query.get("range")) ?? "15m";
  const idle = query.get("idle") ?? "5m";
  const content = async () => {
    const [overview, steps, whole, byAgent] = await Promise.all([
      get(["overview"], { idle }),
      get(["summary"], { since, step: `${RANGES[since].minutes}m` }),
      totalsBy("", since),
      totalsBy("agent", since),
    ]);
    return [
      heading(
        "Overview",
        choice(
          "range",
          "Period",
          Object.entries(RANGES).map(([range, { label }]) => [range, label]),
          since,
        ),
      ),
      !overview.ready && notice("bad", "The gateway is not ready: its store is down, or it is starting or stopping."),
      h(
        "div.tiles",
        { key: "tiles" },
        STATES.map((state) => tile(state, overview.states[state])),
      ),
      attention(overview, idle),
      h("div.charts", { key: "charts" }, charts(since, steps.rows, whole.get(""))),
      busiest(byAgent),
    ];
  };
  return { title: "Overview", every: 2000, content };
}

/** @param {string} state @param {number} tasks */
function tile(state, tasks) {
  const shade = tasks ? tone(state) : "quiet.none";
  return h(`a.tile.${shade}`, { href: tasksUrl({ state }) }, h("span.key", {}, state), h("strong", {}, count(tasks)));
}

/** @param {Overview} overview @param {string} idle */
function attention({ stuck, stuckTasks, unreadable, unreadableTasks, concerns }, idle) {
  /** @type {(key: string, word: string, subject: Child, what: Child) => HTMLElement} */
  const item = (key, word, subject, what) => h("li", { key }, badge(word), h("span.subject", {}, subject), muted(what));
  const tasks = stuckTasks.slice(0, SHOWN).map((task) => {
    const whose =
      task.kind === "flow" ? "its branches" : task.state === "submitted" ? "its agent to take it up" : "its agent";
    return item(
      task.id,
      "stuck",
      [taskLink(task.id), ` at ${task.agent}`],
      `Has waited ${duration(age(task.progressAt))} for ${whose}. Sent by ${task.caller}.`,
    );
  });
  const damaged = unreadableTasks
    .slice(0, SHOWN)
    .map(({ id, cause }) => item(`${id} unreadable`, "unreadable", taskLink(id), `Set aside: ${cause}.`));
  const agents = concerns.flatMap(({ agent, standing, problem, contradicted, alarms }) => {
    const why = {
      held: "Its card has changed, and awaits your approval.",
      quarantined: "It gets no new tasks until you release it.",
    }[standing];
    const lines = [
      [standing, standing !== "active" && (why ?? sentence(problem ?? "its card has not been read yet"))],
      ["contradicted", contradicted.length > 0 && `It does not do what it claims: ${contradicted.join(", ")}.`],
      ["alarm", alarms.length > 0 && `Fails too often in live traffic: ${alarms.join(", ")}.`],
    ];
    return lines.flatMap(([word, what]) =>
      what ? [item(`${agent} ${word}`, String(word), agentLink(agent), what)] : [],
    );
  });
  const more = [
    unreadable > SHOWN && h("li", {}, `${plural(unreadable, "task")} in all cannot be read`),
    stuck > SHOWN &&
      h(
        "li",
        {},
        h("a", { href: tasksUrl({ idle }) }, `${plural(stuck, "task")} in all are stuck: list all idle tasks`),
      ),
    agents.length > SHOWN &&
      h("li", {}, h("a", { href: "#/agents" }, `${plural(concerns.length, "agent")} in all need a look`)),
  ];
  const patience = choice(
    "idle",
    "Stuck after",
    [...new Set(["30s", "5m", "1h", idle])].map((span) => [span, `Stuck after ${span}`]),
    idle,
  );
  const list = h("ul.attention", {}, damaged, tasks, agents.slice(0, SHOWN), more);
  return panel(
    "Needs attention",
    patience,
    stuck + unreadable + concerns.length
      ? list
      : empty("All quiet", "No task is stuck, no card is held, and no claim is contradicted."),
  );
}

/** @param {string} range @param {Total[]} rows @param {Total} [whole] */
function charts(range, rows, whole) {
  const [length, width] = [RANGES[range].steps + 1, RANGES[range].minutes * 60_000];
  const totals = new Map(rows.map((row) => [Math.floor(Date.parse(row.start) / width), row]));
  const first = Math.max(Math.floor(Date.now() / width), ...totals.keys()) - length + 1;
  const steps = Array.from({ length }, (_, index) => ({
    start: (first + index) * width,
    total: totals.get(first + index),
  }));
  /** @param {Total} total */
  const failed = (total) => total.failed + total.rejected;
  return [
    chart({
      title: "Throughput",
      figure: `${plural(whole?.total ?? 0, "task")} finished`,
      steps,
      scale: count,
      least: 2,
      series: [
        { name: "canceled", tone: "quiet", top: (it) => it.total, text: (it) => count(it.canceled) },
        { name: "failed", tone: "bad", top: (it) => it.completed + failed(it), text: (it) => count(failed(it)) },
        { name: "completed", tone: "good", top: (it) => it.completed, text: (it) => count(it.completed) },
      ],
    }),
    chart({
      title: "Failures",
      figure: whole ? `${percent(whole.failureRate)} failed` : "–",
      steps,
      scale: (value) => percent(value / 100),
      least: 2,
      series: [
        {
          name: "failed or rejected",
          tone: "bad",
          top: (it) => it.failureRate * 100,
          text: (it) => percent(it.failureRate),
        },
      ],
    }),
    chart({
      title: "Latency",
      figure: whole ? `${duration(whole.p95Ms)} at p95` : "–",
      steps,
      scale: duration,
      least: 10,
      series: [
        { name: "p95", tone: "faint", top: (it) => it.p95Ms ?? 0, text: (it) => duration(it.p95Ms) },
        { name: "p50", tone: "busy", top: (it) => it.p50Ms ?? 0, text: (it) => duration(it.p50Ms) },
      ],
    }),
  ];
}

/** @param {Map<string, Total>} totals */
function busiest(totals) {
  const rows = [...totals.values()].sort((a, b) => b.total - a.total).slice(0, SHOWN);
  /** @type {import("./parts.js").Column<{ name: string }>} */
  const name = ["Agent or flow", ({ name }) => h("a", { href: tasksUrl({ agent: name }) }, name)];
  const body = rows.length
    ? table(rows, (row) => row.name, [name, ...totalColumns(totals)])
    : empty("No task has finished in this period", "Send one, or choose a longer period.");
  return panel("Busiest", h("a", { href: "#/agents" }, "All agents"), body);
}
