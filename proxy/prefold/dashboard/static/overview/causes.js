import { listLink, panelLink } from "../lib/address.js";
import { get } from "../lib/api.js";
import { classed, element, quiet, sized } from "../lib/dom.js";
import { compact, count, money, plural, words } from "../lib/format.js";

const VARIES = "opening_varies";

/** For each line that varies, its newest request, which shows where it is. The totals stand without them. */
export async function loadLines({ causes, varying_lines: lines }, scope, signal) {
  const newest = (filter) =>
    get("requests", { ...scope, ...filter, limit: 1 }, signal)
      .then(({ requests }) => get(`requests/${requests[0].id}`, {}, signal))
      .catch(() => null);
  // An earlier release did not tell one application's line from another's.
  if (!lines.length)
    return causes.some(({ cause }) => cause === VARIES) ? [{ example: await newest({ cause: VARIES }) }] : [];
  return Promise.all(lines.map(async (each) => ({ ...each, example: await newest({ line: each.line }) })));
}

export function causes({ causes: found, totals, lines }) {
  const isCommon = (name) => totals[name] > totals.requests / 10;
  const unread = (isCommon("unread_prefixes") || (!totals.cache_read_tokens && totals.unread_prefixes)) && notRead(totals);
  const remarks = [unread, isCommon("short_prompts") && tooShort(totals.short_prompts)];
  if (!found.length) return [!unread && quiet(whyNone(totals)), ...remarks];
  const weight = ["cost_usd", "tokens", "breaks"].find((name) => found[0][name]);
  const rows = found.map((each) =>
    element(
      "li",
      {},
      classed(
        "div",
        "card-top",
        element("strong", {}, listLink({ cause: each.cause }, `${words(each.cause)} × ${count(each.breaks)}`)),
        classed("span", "number", costOf(each)),
      ),
      classed("div", "meter", sized(element("i"), "width", each[weight] / found[0][weight])),
      each.cause === VARIES && lines.filter(({ example }) => example).map(place),
      quiet(each.advice),
    ),
  );
  return [classed("ol", "causes", rows), ...remarks];
}

export function varyingLine({ varying_line: line, prefix_break: { at }, sources }) {
  if (line) return element("pre", {}, line);
  return at.startsWith("line") && !sources && quiet("With audit.store_text, the line itself is shown here.");
}

const costOf = ({ cost_usd: usd, tokens }) => (usd ? money(usd) : `${compact(tokens)} tokens`);

function place({ example, ...line }, index) {
  const link = panelLink({ request: example.id }, example.prefix_break.at);
  const cost = line.breaks && ` ${plural(line.breaks, "request")}, ${costOf(line)}.`;
  const quoted = (example.varying_line || index === 0) && varyingLine(example);
  return classed("div", "line", element("p", {}, `${example.tenant}, ${example.model}: `, link, ".", cost), quoted);
}

function whyNone({ requests, failed_requests: failed, continuations }) {
  if (failed === requests) return "Every request failed, so there were no prompts to compare.";
  if (!continuations) return "No breaks were found, and no request was seen to continue an earlier one.";
  return `No breaks in the ${plural(continuations, "request")} that continued a conversation.`;
}

function notRead({ unread_prefixes: unread, cache_read_tokens: read }) {
  const why = read
    ? "Requests may reach different servers or accounts, or come too close together, or the model may need cache marks."
    : "The upstream may have its cache off, need cache marks, or not report reads " +
      "(vLLM does so only with --enable-prompt-tokens-details).";
  const what = `The prefix was stable for ${plural(unread, "request")}, but the upstream reported no cache reads.`;
  return classed("p", "note", `${what} ${why}`);
}

const tooShort = (number) => quiet(`${plural(number, "prompt")} had fewer tokens than the provider will cache.`);
