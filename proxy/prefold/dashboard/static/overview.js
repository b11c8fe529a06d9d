import { drawChart } from "./chart.js";
import { badge, classed, element, fill, quiet, sized, table } from "./dom.js";
import { NONE, compact, count, moment, money, percent, plural, words } from "./format.js";

const less = (sums, minuend, subtrahend) => (sums[minuend] ?? 0) - (sums[subtrahend] ?? 0);
const saved = (sums) => less(sums, "direct_cost_usd", "cost_usd");
const tokensSaved = (sums) => less(sums, "direct_input_tokens", "input_tokens") - (sums.extraction_tokens ?? 0);
const isUnpriced = (sums) => (sums.unpriced_requests || sums.unknown_usage) && !sums.cost_usd && !sums.direct_cost_usd;
const ifPriced = (cell) => (sums) => (isUnpriced(sums) ? classed("span", "quiet", "unknown") : cell(sums));
const toneOf = (saving) => (saving < -1e-9 ? "loss" : saving > 1e-9 ? "gain" : "");
const signed = (saving) => classed("span", toneOf(saving), money(saving));

export function drawSummary(summary) {
  fill("tiles", tiles(summary.totals));
  fill(
    "notes",
    notes(summary.totals).map((text) => classed("p", "note", text)),
  );
  drawChart(summary);
  fill("causes", causes(summary.causes));
  fill("groups", table(GROUP_COLUMNS, summary.groups));
}

export function drawRequests(requests) {
  fill(
    "requests",
    requests.length ? table(REQUEST_COLUMNS, requests) : quiet("No records are kept for these requests."),
  );
}

function tiles(totals) {
  const tile = (title, value, detail) =>
    classed("div", "card tile", element("h2", {}, title), classed("p", "figure", value), quiet(detail));
  const [saving, tokens] = [saved(totals), tokensSaved(totals)];
  const savingDetail = isUnpriced(totals)
    ? "no request has both a price and usage"
    : `${percent(Math.abs(saving), totals.direct_cost_usd)} of ${money(totals.direct_cost_usd)} direct, estimated`;
  return [
    tile(toneOf(saving) === "loss" ? "Net loss" : "Net savings", ifPriced(() => signed(saving))(totals), savingDetail),
    tile(
      "Cache hit rate",
      percent(totals.cache_read_tokens, totals.input_tokens),
      `of ${compact(totals.input_tokens)} input tokens`,
    ),
    tile(
      tokens < 0 ? "Input tokens added" : "Input tokens saved",
      compact(Math.abs(tokens)),
      `with ${plural(totals.folds, "fold")}`,
    ),
    tile("Requests", count(totals.requests), `${count(totals.response_cache_hits)} from the response cache`),
  ];
}

function notes(totals) {
  const wouldSave = less(totals, "observed_cost_usd", "observed_enforced_cost_usd");
  const inMoney = totals.observed_cost_usd
    ? `${wouldSave < 0 ? "lost" : "saved"} about ${money(Math.abs(wouldSave))} and `
    : "";
  const [observed, enforced] = [totals.observed_input_tokens, totals.observed_enforced_input_tokens].map(compact);
  const fromCaching = less(totals, "direct_input_cost_usd", "tidy_input_cost_usd");
  return [
    fromCaching > 0.05 * totals.direct_cost_usd &&
      `About ${money(fromCaching)} was saved by ordering prompts and adding cache marks, which clients could also do.`,
    totals.observed_input_tokens &&
      `Observe mode: enforcing the policy would have ${inMoney}sent ${enforced} input tokens ` +
        `in place of ${observed}. That is not counted above.`,
    totals.unpriced_requests &&
      `Costs leave out ${plural(totals.unpriced_requests, "request")} with an unknown price. ` +
        "Set the model's price in the policy's models section.",
    totals.unknown_usage &&
      `Tokens and costs leave out ${plural(totals.unknown_usage, "request")} with no reported usage.`,
    totals.constraints_dropped &&
      `Folds had no room for ${plural(totals.constraints_dropped, "constraint")}. Raise the budget.`,
  ].filter(Boolean);
}

function causes(found) {
  if (!found.length) return quiet("No breaks. Every prompt extended the one before it.");
  const weight = ["cost_usd", "tokens", "breaks"].find((name) => found[0][name]);
  const rows = found.map((each) =>
    element(
      "li",
      {},
      classed(
        "div",
        "card-top",
        element("strong", {}, words(each.cause), classed("span", "quiet", ` × ${count(each.breaks)}`)),
        classed("span", "number", each.cost_usd ? money(each.cost_usd) : `${compact(each.tokens)} tokens`),
      ),
      classed("div", "meter", sized(element("i"), "width", each[weight] / found[0][weight])),
      quiet(each.advice),
    ),
  );
  return classed("ol", "causes", rows);
}

function drift(sums) {
  if (!sums.drift_reported_tokens) return NONE;
  const off = Math.round((100 * sums.drift_estimated_tokens) / sums.drift_reported_tokens) - 100;
  return `${off > 0 ? "+" : ""}${off}%`;
}

function events(request) {
  return [
    request.status >= 400 && badge(`${request.status} ${request.error ?? ""}`, "bad"),
    request.blocked_tools.length > 0 && badge("Guard", "bad"),
    request.failed_open && badge("Failed open", "bad"),
    request.prefix_break &&
      badge(words(request.prefix_break.cause), request.prefix_break.cause === "fold" ? "good" : "warn"),
    request.response_cache === "hit" && badge("Cached reply", "good"),
    request.observed && badge("Observed"),
  ];
}

function link({ id, time }) {
  const isToday = moment(time, { dateStyle: "short" }) === moment(Date.now() / 1000, { dateStyle: "short" });
  const text = moment(time, isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  return element("a", { id: `open-${id}`, href: `#${new URLSearchParams({ request: id })}` }, text);
}

const GROUP_COLUMNS = [
  ["Tenant", (sums) => sums.tenant || NONE, "name"],
  ["Model", (sums) => sums.model || NONE, "name"],
  ["Requests", (sums) => count(sums.requests), "number wide"],
  ["Input tokens", (sums) => compact(sums.input_tokens), "number wide"],
  ["Hit rate", (sums) => percent(sums.cache_read_tokens, sums.input_tokens), "number"],
  ["Estimate drift", drift, "number wide"],
  ["Direct", ifPriced((sums) => money(sums.direct_cost_usd)), "number wide"],
  ["With prefold", ifPriced((sums) => money(sums.cost_usd)), "number wide"],
  ["Saved", ifPriced((sums) => signed(saved(sums))), "number"],
];

const REQUEST_COLUMNS = [
  ["Time", link],
  ["Tenant", (request) => request.tenant ?? NONE, "name wide"],
  ["Model", (request) => request.model || NONE, "name"],
  ["Events", events, "events"],
  ["Received", (request) => count(request.tokens_received), "number wide"],
  ["Sent", (request) => count(request.tokens_sent), "number wide"],
  [
    "Hit rate",
    ({ usage, response_cache: cache }) => (cache === "hit" ? NONE : percent(usage?.cache_read, usage?.input)),
    "number wide",
  ],
  ["Saved", ({ cost }) => (cost ? signed(cost.direct_usd - cost.usd) : NONE), "number wide"],
];
