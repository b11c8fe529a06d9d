import { classed, element, sized } from "./dom.js";

const GRID_LINES = 4;

/**
 * Draws a pair of bars for each point: `{direct, actual, text, label, marks, link}`.
 * `link` holds the properties of the link that the point is. `tick(value, top)` labels the grid.
 */
export function columnChart(name, points, tick) {
  const top = roundUp(Math.max(0, ...points.flatMap((point) => [point.direct, point.actual])));
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, line) => tick((top * line) / GRID_LINES, top));
  const readout = classed("p", "readout quiet", points.findLast((point) => point.direct || point.actual)?.text ?? "");
  const columns = points.map(({ direct, actual, text, label, marks = [], link }, index) => {
    const show = () => readout.replaceChildren(text);
    const handlers = { onfocus: show, onmouseenter: show, tabIndex: index === points.length - 1 ? 0 : -1 };
    return element(
      "a",
      { id: `${name}-${index}`.replaceAll(" ", "-"), className: "column", ariaLabel: text, ...handlers, ...link },
      sized(classed("i", "direct"), "height", direct / top),
      sized(classed("i", "actual"), "height", actual / top),
      classed(
        "span",
        "marks",
        marks.map((mark) => classed("b", mark)),
      ),
      label && element("time", {}, label),
    );
  });
  const grid = classed(
    "div",
    "grid",
    ticks.map((text) => element("div", {}, element("span", {}, text))),
  );
  return [classed("div", "plot", grid, element("div", { className: "columns", onkeydown: walk }, columns)), readout];
}

/** `keys` holds a class and its meaning. */
export const legend = (keys) =>
  classed(
    "ul",
    "legend",
    keys.map(([className, meaning]) => element("li", {}, classed("i", className), meaning)),
  );

function walk({ key, target }) {
  ({ ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling })[key]?.focus();
}

/** The least height that puts every grid line at a round number. */
function roundUp(highest) {
  const gap = (highest || GRID_LINES) / GRID_LINES;
  const magnitude = 10 ** Math.floor(Math.log10(gap));
  return GRID_LINES * magnitude * [1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10].find((factor) => factor * magnitude >= gap);
}
