// A column chart over time.

import { h } from "./dom.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone
 * @property {(total: Total) => number} top How high it reaches. Later series are drawn in front of earlier ones.
 * @property {(total: Total) => string} text Its value in a tooltip.
 */

/** The next of 2, 4, 6, 8 or 10 times a power of ten, so that the middle line is round too. @param {number} value */
function ceiling(value) {
  const unit = 2 * 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.figure The whole period in a few words.
 * @param {{ start: number, total?: Total }[]} chart.steps
 * @param {Series[]} chart.series
 * @param {(value: number) => string} chart.scale
 * @param {number} chart.least The lowest that the top of the scale may be.
 */
export function chart({ title, figure, steps, series, scale, least }) {
  const highest = Math.max(...steps.map(({ total }) => (total ? series[0].top(total) : 0)));
  const top = ceiling(Math.max(least, highest));
  const days = steps[steps.length - 1].start - steps[0].start > 86_400_000;
  /** @param {number} start */
  const clock = (start) =>
    new Date(start).toLocaleString([], {
      weekday: days ? "short" : undefined,
      hour: "2-digit",
      minute: "2-digit",
      hourCycle: "h23",
    });
  /** @param {{ start: number, total?: Total }} step */
  const column = ({ start, total }) => {
    const tip = [
      clock(start),
      ...(total ? series.map(({ name, text }) => `${name}: ${text(total)}`) : ["no tasks ended"]),
    ];
    return h(
      "div",
      { title: tip.join("\n") },
      total && series.map((it) => h(`i.${it.tone}`, { style: `height: ${(100 * it.top(total)) / top}%` })),
    );
  };
  const legend = series.length > 1 && series.map(({ name, tone }) => h(`span.key.${tone}`, {}, name));
  return h(
    "figure.panel.chart",
    {},
    h("figcaption", {}, h("div", {}, h("h2", {}, title), h("strong", {}, figure)), h("div.legend", {}, legend)),
    h(
      "div.scale",
      {},
      [top, top / 2, 0].map((value) => h("span", {}, scale(value))),
    ),
    h(
      "div.plot",
      { role: "img", "aria-label": `${title}: ${figure}` },
      steps.map(column),
      !highest && h("p", {}, "None in this period"),
    ),
    h("div.axis", {}, h("span", {}, clock(steps[0].start)), h("span", {}, "now")),
  );
}
