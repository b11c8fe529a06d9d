import { panelLink } from "../lib/address.js";
import { get } from "../lib/api.js";
import { varyingLine } from "../overview/causes.js";
import { legend } from "../lib/chart.js";
import { classed, element, fill, quiet, section, sized, table } from "../lib/dom.js";
import { count, moment, money, plural, words } from "../lib/format.js";
import { ledger, reopenTurn } from "./ledger.js";
import { conversationLink, sidesOf } from "../lists/requests.js";
import { turnsSection } from "./turns.js";

const PARTS = { head: "Head", ledger: "Ledger", recent: "Recent turns", tail: "Volatile tail" };
const LEFT_OUT = " Its text, and all that may repeat it, is left out here.";

/** A record never changes, but what may be seen of it does. So a refresh asks only about that. */
export async function loadRequest({ request }, signal, previous) {
  const path = `requests/${encodeURIComponent(request)}`;
  if (previous) {
    const { withheld_documents: withheld } = await get(`${path}/access`, {}, signal);
    if (JSON.stringify(withheld) === JSON.stringify(previous.withheld_documents ?? [])) return previous;
  }
  return get(path, {}, signal);
}

export function drawRequest(request) {
  fill(
    "panel-body",
    request.conversation && element("section", {}, element("p", {}, conversationLink(request, "See its conversation"))),
    cautions(request).map((text) => classed("section", "notice", text)),
    prefixBreak(request),
    prompt(request),
    usage(request),
    facts(request),
    turnsSection(request),
    ledger(request),
  );
  reopenTurn();
}

function cautions({ status, error, prompt: shape, revoked_documents: revoked, withheld_documents: withheld = [] }) {
  const barred = [...new Set([...revoked, ...withheld])];
  const hidden = withheld.length ? LEFT_OUT : "";
  const reason = error ? `: ${error}` : " from the upstream";
  return [
    (status >= 400 || error) && `This request ended with status ${status}${reason}.`,
    shape?.constraints_dropped > 0 &&
      `The fold had no room for ${plural(shape.constraints_dropped, "constraint")}, which the model did not see. ` +
        "Raise the budget.",
    barred.length > 0 && `A document in this request is now revoked or denied: ${barred.join(", ")}.${hidden}`,
  ].filter(Boolean);
}

function prefixBreak(request) {
  const found = request.prefix_break;
  if (!found) return null;
  const isSeparate = found.cause === "opening_varies";
  const before = panelLink({ request: found.previous_request }, isSeparate ? "a like request" : "the request before");
  const cost = found.cost_usd ? `, for ${money(found.cost_usd)}` : "";
  const billed = found.tokens > 0 && ` ${plural(found.tokens, "token")} billed again${cost}.`;
  return classed(
    "section",
    "note",
    element("h3", {}, `The prefix broke: ${words(found.cause).toLowerCase()}`),
    element("p", {}, "First difference from ", before, `: ${found.at}.`, billed),
    isSeparate && varyingLine(request),
    element("p", {}, found.advice),
  );
}

function prompt({ prompt: shape, tokens_received: received, observed }) {
  if (!shape) return null;
  const parts = Object.keys(PARTS).filter((part) => shape.layout[part]);
  const total = parts.reduce((sum, part) => sum + shape.layout[part], 0);
  const whole = Math.max(total, shape.budget ?? 0);
  const against = shape.budget ? `against a budget of ${count(shape.budget)}` : "with no budget";
  const folded = shape.folds ? `, and has been folded ${plural(shape.folds, "time")}` : "";
  const history = `${plural(shape.turns, "turn")} and ${plural(received, "token")}${folded}`;
  return section(
    observed ? "Prompt, had the policy been enforced" : "Prompt",
    quiet(`${plural(total, "token")} ${against}. The client's history has ${history}.`),
    classed(
      "div",
      "meter layout",
      parts.map((part) => sized(classed("i", part), "width", shape.layout[part] / whole)),
    ),
    legend(parts.map((part) => [part, `${PARTS[part]} ${count(shape.layout[part])}`])),
  );
}

function usage(request) {
  if (!request.usage) return section("Usage", quiet("The provider reported none."));
  const isHit = request.response_cache === "hit";
  const rows = [
    [isHit ? "Cached reply" : "Billed", isHit ? {} : request.usage, request.cost?.usd],
    request.enforced_usage
      ? ["Enforced, estimated", request.enforced_usage, request.cost?.enforced_usd]
      : ["Direct, estimated", request.direct_usage, request.cost?.direct_usd],
  ];
  const tokens = ["input", "cache_read", "cache_write", "output"].map((name, index) => [
    words(name),
    (row) => count(row[1][name]),
    index < 2 ? "number" : "number wide",
  ]);
  const cost = ["Cost", (row) => (request.cost ? money(row[2]) : "unknown"), "number"];
  return section("Usage", classed("div", "scrolls", table([["Basis", (row) => row[0]], ...tokens, cost], rows)));
}

function facts(request) {
  const milliseconds = (name, label) => request[name] !== null && `${request[name]} ms ${label}`;
  const rows = {
    Time: moment(request.time, { dateStyle: "medium", timeStyle: "medium" }),
    Status: [request.status, request.error],
    Tenant: request.tenant,
    "Key's hash begins": request.key,
    Principal: request.principal,
    Conversation: request.conversation,
    Model: [request.model, `${request.api} API`],
    Policy: [request.policy_version, ...request.rules],
    Trials: sidesOf(request),
    Documents: request.documents,
    Actions: request.actions,
    Warnings: request.warnings,
    "Blocked tools": request.blocked_tools,
    "Failed open in": request.failed_open,
    "Response cache": [request.response_cache, request.response_cache_reason],
    Timing: [
      milliseconds("added_ms", "added"),
      milliseconds("first_byte_ms", "to the first byte"),
      milliseconds("total_ms", "in all"),
    ],
    Traceparent: request.traceparent,
  };
  const given = Object.entries(rows).map(([name, values]) => [name, [values].flat().filter(Boolean).join(", ")]);
  const pairs = given.flatMap(([name, text]) => (text ? [element("dt", {}, name), element("dd", {}, text)] : []));
  return section("Details", element("dl", {}, pairs));
}
