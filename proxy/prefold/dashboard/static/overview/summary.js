import { listLink } from "../lib/address.js";
import { get } from "../lib/api.js";
import { causes, loadLines } from "./causes.js";
import { byId, classed, element, fill, quiet, signed, table, toneOf } from "../lib/dom.js";
import { NONE, compact, count, less, money, percent, plural } from "../lib/format.js";
import { keysCard } from "./keys.js";
import { notes } from "./notes.js";
import { offerTenants } from "./scope.js";
import { timeline } from "./timeline.js";
import { trialCard } from "./trials.js";

const saved = (sums) => less(sums, "direct_cost_usd", "cost_usd");
const tokensSaved = (sums) => less(sums, "direct_input_tokens", "input_tokens") - (sums.extraction_tokens ?? 0);
const isUnpriced = (sums) => (sums.unpriced_requests || sums.unknown_usage) && !sums.cost_usd && !sums.direct_cost_usd;
const isInTokens = (sums) => isUnpriced(sums) && sums.unpriced_direct_processed_tokens;
const processingSaved = (sums) => less(sums, "unpriced_direct_processed_tokens", "unpriced_processed_tokens");
const ifPriced = (cell) => (sums) => (isUnpriced(sums) ? classed("span", "quiet", "unknown") : cell(sums));

export async function loadSummary(scope, signal) {
  const summary = await get("summary", scope, signal);
  return { ...summary, lines: await loadLines(summary, scope, signal) };
}

export function drawSummary(summary) {
  offerTenants(summary.tenants);
  byId("empty").hidden = Boolean(summary.totals.requests);
  byId("overview").hidden = !summary.totals.requests;
  fill("tiles", tiles(summary.totals));
  fill("notes", notes(summary));
  fill("chart", timeline(summary));
  fill("causes", causes(summary));
  fill("groups", table(GROUP_COLUMNS, summary.groups));
  fill("comparisons", summary.trials.map(trialCard), keysCard(summary.keys));
}

// The whole row leads where its link does, unless the click ends a selection.
byId("groups").onclick = ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a")?.click();
};

const tile = (title, value, detail) =>
  classed("div", "card tile", element("h2", {}, title), classed("p", "figure", value), quiet(detail));

function tiles(totals) {
  const tokens = tokensSaved(totals);
  const failed = totals.failed_requests && [classed("span", "loss", `${count(totals.failed_requests)} failed`), ", "];
  const cached = `${count(totals.response_cache_hits)} from the response cache`;
  const notes =
    totals.reminders || totals.notes
      ? `, ${plural(totals.reminders, "reminder")} and ${plural(totals.notes, "note")}`
      : "";
  return [
    isInTokens(totals) ? processingTile(totals) : savingsTile(totals),
    tile(
      "Cache hit rate",
      percent(totals.cache_read_tokens, totals.input_tokens),
      `of ${compact(totals.input_tokens)} input tokens`,
    ),
    tile(
      tokens < 0 ? "Input tokens added" : "Input tokens saved",
      compact(Math.abs(tokens)),
      `with ${plural(totals.folds, "fold")}${notes}`,
    ),
    tile("Requests", count(totals.requests), [...(failed || []), cached]),
  ];
}

function savingsTile(totals) {
  const saving = saved(totals);
  const amount = classed("span", toneOf(saving), money(Math.abs(saving)));
  const detail = totals.direct_cost_usd
    ? `${percent(Math.abs(saving), totals.direct_cost_usd)} of ${money(totals.direct_cost_usd)} direct, estimated`
    : "no request has both a price and usage";
  return tile(toneOf(saving) === "loss" ? "Net loss" : "Net savings", ifPriced(() => amount)(totals), detail);
}

function processingTile(totals) {
  const [saving, direct] = [processingSaved(totals), totals.unpriced_direct_processed_tokens];
  return tile(
    saving < 0 ? "Extra tokens processed" : "Tokens not processed",
    classed("span", toneOf(saving), compact(Math.abs(saving))),
    `${percent(Math.abs(saving), direct)} of ${compact(direct)} direct, estimated`,
  );
}

function savedCell(sums) {
  if (!isInTokens(sums)) return ifPriced(() => signed(saved(sums)))(sums);
  return classed("span", toneOf(processingSaved(sums)), `${compact(processingSaved(sums))} tokens`);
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
  ["Saved", savedCell, "number words"],
];
