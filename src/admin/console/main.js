// The shell: signing in, choosing the page from the URL, keeping it fresh, and the keyboard.

import { agentPage } from "./agent.js";
import { agentsPage } from "./agents.js";
import { ApiError, get, session } from "./api.js";
import { callersPage } from "./callers.js";
import { byId, h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { overviewPage } from "./overview.js";
import { empty, notice, tasksUrl } from "./parts.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";

/** @type {{ path: string, label: string, all: (place: Place) => Page, one?: (place: Place) => Page }[]} */
const SECTIONS = [
  { path: "", label: "Overview", all: overviewPage },
  { path: "tasks", label: "Tasks", all: tasksPage, one: taskPage },
  { path: "agents", label: "Agents", all: agentsPage, one: agentPage },
  { path: "callers", label: "Callers", all: callersPage },
];

const main = byId("page");
/** @type {{ page: Page, section: (typeof SECTIONS)[number], path: string }} */
let current;
/** The path that is on screen. */
let drawn = "";
/** Counts refreshes, so that a slow one cannot overwrite a later one. */
let turn = 0;
let timer = 0;

function navigate() {
  // A link may carry the token in its fragment, which no server ever sees. It must not stay in the history.
  if (location.hash.startsWith("#token=")) {
    session.token = decode(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  const [path, query] = location.hash.split("?");
  const [, first = "", name = ""] = path.split("/");
  const section = SECTIONS.find((section) => section.path === first) ?? SECTIONS[0];
  const page = ((name && section.one) || section.all)({ name: decode(name), query: new URLSearchParams(query) });
  current = { page, section, path: path || "#/" };
  document.title = `${page.title} · a2a-gateway`;
  refresh();
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (!session.token) return signIn();
  /** @type {Child} */
  let content;
  /** @type {ApiError | undefined} */
  let fault;
  try {
    session.role ??= (await get(["overview"])).role;
    content = await current.page.content();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    fault = error;
  }
  if (mine !== turn) return;
  if (fault?.status === 401) return signIn(fault.message);
  const outage = fault !== undefined && (fault.status === 0 || fault.status >= 500);
  patch(byId("bar"), bar(outage));
  if (!fault) draw(content);
  else if (outage && drawn === current.path) stale(fault);
  else draw(h("section.panel", { key: "fault" }, failure(fault, outage)));
  // A hidden tab asks for nothing, and catches up when it is shown.
  timer = window.setTimeout(() => document.hidden || refresh(), current.page.every);
}

/** @param {Child} content */
function draw(content) {
  if (drawn !== current.path) {
    main.replaceChildren();
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  drawn = current.path;
  patch(main, content);
}

/** In an outage the last content stays, marked as old. @param {ApiError} fault */
function stale(fault) {
  if (main.querySelector("[data-key=fault], [data-key=stale]")) return;
  main.prepend(
    h("div", { key: "stale" }, notice("bad", sentence(fault.message), " This is what it last showed. Trying again…")),
  );
}

/** @param {ApiError} fault @param {boolean} outage */
function failure(fault, outage) {
  const { path, label } = current.section;
  const title = outage ? "The gateway is unavailable" : fault.status === 404 ? "Not found" : "That did not work";
  return empty(
    title,
    sentence(fault.message),
    " ",
    outage ? "Trying again…" : h("a", { href: `#/${path}` }, `Back to ${label}`),
  );
}

/** @param {(value: string) => void} take @returns {(event: SubmitEvent & { target: HTMLFormElement }) => void} */
const submitted = (take) => (event) => {
  event.preventDefault();
  const value = event.target.querySelector("input")?.value.trim() ?? "";
  event.target.reset();
  take(value);
};

const brand = () => h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "a2a-gateway");

/** @param {boolean} outage */
function bar(outage) {
  const link = (/** @type {(typeof SECTIONS)[number]} */ section) =>
    h("a", { href: `#/${section.path}`, "aria-current": section === current.section && "page" }, section.label);
  const search = h("input", {
    id: "search",
    type: "search",
    placeholder: "Find a task by any id",
    "aria-label": "Find a task",
    autocomplete: "off",
  });
  return [
    brand(),
    h("nav", {}, SECTIONS.map(link)),
    h(
      "form",
      { role: "search", onsubmit: submitted((q) => (location.hash = tasksUrl({ q }))) },
      search,
      h("kbd", {}, "/"),
    ),
    h(`span.key.${outage ? "bad" : "good"}`, {}, outage ? "Offline" : "Live"),
    session.role === "read" && h("span.tag", {}, "read-only"),
    h("button.plain", { onclick: switchTheme }, "Theme"),
    h("button.plain", { onclick: () => useToken("") }, "Sign out"),
  ];
}

/** @param {string} token */
function useToken(token) {
  session.token = token;
  navigate();
}

/** @param {string} [cause] */
function signIn(cause) {
  session.token = drawn = "";
  const input = h("input", { id: "token", type: "password", autocomplete: "current-password", required: true });
  const hint = [
    "It is ",
    h("code", {}, "admin.token"),
    " or ",
    h("code", {}, "admin.read_token"),
    " in the config, and is kept for this tab only.",
  ];
  const fields = [h("label", { for: "token" }, "Admin token"), input, h("button.primary", {}, "Sign in")];
  byId("bar").replaceChildren();
  main.replaceChildren(
    h(
      "form.panel.sign-in",
      { onsubmit: submitted(useToken) },
      brand(),
      cause && notice("bad", sentence(cause)),
      fields,
      h("p.muted", {}, hint),
    ),
  );
  input.focus();
}

function switchTheme() {
  const dark =
    (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) ===
    "dark";
  localStorage.setItem("theme", dark ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

/** `/` searches, `j` and `k` walk the rows, and the digits open the sections. @param {KeyboardEvent} event */
function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.activeElement?.closest("input, select, dialog"))
    return;
  const section = SECTIONS[Number(event.key) - 1];
  if (section) location.hash = `#/${section.path}`;
  else if (event.key === "/") document.getElementById("search")?.focus();
  else if (event.key === "j" || event.key === "k") {
    const links = [...main.querySelectorAll("tbody tr, li")].flatMap((row) => row.querySelector("a") ?? []);
    links[links.findIndex((link) => link === document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
  } else return;
  event.preventDefault();
}

addEventListener("hashchange", navigate);
addEventListener("stale", refresh);
addEventListener("keydown", shortcut);
document.addEventListener("visibilitychange", () => document.hidden || !session.token || refresh());
applyTheme();
navigate();
