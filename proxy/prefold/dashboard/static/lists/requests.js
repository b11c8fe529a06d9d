import { FILTERS, LIST, PAGE, go, panelLink, view } from "../lib/address.js";
import { get } from "../lib/api.js";
import { badge, byId, fill, quiet, signed, table } from "../lib/dom.js";
import { NONE, count, percent, shortTime, words } from "../lib/format.js";

const PAGE_SIZE = 20;
const NONE_YET = "None among the newest records. Look at older ones.";
const NONE_FOUND = "No records were found. They are kept for audit.retention_days, and totals for longer.";

const FILTER_WORDS = {
  of: (tenant) => `Tenant ${tenant}`,
  model: (model) => (model === "-" ? "No model" : `Model ${model}`),
  cause: words,
  event: words,
  key: (key) => `Key ${key}`,
  side: (side) => side.replace(/^in\./, "On trial: ").replace(/^out\./, "Outside the trial: "),
};

export function loadList({ of, ...query }, signal) {
  const span = query.from || query.to ? "" : "24h";
  const tenant = query.event === "unidentified" ? null : (of ?? query.tenant); // Such requests have none.
  return get("requests", { span, ...query, tenant, limit: PAGE_SIZE }, signal);
}

export function drawFilter() {
  const filters = Object.entries(view(FILTERS));
  fill(
    "filter",
    filters.map(([name, value]) => badge(FILTER_WORDS[name](value))),
  );
  byId("unfilter").hidden = !filters.length;
  byId("newest").hidden = !view(LIST).cursor;
}

export function drawList({ requests, next }) {
  fill("requests", requests.length ? table(COLUMNS, requests) : quiet(next ? NONE_YET : NONE_FOUND));
  byId("older").hidden = !next;
  byId("older").onclick = () => go(PAGE, { cursor: next });
}

export function events(request) {
  const cause = request.prefix_break?.cause;
  return [
    isFailure(request) && badge(`${request.status} ${request.error ?? ""}`, "bad"),
    hasClientLeft(request) && badge("Client left"),
    request.blocked_tools.length > 0 && badge("Guard", "bad"),
    request.failed_open && badge("Failed open", "bad"),
    request.prompt?.constraints_dropped > 0 && badge("Constraints dropped", "bad"),
    request.revoked_documents.length > 0 && badge("Document revoked", "warn"),
    isFold(request) && badge("Fold", "good"),
    request.prompt?.reminder && badge("Reminder"),
    request.prompt?.notes > 0 && badge("Note", "good"),
    cause && cause !== "fold" && badge(words(cause), "warn"),
    request.response_cache === "hit" && badge("Cached reply", "good"),
    request.observed && badge("Observed"),
  ];
}

const hasClientLeft = ({ error }) => error === "client_left";

/** Agrees with how the totals count failures. */
export const isFailure = (request) => !hasClientLeft(request) && (request.status >= 400 || Boolean(request.error));

export const isFold = (request) => request.prompt?.new_fold || request.prefix_break?.cause === "fold";

export const sidesOf = ({ trials = [], rules }) =>
  trials.map((rule) => `${rules.includes(rule) ? "in" : "outside"} ${rule}`);

export const hitRate = ({ usage, response_cache: cache }) =>
  cache === "hit" ? NONE : percent(usage?.cache_read, usage?.input);

export const conversationLink = ({ conversation, tenant }, text = conversation) =>
  conversation && panelLink({ conversation, in: tenant }, text);

const COLUMNS = [
  ["Time", (request) => panelLink({ request: request.id }, shortTime(request.time), `open-${request.id}`)],
  ["Tenant", (request) => request.tenant ?? NONE, "name wide"],
  ["Model", (request) => request.model || NONE, "name"],
  ["Conversation", (request) => conversationLink(request) ?? NONE, "name short widest"],
  ["Events", events, "events"],
  ["Received", (request) => count(request.tokens_received), "number wide"],
  ["Sent", (request) => count(request.tokens_sent), "number wide"],
  ["Hit rate", hitRate, "number wide"],
  ["Saved", ({ cost }) => (cost ? signed(cost.direct_usd - cost.usd) : NONE), "number wide"],
];
