// Calls the admin API with the operator's token, which is kept for this tab only.

const PATIENCE = 20_000;

export const session = {
  /** @type {Overview["role"] | null} Known once the token has been accepted. */
  role: null,
  get token() {
    return sessionStorage.getItem("token") ?? "";
  },
  set token(token) {
    sessionStorage.setItem("token", token);
    this.role = null;
  },
};

/** A call that was refused, or that got no answer: then `status` is 0. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @typedef {Record<string, string | null>} Query */

/** A path with those parameters that have a value. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/**
 * Keeps the numbers in payloads as they were written, in browsers that can. A double would show another order's id.
 * @param {string} _name @param {unknown} value @param {{ source?: string }} [context]
 */
function exact(_name, value, context) {
  const altered = typeof value === "number" && context?.source && context.source !== String(value);
  return altered ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
}

/**
 * @param {string} method
 * @param {string[]} segments The path below /admin.
 * @param {Query} [query]
 * @returns {Promise<any>}
 */
export async function call(method, segments, query = {}) {
  if (/[^ -~]/.test(session.token)) throw new ApiError(401, "the admin token is missing or wrong");
  // Relative, so that the console works behind a proxy that serves it under a path.
  const url = withQuery(["admin", ...segments].map(encodeURIComponent).join("/"), query);
  const headers = { authorization: `Bearer ${session.token}` };
  const signal = method === "GET" ? AbortSignal.timeout(PATIENCE) : null;
  const response = await fetch(url, { method, headers, signal }).catch(() => null);
  if (!response) throw new ApiError(0, "the gateway does not answer");
  const body = await response
    .text()
    .then((text) => JSON.parse(text, query.payloads ? exact : undefined))
    .catch(() => null);
  if (response.ok && body) return body;
  throw new ApiError(response.status, body?.error ?? `the gateway answered HTTP ${response.status}`);
}

/** @param {string[]} segments @param {Query} [query] */
export const get = (segments, query) => call("GET", segments, query);

/** Totals of finished tasks by name. @param {string} by @param {string} since @returns {Promise<Map<string, Total>>} */
export async function totalsBy(by, since) {
  /** @type {{ rows: Total[] }} */
  const { rows } = await get(["summary"], { by, since });
  return new Map(rows.map((row) => [row.name, row]));
}
