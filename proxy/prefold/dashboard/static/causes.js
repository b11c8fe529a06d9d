import { listLink, panelLink } from "./address.js";
import { get } from "./api.js";
import { classed, element, quiet, sized } from "./dom.js";
import { compact, count, money, plural, words } from "./format.js";

const VARIES = "opening_varies";

/** The newest request whose opening varied, which shows where. The totals stand without it. */
export async function loadExample({ causes }, scope, signal) {
  if (!causes.some(({ cause }) => cause === VARIES)) return null;
  const newest = get("requests", { ...scope, cause: VARIES, limit: 1 }, signal);
  return newest.then(({ requests }) => get(`requests/${requests[0].id}`, {}, signal)).catch(() => null);
}

export function causes({ causes: found, totals, example }) {
  const short = totals.short_prompts > totals.requests / 10 && tooShort(totals.short_prompts);
  if (!found.length) return [quiet(whyNone(totals)), short];
  const weight = ["cost_usd", "tokens", "breaks"].find((name) => found[0][name]);
  const rows = found.map((each) =>
    element(
      "li",
      {},
      classed(
        "div",
        "card-top",
        element("strong", {}, listLink({ cause: each.cause }, `${words(each.cause)} × ${count(each.breaks)}`)),
        classed("span", "number", each.cost_usd ? money(each.cost_usd) : `${compact(each.tokens)} tokens`),
      ),
      classed("div", "meter", sized(element("i"), "width", each[weight] / found[0][weight])),
      each.cause === VARIES && example && place(example),
      quiet(each.advice),
    ),
  );
  return [classed("ol", "causes", rows), short];
}

export function varyingLine({ varying_line: line, prefix_break: { at }, sources }) {
  if (line) return element("pre", {}, line);
  return at.startsWith("line") && !sources && quiet("With audit.store_text, the line itself is shown here.");
}

function place(example) {
  const link = panelLink({ request: example.id }, example.prefix_break.at);
  return element("div", {}, element("p", {}, "What varies: ", link, "."), varyingLine(example));
}

function whyNone({ requests, failed_requests: failed, continuations }) {
  if (failed === requests) return "Every request failed, so there were no prompts to compare.";
  if (!continuations) return "No breaks were found, and no request was seen to continue an earlier one.";
  return `No breaks in the ${plural(continuations, "request")} that continued a conversation.`;
}

const tooShort = (number) => quiet(`${plural(number, "prompt")} had fewer tokens than the provider will cache.`);
