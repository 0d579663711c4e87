// One task: its timeline, its branches, and on request its payloads.

import { call, get } from "./api.js";
import { h } from "./dom.js";
import { STATES, age, bytes, duration, plural, shortId } from "./format.js";
import {
  actionButton,
  agentLink,
  attempt,
  badge,
  facts,
  heading,
  muted,
  notice,
  panel,
  privileged,
  taskLink,
  tasksUrl,
  time,
  tone,
} from "./parts.js";

const MAX_EVENTS = 300;
const MAX_BRANCHES = 300;
const MAX_TEXT = 20_000;
const TROUBLE = /failed|refused|gave-up/;

/** @param {Place} place @returns {Page} */
export function taskPage({ name: id }) {
  /** @type {TaskDetail | undefined} Read on request only, because each reading is audited. */
  let revealed;
  const reveal = () => attempt(async () => void (revealed = await get(["tasks", id], { payloads: "true" })));
  const content = async () => {
    /** @type {TaskDetail} */
    const task = await get(["tasks", id]);
    const title = [
      h("a.muted", { href: "#/tasks" }, "Tasks"),
      muted("/"),
      h("span.mono", {}, shortId(task.id)),
      badge(task.state),
    ];
    return [
      heading(title, privileged(revealed ? "Read payloads again" : "Show payloads", reveal), action(task)),
      situation(task),
      task.children.length > 0 && waterfall(task, revealed),
      h(
        "div.columns",
        { key: "columns" },
        h("div.stack", {}, revealed && payloads(revealed), timeline(task)),
        details(task),
      ),
    ];
  };
  return { title: `Task ${shortId(id)}`, every: 1000, content };
}

/** @param {TaskDetail} task */
function action({ id, waitingOn, kind, unreadable }) {
  const cancel = {
    label: "Cancel task",
    question: "Cancel this task?",
    consequence:
      kind === "flow"
        ? "Every branch that still runs is asked to stop."
        : "The agent is asked to stop. If it finishes first, its result stands.",
    run: async () => {
      const { state } = await call("POST", ["tasks", id, "cancel"]);
      return state === "canceled" ? "the task is canceled" : `the cancel is on record; the task is ${state}`;
    },
  };
  const erase = {
    label: "Erase",
    question: "Erase this task?",
    consequence: "Its messages, artifacts, timeline and branches are removed for good.",
    run: async () => {
      const { erased } = await call("DELETE", ["tasks", id]);
      location.hash = "#/tasks";
      return `erased ${plural(erased, "task")}`;
    },
  };
  return actionButton({ ...(waitingOn && !unreadable ? cancel : erase), danger: true });
}

/** Whose move it is, or why the gateway ended it. @param {TaskDetail} task */
function situation({ waitingOn, progressAt, agent, caller, reason, events, unreadable }) {
  if (unreadable) return notice("bad", `This task is set aside, because its log cannot be read: ${unreadable}.`);
  if (reason) {
    const why = events.findLast((event) => event.kind === "status")?.detail;
    return notice(
      reason === "not-needed" ? "quiet" : "bad",
      "The gateway ended this task. ",
      h("strong", {}, why),
      " ",
      h("a", { href: tasksUrl({ reason }) }, "Others like it"),
    );
  }
  if (!waitingOn) return null;
  const whom = { agent: `the agent ${agent}`, caller: `the caller ${caller}` }[waitingOn] ?? "its branches";
  return notice(
    waitingOn === "caller" ? "warn" : "busy",
    "Waiting for ",
    h("strong", {}, whom),
    `. No progress for ${duration(age(progressAt))}.`,
  );
}

/** @param {TaskDetail} task @param {TaskDetail} [revealed] */
function waterfall({ children, createdAt, durationMs }, revealed) {
  /** @param {Task} child */
  const offset = (child) => Date.parse(child.createdAt) - Date.parse(createdAt);
  const whole = Math.max(1, durationMs, ...children.map((child) => offset(child) + child.durationMs));
  const answers = new Map(revealed?.children.map(({ id, answer }) => [id, answer]));
  /** @param {TaskDetail["children"][number]} child */
  const row = (child) => {
    const bar = h(`i.${tone(child.state)}`, {
      style: `left: ${(100 * offset(child)) / whole}%; width: ${(100 * child.durationMs) / whole}%`,
    });
    return h(
      "li",
      { key: child.id },
      h(
        "span.subject",
        {},
        h("a", { href: `#/tasks/${child.id}` }, child.branch),
        !child.branch?.startsWith(child.agent) && muted(` ${child.agent}`),
      ),
      h("span", {}, badge(child.state)),
      h("span.track", { title: `Starts at ${duration(offset(child))}` }, bar),
      h("span.number", {}, duration(child.durationMs)),
      h("span", {}, child.agreed === null ? muted(child.reason) : badge(child.agreed ? "agreed" : "disagreed")),
      answers.get(child.id) && h("code", {}, answers.get(child.id)),
    );
  };
  const [ayes, noes] = [true, false].map((agreed) => children.filter((child) => child.agreed === agreed).length);
  const done = children.filter((child) => !child.waitingOn).length;
  const tally = `${done} of ${children.length} finished${ayes + noes ? ` · votes: ${ayes} for the result, ${noes} against` : ""}`;
  const rest =
    children.length > MAX_BRANCHES &&
    h("li", {}, h("a", { href: tasksUrl({ parent: children[0].parent }) }, "All branches"));
  return panel("Branches", muted(tally), h("ol.waterfall", {}, children.slice(0, MAX_BRANCHES).map(row), rest));
}

