import { byId, classed, element, fill, sized } from "./dom.js";
import { compact, moment, money, roundMoney } from "./format.js";

const MEASURES = {
  cost: { title: "Cost over time", direct: "direct_cost_usd", actual: "cost_usd", show: money, tick: roundMoney },
  tokens: {
    title: "Input tokens over time",
    direct: "direct_input_tokens",
    actual: "input_tokens",
    show: compact,
    tick: compact,
  },
};
const GRID_LINES = 4;
const DAY = { month: "short", day: "numeric" };
const UTC_DAY = { ...DAY, timeZone: "UTC" }; // daily totals begin at midnight there
const CLOCK = { hour: "2-digit", minute: "2-digit" };

export function drawChart({ steps, step_seconds: stepSeconds, totals }) {
  const measure = totals.direct_cost_usd ? MEASURES.cost : MEASURES.tokens;
  const top = roundUp(Math.max(...steps.flatMap((step) => [step[measure.direct] ?? 0, step[measure.actual] ?? 0])));
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, line) => measure.tick((top * line) / GRID_LINES, top));
  const readout = classed("p", "readout quiet");
  const isDaily = stepSeconds === 86400;
  const labelEvery = isDaily ? 5 : 4;
  const labelFormat = isDaily ? UTC_DAY : stepSeconds === 3600 ? CLOCK : DAY;

  const columns = steps.map((step, index) => {
    const [direct, actual] = [step[measure.direct] ?? 0, step[measure.actual] ?? 0];
    const when = isDaily ? `${moment(step.time, UTC_DAY)} (UTC)` : moment(step.time, { ...DAY, ...CLOCK });
    const text = `${when}: ${measure.show(actual)} with prefold, ${measure.show(direct)} direct`;
    const show = () => readout.replaceChildren(text);
    if (step.requests) show();
    return element(
      "div",
      { id: `step-${index}`, className: "column", role: "img", ariaLabel: text, onfocus: show, onmouseenter: show },
      sized(classed("i", "direct"), "height", direct / top),
      sized(classed("i", "actual"), "height", actual / top),
      index % labelEvery === 1 && element("time", {}, moment(step.time, labelFormat)),
    );
  });
  columns.forEach((column, index) => (column.tabIndex = index === columns.length - 1 ? 0 : -1));

  byId("chart-title").textContent = measure.title;
  const grid = classed(
    "div",
    "grid",
    ticks.map((tick) => element("div", {}, element("span", {}, tick))),
  );
  fill(
    "chart",
    classed("div", "plot", grid, element("div", { className: "columns", onkeydown: walk }, columns)),
    readout,
  );
}

function walk({ key, target }) {
  ({ ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling })[key]?.focus();
}

/** The least height that puts every grid line at a round number. */
function roundUp(highest) {
  const gap = (highest || GRID_LINES) / GRID_LINES;
  const magnitude = 10 ** Math.floor(Math.log10(gap));
  return GRID_LINES * magnitude * [1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10].find((factor) => factor * magnitude >= gap);
}
