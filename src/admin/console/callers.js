// Who may call, how much they do, and suspending them.

import { call, get, totalsBy } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { actionButton, badge, empty, heading, muted, table, tasksUrl, totalColumns } from "./parts.js";

/** @returns {Page} */
export function callersPage() {
  const content = async () => {
    /** @type {[{ callers: Caller[] }, Map<string, Total>]} */
    const [{ callers }, totals] = await Promise.all([get(["callers"]), totalsBy("caller", "24h")]);
    const rows = table(callers, (caller) => caller.name, [
      [
        "Caller",
        ({ name, internal }) => [
          h("a", { href: tasksUrl({ caller: name }) }, name),
          internal && h("span.tag", {}, "internal"),
        ],
      ],
      ["Standing", (caller) => badge(caller.suspended ? "suspended" : "active")],
      ["Known by", (caller) => caller.credentials.join(", ")],
      ["May call", (caller) => h("span.mono", {}, caller.agents.join(", ") || "nothing"), "wrap"],
      ["Live", (caller) => count(caller.tasks), "number"],
      ...totalColumns(totals),
      ["", action, "number"],
    ]);
    const none = empty(
      "No callers, so nobody gets in",
      "Add a ",
      h("code", {}, "[callers.NAME]"),
      " table with an api_key and its agents to the config.",
    );
    return [
      heading("Callers", muted("Figures are for the last 24 hours")),
      h("section.panel", {}, callers.length ? rows : none),
    ];
  };
  return { title: "Callers", every: 3000, content };
}

/** @param {Caller} caller */
function action({ name, suspended }) {
  const [label, verb, done] = suspended ? ["Resume", "resume", "resumed"] : ["Suspend", "suspend", "suspended"];
  const consequence = suspended
    ? "Its requests are served again."
    : "Its requests are refused and its streams end, on every replica. Its tasks run on.";
  const run = () => call("POST", ["callers", name, verb]).then(() => `${done} ${name}`);
  return actionButton({ label, question: `${label} ${name}?`, consequence, danger: !suspended, run }, "small");
}
