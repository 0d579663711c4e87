// The live table of tasks. Its filters are the URL's query, under the API's own names.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { STATES, duration, plural } from "./format.js";
import {
  amend,
  attempt,
  badge,
  choice,
  confirm,
  empty,
  heading,
  muted,
  privileged,
  table,
  taskLink,
  time,
} from "./parts.js";

/** Filters that links set, and that have no control of their own. */
const CHIPS = ["q", "reason", "context", "parent", "until"];
const FILTERS = ["state", "agent", "caller", "idle", "since", ...CHIPS];

/** @type {import("./parts.js").Column<Task>[]} */
const COLUMNS = [
  ["Task", (task) => taskLink(task.id)],
  ["State", (task) => badge(task.state)],
  [
    "Agent",
    (task) => [
      task.agent,
      task.kind === "flow" && h("span.tag", {}, "flow"),
      task.parent && h("span.tag", {}, "branch"),
    ],
  ],
  ["Caller", (task) => task.caller],
  ["Reason or wait", (task) => task.reason ?? muted(task.waitingOn && `waits for its ${task.waitingOn}`)],
  ["Duration", (task) => duration(task.durationMs), "number"],
  ["Last progress", (task) => time(task.progressAt), "number"],
];

/** @param {Place} place @returns {Page} */
export function tasksPage({ query }) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query.get(name)]));
  const filtered = Object.values(filter).some(Boolean);
  const cursor = query.get("cursor");
  /** @type {{ agents: string[], callers: string[] } | undefined} */
  let names;
  /** @type {{ tasks: Task[], next: string | null } | undefined} */
  let page;
  let paused = false;

  const content = async () => {
    names ??= await knownNames();
    if (!paused || !page) page = await get(["tasks"], { ...filter, cursor });
    const { tasks = [], next = null } = page ?? {};
    const pause = h(
      "button",
      { key: "pause", "aria-pressed": String(paused), onclick: () => attempt(async () => void (paused = !paused)) },
      paused ? "Resume" : "Pause",
    );
    const cancellable = filtered && !filter.q && tasks.some((task) => task.waitingOn);
    const nothing = filtered
      ? empty(
          "No task matches",
          "Finished tasks are kept until the retention ends. ",
          h("a", { href: "#/tasks" }, "Clear the filters"),
        )
      : empty("No tasks yet", "They appear here as soon as a caller sends one.");
    const pages = [
      cursor && h("button", { onclick: () => amend({ cursor: null }) }, "Newest"),
      next && h("button", { onclick: () => amend({ cursor: next }) }, "Older"),
    ];
    return [
      heading(
        "Tasks",
        cancellable && privileged("Cancel all that match…", () => attempt(() => cancelAll(filter))),
        pause,
      ),
      h("div.filters", {}, controls(filter, names), filtered && h("a", { href: "#/tasks" }, "Clear")),
      h("section.panel", {}, tasks.length ? table(tasks, (task) => task.id, COLUMNS) : nothing),
      h("div.actions", {}, pages),
    ];
  };
  return { title: "Tasks", every: 1000, content };
}

async function knownNames() {
  const [{ agents, flows }, { callers }] = await Promise.all([get(["agents"]), get(["callers"])]);
  /** @param {{ name: string }[]} list */
  const names = (list) => list.map(({ name }) => name);
  return { agents: [...names(agents), ...flows, "gateway"], callers: names(callers) };
}

/** @param {import("./api.js").Query} filter @param {{ agents: string[], callers: string[] }} names */
function controls(filter, { agents, callers }) {
  /** @type {(name: string, label: string, any: string, values: string[], text?: (value: string) => string) => HTMLElement} */
  const select = (name, label, any, values, text = String) =>
    choice(name, label, [["", any], ...values.map((value) => [value, text(value)])], filter[name] ?? "");
  /** @param {string} name */
  const chip = (name) =>
    h(
      "button.chip",
      { key: name, title: "Remove this filter", onclick: () => amend({ [name]: null, cursor: null }) },
      `${name === "q" ? "id" : name}: ${filter[name]} ×`,
    );
  return [
    select("state", "State", "Any state", ["live", ...STATES]),
    select("agent", "Agent", "Any agent", agents),
    select("caller", "Caller", "Any caller", callers),
    select(
      "idle",
      "No progress for",
      "Any progress",
      ["1s", "30s", "5m", "1h", "1d"],
      (span) => `No progress for ${span}`,
    ),
    select("since", "Changed within", "Any time", ["15m", "1h", "24h", "7d"], (span) => `Last ${span}`),
    CHIPS.filter((name) => filter[name]).map(chip),
  ];
}

/** A dry run first, so that the question can say how many. @param {import("./api.js").Query} filter */
async function cancelAll(filter) {
  const { matched } = await call("POST", ["tasks", "cancel"], { ...filter, dry_run: "true" });
  confirm({
    label: "Cancel them",
    question: `Cancel ${plural(matched, "live task")}?`,
    consequence: "Each agent is asked to stop. Tasks that have come to match by then are cancelled too.",
    danger: true,
    run: async () => {
      const { canceled, refused } = await call("POST", ["tasks", "cancel"], filter);
      return `asked to cancel ${plural(canceled, "task")}${refused ? `; ${refused} had ended or were refused` : ""}`;
    },
  });
}
