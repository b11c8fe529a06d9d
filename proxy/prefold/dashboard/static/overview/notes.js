// The sentences under the totals: what failed, what the figures leave out, and what needs attention.
import { listLink } from "../lib/address.js";
import { classed, element } from "../lib/dom.js";
import { compact, count, less, money, percent, plural } from "../lib/format.js";

const MAX_REASONS = 5;
const MAX_NAMED = 3;
const PARTIES = { prefold: "prefold refused", upstream: "The upstream failed" };

export function notes(summary) {
  const { totals, groups } = summary;
  const sentences = [ourMarks(groups), vendorHeld(groups), ...aboutTotals(totals)].filter(Boolean);
  return [failures(summary), ...sentences.map((text) => classed("p", "note", text))];
}

function listed(items, name) {
  const rest = items.length - MAX_NAMED;
  return items.slice(0, MAX_NAMED).map(name).join(", ") + (rest > 0 ? ` and ${count(rest)} more` : "");
}

const nameOf = ({ tenant, model }) => (model ? `${model} (${tenant})` : tenant);

function failures({ totals, failures: reasons }) {
  if (!totals.failed_requests) return null;
  const explained = reasons.slice(0, MAX_REASONS).map(({ reason, requests, by, advice, groups }) => {
    const who = by === "upstream" && /^4\d\d$/.test(reason) ? "The upstream refused" : PARTIES[by];
    const where = listed(groups.filter(nameOf), nameOf);
    return element("li", {}, `${who} ${count(requests)} with ${reason}${where && `, for ${where}`}. ${advice}`);
  });
  return classed(
    "div",
    totals.failed_requests > totals.requests / 20 ? "notice" : "note",
    listLink({ event: "failed" }, `${plural(totals.failed_requests, "request")} failed`),
    ` (${percent(totals.failed_requests, totals.requests)}).`,
    element("ul", {}, explained),
  );
}

function ourMarks(groups) {
  const loss = (sums) => less(sums, "marks_cost_usd", "marks_saved_usd");
  const losing = groups.filter((sums) => loss(sums) > 1e-6).sort((one, other) => loss(other) - loss(one));
  if (!losing.length) return null;
  return (
    `prefold's own cache marks lost ${listed(losing, (sums) => `${money(loss(sums))} for ${nameOf(sums)}`)}: ` +
    "they paid for cache writes that have not been read. That is counted above. " +
    "prefold stops marking a kind of request that never reads them."
  );
}

function vendorHeld(groups) {
  const tenants = [...Map.groupBy(groups, (sums) => sums.tenant)].map(([tenant, some]) => {
    const total = (name) => some.reduce((sum, sums) => sum + (sums[name] ?? 0), 0);
    return { tenant, held: total("vendor_held_input_tokens"), all: total("input_tokens") };
  });
  const shares = tenants.filter(({ held }) => held).sort((one, other) => other.held - one.held);
  if (!shares.length) return null;
  return (
    "No budget reaches history that the vendor holds. Such requests had " +
    `${shares.map(({ tenant, held, all }) => `${percent(held, all)} of the input of ${tenant}`).join(", ")}. ` +
    "Have clients send the whole history: store: false in the Vercel AI SDK, and no previous_response_id. " +
    "To refuse the rest, set provider_storage.server_history: forbid in the policy."
  );
}

function aboutTotals(totals) {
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
      `Costs leave out ${plural(totals.unpriced_requests, "request")} with an unknown price. For those, the saving ` +
        "is in tokens that the server did not have to process. For dollars, set a price under models in the policy.",
    totals.unpriced_past_window &&
      `${plural(totals.unpriced_past_window, "request")} would not have fitted the model's window. ` +
        "They are compared with a client that drops its oldest turns to fit, and so has the rest processed again.",
    totals.unknown_usage &&
      `Tokens and costs leave out ${plural(totals.unknown_usage, "request")} with no reported usage.`,
    totals.constraints_dropped && [
      listLink({ event: "constraints_dropped" }, "Folds had no room"),
      ` for ${plural(totals.constraints_dropped, "constraint")}. Raise the budget.`,
    ],
  ];
}
