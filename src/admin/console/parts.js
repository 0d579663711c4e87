// The pieces that pages share.

import { session, withQuery } from "./api.js";
import { byId, h } from "./dom.js";
import { ago, bytes, count, duration, percent, sentence, shortId } from "./format.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["completed", "active", "verified", "pass", "agreed"],
  bad: ["failed", "rejected", "contradicted", "unreachable", "quarantined", "suspended", "fail"],
  warn: ["input-required", "auth-required", "held", "alarm", "stuck", "unreadable", "disagreed"],
  busy: ["submitted", "working"],
};

/** The class that colours a state, a standing or a verdict. @param {string} word */
export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "quiet";

/** @param {string} word */
export const badge = (word) => h(`span.badge.${tone(word)}`, {}, word);

/** @param {...Child} text */
export const muted = (...text) => h("span.muted", {}, text);

/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: new Date(at).toLocaleString() }, ago(at));

/** @param {string} id */
export const taskLink = (id) => h("a.mono", { href: `#/tasks/${encodeURIComponent(id)}`, title: id }, shortId(id));

/** @param {string} name */
export const agentLink = (name) => h("a", { href: `#/agents/${encodeURIComponent(name)}` }, name);

/** @param {import("./api.js").Query} filter */
export const tasksUrl = (filter) => withQuery("#/tasks", filter);

/** Goes to the same page with these parameters changed. @param {import("./api.js").Query} changes */
export function amend(changes) {
  const [path, query] = location.hash.split("?");
  location.hash = withQuery(path || "#/", { ...Object.fromEntries(new URLSearchParams(query)), ...changes });
}

/** @param {Child} title @param {...Child} actions */
export const heading = (title, ...actions) => h("div.heading", {}, h("h1", {}, title), h("div.actions", {}, actions));

/** @param {string} title @param {Child} aside @param {...Child} body */
export const panel = (title, aside, ...body) =>
  h("section.panel", { key: title, "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);

/** @param {string} title @param {...Child} hint */
export const empty = (title, ...hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {string} kind A tone. @param {...Child} text */
export const notice = (kind, ...text) => h(`p.notice.${kind}`, { key: `notice-${kind}` }, text);

/** Terms and their values; one without a value is left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs
      .filter(([, value]) => value)
      .map(([term, value]) => h("div", { key: term }, h("dt", {}, term), h("dd", {}, value))),
  );

/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => Child, style?: "number" | "wrap"]} Column
 */

/**
 * A click anywhere in a row follows its first link.
 * @template T
 * @param {T[]} rows @param {(row: T) => string} key @param {Column<T>[]} columns
 */
export function table(rows, key, columns) {
  /** @param {MouseEvent & { target: Element, currentTarget: Element }} event */
  const onclick = ({ target, currentTarget }) => {
    if (!target.closest("a, button, details") && !getSelection()?.toString()) currentTarget.querySelector("a")?.click();
  };
  const head = h(
    "tr",
    {},
    columns.map(([title, , style = ""]) => h(`th.${style}`, { scope: "col" }, title)),
  );
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { key: key(row), onclick },
      columns.map(([, cell, style = ""]) => h(`td.${style}`, {}, cell(row))),
    );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line))));
}

/**
 * The columns for the finished tasks of whatever a row names.
 * @param {Map<string, Total>} totals
 * @returns {Column<{ name: string }>[]}
 */
export function totalColumns(totals) {
  /** @type {(title: string, cell: (total: Total) => Child) => Column<{ name: string }>} */
  const column = (title, cell) => [
    title,
    ({ name }) => {
      const total = totals.get(name);
      return (total && cell(total)) || muted("–");
    },
    "number",
  ];
  return [
    column("Finished", (total) => count(total.total)),
    column("Failed", (total) => h(total.failureRate ? "span.bad.ink" : "span.muted", {}, percent(total.failureRate))),
    column("p50", (total) => duration(total.p50Ms)),
    column("p95", (total) => duration(total.p95Ms)),
    column("Cost", (total) => Number(total.cost) > 0 && total.cost),
    column("Saved by views", (total) => total.bytesSaved > 0 && bytes(total.bytesSaved)),
  ];
}

/** A choice that is kept in the URL. @param {string} name @param {string} label @param {string[][]} options @param {string} value */
export function choice(name, label, options, value) {
  const all = options.some(([known]) => known === value) ? options : [...options, [value]];
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => amend({ [name]: target.value, cursor: null });
  const option = (/** @type {string[]} */ [known, text = known]) =>
    h("option", { value: known, selected: known === value }, text);
  return h("select", { key: name, "aria-label": label, onchange }, all.map(option));
}

/** Says for a few seconds how an action went. @param {string} kind A tone. @param {string} text */
export function toast(kind, text) {
  const shown = byId("toasts").appendChild(h(`div.toast.${kind}`, {}, sentence(text)));
  setTimeout(() => shown.remove(), kind === "bad" ? 12_000 : 5000);
}

/** Runs `work`, shows how it went, and brings the page up to date. @param {() => Promise<string | void>} work */
export async function attempt(work) {
  try {
    const outcome = await work();
    if (outcome) toast("good", outcome);
  } catch (error) {
    toast("bad", /** @type {Error} */ (error).message);
  }
  dispatchEvent(new Event("stale"));
}

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} question
 * @property {Child} consequence
 * @property {boolean} [danger]
 * @property {() => Promise<string>} run Gives what to tell the operator.
 */

/** Asks before it acts, and stays open while the action runs. @param {Action} action */
export function confirm({ label, question, consequence, danger, run }) {
  const onclick = async () => {
    go.toggleAttribute("disabled");
    go.textContent = "Working…";
    await attempt(run);
    dialog.close();
  };
  const go = h(danger ? "button.danger" : "button.primary", { onclick }, label);
  const back = h("button", { autofocus: true, onclick: () => dialog.close() }, "Go back");
  const content = [h("h2", {}, question), h("p", {}, consequence), h("div.actions", {}, back, go)];
  const dialog = /** @type {HTMLDialogElement} */ (
    h("dialog", { "aria-label": question, onclose: () => dialog.remove() }, content)
  );
  document.body.appendChild(dialog).showModal();
}

/** A button for what the read-only token may not do. @param {string} label @param {() => unknown} onclick */
export function privileged(label, onclick, style = "") {
  const disabled = session.role !== "full";
  return h(
    `button.${style}`,
    { key: label, disabled, title: disabled && "This needs the full admin token", onclick },
    label,
  );
}

/** @param {Action} action */
export const actionButton = (action, style = "") => privileged(action.label, () => confirm(action), style);
