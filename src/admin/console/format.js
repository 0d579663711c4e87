// Numbers and times, as people read them.

export const STATES = [
  "submitted",
  "working",
  "input-required",
  "auth-required",
  "completed",
  "failed",
  "canceled",
  "rejected",
];

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export const count = (value) => (value < 100_000 ? value.toLocaleString("en") : compact.format(value));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${Number((share * 100).toFixed(share < 0.1 ? 1 : 0))}%`;

/** @param {number | null} millis */
export function duration(millis) {
  if (millis === null) return "–";
  if (millis < 1000) return `${Math.round(millis)} ms`;
  if (millis < 60_000) return `${Number((millis / 1000).toFixed(millis < 10_000 ? 1 : 0))} s`;
  const minutes = Math.floor(millis / 60_000);
  if (minutes < 60) return `${minutes} min`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/** Milliseconds since an RFC 3339 time. @param {string} time */
export const age = (time) => Math.max(0, Date.now() - Date.parse(time));

/** @param {string} time */
export const ago = (time) => (age(time) < 2000 ? "just now" : `${duration(Math.round(age(time) / 1000) * 1000)} ago`);

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, size)) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** The random end of an id. Its start is a time, which tasks share. @param {string} id */
export const shortId = (id) => id.slice(-8);

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
