// Elements are built from strings as text nodes, never as markup: much of what is shown was written by callers.
import { money } from "./format.js";

const filled = new Set();

export const byId = (id) => document.getElementById(id);

const present = (child) => child !== null && child !== undefined && child !== false && child !== "";

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(present));
  return node;
}

export const classed = (tag, className, ...children) => element(tag, { className }, ...children);

export const quiet = (...children) => classed("p", "quiet", ...children);

export const badge = (text, tone = "") => classed("span", `badge ${tone}`, text);

export const section = (title, ...children) => element("section", {}, element("h3", {}, title), ...children);

export const toneOf = (saving) => (saving < -1e-9 ? "loss" : saving > 1e-9 ? "gain" : "");

export const signed = (saving) => classed("span", toneOf(saving), money(saving));

export function sized(node, dimension, share) {
  node.style[dimension] = `${100 * Math.min(1, share || 0)}%`;
  return node;
}

/** `columns` holds a title, a function from a row to its cell, and optionally a class. */
export function table(columns, rows) {
  const titles = columns.map(([title, , className = ""]) => element("th", { className, scope: "col" }, title));
  const cells = (row) => columns.map(([, cell, className = ""]) => tableCell(className, cell(row)));
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, titles)),
    element(
      "tbody",
      {},
      rows.map((row) => element("tr", {}, cells(row))),
    ),
  );
}

/** A name may be cut short, so its tooltip has the whole of it. */
function tableCell(className, content) {
  const cell = classed("td", className, content);
  if (cell.classList.contains("name")) cell.title = cell.textContent;
  return cell;
}

/** Replaces a container's content, and keeps the keyboard's place in it. */
export function fill(id, ...children) {
  const container = byId(id);
  const focused = container.contains(document.activeElement) && document.activeElement.id;
  container.replaceChildren(...children.flat().filter(present));
  filled.add(container);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Takes all data out of the page. */
export const emptyAll = () => filled.forEach((container) => container.replaceChildren());

export function notify(id, problem) {
  if (byId(id).textContent !== problem) fill(id, problem);
  byId(id).hidden = !problem;
}