/** @param {TaskDetail} task */
function timeline({ events, createdAt, timeInState }) {
  const spent = STATES.filter((state) => timeInState[state] > 0);
  /** @param {string} state */
  const shade = (state) => (state === "submitted" ? "faint" : tone(state));
  const shares =
    spent.length > 0 &&
    h(
      "div.spent",
      { key: "spent" },
      h(
        "div.shares",
        {},
        spent.map((state) => h(`i.${shade(state)}`, { style: `flex-grow: ${timeInState[state]}` })),
      ),
      h(
        "div.legend",
        {},
        spent.map((state) => h(`span.key.${shade(state)}`, {}, `${state} ${duration(timeInState[state])}`)),
      ),
    );
  /** @param {TaskDetail["events"][number]} event */
  const line = ({ seq, at, state, kind, detail, count }) =>
    h(
      `li.${kind === "status" ? tone(state) : TROUBLE.test(kind) ? "bad" : "quiet"}`,
      { key: `event-${seq}` },
      h("time.number", { datetime: at, title: at }, `+${duration(Date.parse(at) - Date.parse(createdAt))}`),
      h("span.key"),
      h("span", {}, kind === "status" && [badge(state), " "], detail, count > 1 && h("span.tag", {}, `× ${count}`)),
    );
  const cut = events.length > MAX_EVENTS && muted(`the last ${MAX_EVENTS} of ${events.length} events`);
  return panel("Timeline", cut, shares, h("ol.timeline", { key: "events" }, events.slice(-MAX_EVENTS).map(line)));
}

/** @param {TaskDetail} task */
function details(task) {
  /** @param {string | null} id */
  const mono = (id) => id && h("span.mono.whole", {}, id);
  return panel(
    "Details",
    null,
    facts([
      task.kind === "flow"
        ? ["Flow", h("a", { href: tasksUrl({ agent: task.agent }) }, task.agent)]
        : ["Agent", agentLink(task.agent)],
      ["Caller", h("a", { href: tasksUrl({ caller: task.caller }) }, task.principal)],
      ["Branch of", task.parent && taskLink(task.parent)],
      ["Created", time(task.createdAt)],
      ["Duration", duration(task.durationMs)],
      ["Cost", Number(task.cost) > 0 && task.cost],
      ["View", task.bytesBefore > 0 && `${bytes(task.bytesBefore)} in, ${bytes(task.bytesAfter)} out`],
      ["Task id", mono(task.id)],
      ["Agent's id", mono(task.remoteTaskId)],
      ["Message id", mono(task.messageId)],
      ["Context", h("a.mono", { href: tasksUrl({ context: task.contextId }) }, task.contextId)],
      ["Trace", mono(task.traceId)],
    ]),
  );
}

/** @param {TaskDetail} revealed */
function payloads({ task }) {
  /** @param {Part} part */
  const text = (part) => {
    if ("data" in part) return `${JSON.stringify(part.data, null, 2)}\n`;
    return part.text ?? `[file: ${[part.filename, part.mediaType, part.url].filter(Boolean).join(", ")}]\n`;
  };
  /** @type {(label: string, parts: Part[]) => HTMLElement} */
  const block = (label, parts = []) => {
    const whole = parts.map(text).join("").trimEnd();
    return h(
      "div.payload",
      {},
      muted(label),
      h("pre", {}, whole.slice(0, MAX_TEXT), whole.length > MAX_TEXT && muted(" … the API has the rest")),
    );
  };
  return panel(
    "Payloads",
    muted("This reading is in the audit log"),
    task?.history
      ?.slice(-MAX_EVENTS)
      .map(({ role, parts }) => block(role === "ROLE_USER" ? "From the caller" : "From the agent", parts)),
    task?.status.message && block("Status", task.status.message.parts),
    task?.artifacts
      ?.slice(0, MAX_EVENTS)
      .map(({ name, artifactId, parts }) => block(`Artifact ${name ?? artifactId}`, parts)),
  );
}
