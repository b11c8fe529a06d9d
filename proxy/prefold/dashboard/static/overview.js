import { listLink } from "./address.js";
import { get } from "./api.js";
import { causes, loadExample } from "./causes.js";
import { byId, classed, element, fill, quiet, signed, table, toneOf } from "./dom.js";
import { NONE, compact, count, money, percent, plural } from "./format.js";
import { keysCard } from "./keys.js";
import { offerTenants } from "./scope.js";
import { timeline } from "./timeline.js";
import { trialCard } from "./trials.js";

const MAX_REASONS = 3;

const less = (sums, minuend, subtrahend) => (sums[minuend] ?? 0) - (sums[subtrahend] ?? 0);
const saved = (sums) => less(sums, "direct_cost_usd", "cost_usd");
const tokensSaved = (sums) => less(sums, "direct_input_tokens", "input_tokens") - (sums.extraction_tokens ?? 0);
const isUnpriced = (sums) => (sums.unpriced_requests || sums.unknown_usage) && !sums.cost_usd && !sums.direct_cost_usd;
const ifPriced = (cell) => (sums) => (isUnpriced(sums) ? classed("span", "quiet", "unknown") : cell(sums));

export async function loadSummary(scope, signal) {
  const summary = await get("summary", scope, signal);
  return { ...summary, example: await loadExample(summary, scope, signal) };
}

export function drawSummary(summary) {
  offerTenants(summary.tenants);
  byId("empty").hidden = Boolean(summary.totals.requests);
  byId("overview").hidden = !summary.totals.requests;
  fill("tiles", tiles(summary.totals));
  fill(
    "notes",
    failures(summary),
    notes(summary.totals).map((text) => classed("p", "note", text)),
  );
  fill("chart", timeline(summary));
  fill("causes", causes(summary));
  fill("groups", table(GROUP_COLUMNS, summary.groups));
  fill("comparisons", summary.trials.map(trialCard), keysCard(summary.keys));
}

// The whole row leads where its link does, unless the click ends a selection.
byId("groups").onclick = ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a")?.click();
};

function tiles(totals) {
  const tile = (title, value, detail) =>
    classed("div", "card tile", element("h2", {}, title), classed("p", "figure", value), quiet(detail));
  const [saving, tokens] = [saved(totals), tokensSaved(totals)];
  const amount = classed("span", toneOf(saving), money(Math.abs(saving)));
  const failed = totals.failed_requests && [classed("span", "loss", `${count(totals.failed_requests)} failed`), ", "];
  const cached = `${count(totals.response_cache_hits)} from the response cache`;
  const savingDetail = isUnpriced(totals) || !totals.direct_cost_usd
    ? "no request has both a price and usage"
    : `${percent(Math.abs(saving), totals.direct_cost_usd)} of ${money(totals.direct_cost_usd)} direct, estimated`;
  return [
    tile(toneOf(saving) === "loss" ? "Net loss" : "Net savings", ifPriced(() => amount)(totals), savingDetail),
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
    tile("Requests", count(totals.requests), [...(failed || []), cached]),
  ];
}

function failures({ totals, failures: reasons }) {
  if (!totals.failed_requests) return null;
  const commonest = reasons.slice(0, MAX_REASONS).map(({ reason, requests }) => `${count(requests)} with ${reason}`);
  return classed(
    "p",
    totals.failed_requests > totals.requests / 20 ? "notice" : "note",
    listLink({ event: "failed" }, `${plural(totals.failed_requests, "request")} failed`),
    ` (${percent(totals.failed_requests, totals.requests)}): ${commonest.join(", ")}.`,
  );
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
    totals.constraints_dropped && [
      listLink({ event: "constraints_dropped" }, "Folds had no room"),
      ` for ${plural(totals.constraints_dropped, "constraint")}. Raise the budget.`,
    ],
  ].filter(Boolean);
}

function drift(sums) {
  if (!sums.drift_reported_tokens) return NONE;
  const off = Math.round((100 * sums.drift_estimated_tokens) / sums.drift_reported_tokens) - 100;
  return `${off > 0 ? "+" : ""}${off}%`;
}

function groupLink({ tenant, model }) {
  return listLink(tenant ? { of: tenant, model: model || "-" } : { event: "unidentified" }, model || "none");
}

const GROUP_COLUMNS = [
  ["Tenant", (sums) => sums.tenant || NONE, "name"],
  ["Model", groupLink, "name"],
  ["Requests", (sums) => count(sums.requests), "number wide"],
  ["Failed", (sums) => count(sums.failed_requests), "number widest"],
  ["Input tokens", (sums) => compact(sums.input_tokens), "number wide"],
  ["Hit rate", (sums) => percent(sums.cache_read_tokens, sums.input_tokens), "number"],
  ["Estimate drift", drift, "number wide"],
  ["Direct", ifPriced((sums) => money(sums.direct_cost_usd)), "number wide"],
  ["With prefold", ifPriced((sums) => money(sums.cost_usd)), "number wide"],
  ["Saved", ifPriced((sums) => signed(saved(sums))), "number"],
];
