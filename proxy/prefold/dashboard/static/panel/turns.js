// A request's stored turns, as its client sent them.
import { PAGE, PANEL, address, view } from "../lib/address.js";
import { get } from "../lib/api.js";
import { classed, element, quiet, section } from "../lib/dom.js";
import { plural } from "../lib/format.js";

const TURNS_AT_ONCE = 20;
const NEWEST_TURNS = 3;

/** Puts the open turn in the address, so that a reload or a shared link opens it again. */
export const rememberTurn = (turn) => history.replaceState(null, "", address([...PAGE, ...PANEL], { turn }));

export function turnsSection(request) {
  const total = request.sources;
  if (!total) return request.prompt && section("Turns", quiet("Their text is stored only with audit.store_text."));
  const shown = element("div");
  const open = (first, last) => {
    rememberTurn(`${first}-${last}`);
    shown.replaceChildren(turns(request, first, last));
  };
  const limits = { min: 1, max: total, required: true };
  const number = element("input", { type: "number", ariaLabel: "Turn number", placeholder: "Number", ...limits });
  const onsubmit = (event) => {
    event.preventDefault();
    open(number.valueAsNumber, number.valueAsNumber);
  };
  const button = (text, first) => element("button", { type: "button", onclick: () => open(first, total) }, text);
  const [, first, last] = /^(\d+)-(\d+)$/.exec(view(["turn"]).turn) ?? [];
  if (first) open(Number(first), Math.min(total, Number(last)));
  return section(
    "Turns",
    quiet(`The client sent ${plural(total, "turn")}, m1 to m${total}.`),
    element(
      "form",
      { className: "fields", onsubmit },
      button("Show the newest turns", Math.max(1, total - NEWEST_TURNS + 1)),
      button("Read from the start", 1),
      element("span", { className: "fields" }, number, element("button", {}, "Open turn")),
    ),
    shown,
  );
}

/** An element that fills itself with these turns, some at a time. `quote` is highlighted where it occurs. */
export function turns(request, first, last, quote) {
  const box = classed("div", "turns", quiet("Loading…"));
  const path = `requests/${encodeURIComponent(request.id)}/sources`;
  const ids = Array.from({ length: Math.min(TURNS_AT_ONCE, last - first + 1) }, (_, index) => `m${first + index}`);
  const next = first + ids.length;
  const more = ({ target }) => target.replaceWith(turns(request, next, last, quote));
  Promise.allSettled(ids.map((id) => get(`${path}/${id}`))).then((results) => {
    const outage = results.find(({ reason }) => reason?.mayPass);
    if (outage) {
      const onclick = () => box.replaceWith(turns(request, first, last, quote));
      const retry = element("button", { onclick }, "Try again");
      return box.replaceChildren(classed("p", "notice", outage.reason.message), retry);
    }
    box.replaceChildren(
      ...results.map(({ value, reason }, at) => (value ? turn(value, quote) : quiet(`${ids[at]}: ${reason.message}`))),
      next <= last ? element("button", { onclick: more }, `Show more, from m${next}`) : "",
    );
    for (const mark of box.querySelectorAll("mark")) mark.parentElement.scrollTop = mark.offsetTop - 48;
  });
  return box;
}

function turn({ role, parts, source_id: id }, quote) {
  const shown = parts.flatMap((part) => (part.kind === "call" ? call(part, quote) : passage(part.text, quote)));
  const caption = classed("figcaption", "quiet", `${id}, ${role}`);
  return element("figure", {}, caption, shown.length ? shown : quiet("(no text)"));
}

function passage(text, quote) {
  if (!text) return [];
  const at = quote ? text.indexOf(quote) : -1;
  const pieces = at < 0 ? [text] : [text.slice(0, at), element("mark", {}, quote), text.slice(at + quote.length)];
  return [element("pre", { tabIndex: 0 }, pieces)];
}

/** Shows each argument under its name, so that a script or a patch has real line breaks and quotes. */
function call({ tool, text }, quote) {
  const pairs = argumentsOf(text).flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, passage(value || '""', quote)),
  ]);
  const body = pairs.length ? [classed("dl", "arguments", pairs)] : passage(text, quote);
  return [element("p", {}, "Calls ", element("code", {}, tool)), ...body];
}

/** Pairs of a path and its text. There are none if the arguments are not a JSON object. */
function argumentsOf(text) {
  const flat = (value, path) => {
    if (typeof value === "string") return [[path, value]];
    const entries = Object.entries(value);
    if (!entries.length) return [[path, JSON.stringify(value)]];
    return entries.flatMap(([key, each]) => flat(each, Array.isArray(value) ? `${path}[${key}]` : `${path}.${key}`));
  };
  // A number keeps the spelling of its source, since JavaScript would round a long id.
  const asText = (_, value, context) =>
    typeof value === "string" || (value && typeof value === "object") ? value : (context?.source ?? String(value));
  try {
    return /^\s*\{/.test(text)
      ? Object.entries(JSON.parse(text, asText)).flatMap(([key, each]) => flat(each, key))
      : [];
  } catch {
    return [];
  }
}
