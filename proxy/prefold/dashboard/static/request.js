import { get } from "./api.js";
import { badge, byId, classed, element, fill, quiet, sized, table } from "./dom.js";
import { count, moment, money, plural, words } from "./format.js";

const PARTS = { head: "Head", ledger: "Ledger", recent: "Recent turns", tail: "Volatile tail" };

export async function openRequest(id) {
  const path = `requests/${encodeURIComponent(id)}`;
  const content = await get(path).then(
    (request) => [
      prefixBreak(request.prefix_break),
      prompt(request),
      usage(request),
      ledger(request, path),
      facts(request),
    ],
    (error) => classed("p", "notice", error.message),
  );
  fill("request-title", "Request ", element("code", {}, id));
  fill("request-body", content);
  if (!byId("request").open) byId("request").showModal();
}

const section = (title, ...children) => element("section", {}, element("h3", {}, title), ...children);

function prefixBreak(found) {
  if (!found) return null;
  const before = element(
    "a",
    { href: `#${new URLSearchParams({ request: found.previous_request })}` },
    "the request before",
  );
  const cost = found.cost_usd ? `, for ${money(found.cost_usd)}` : "";
  const billed = found.tokens > 0 && ` ${plural(found.tokens, "token")} billed again${cost}.`;
  return classed(
    "section",
    "note",
    element("h3", {}, `The prefix broke: ${words(found.cause).toLowerCase()}`),
    element("p", {}, "First difference from ", before, `: ${found.at}.`, billed),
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
    classed(
      "ul",
      "legend",
      parts.map((part) => element("li", {}, classed("i", part), `${PARTS[part]} ${count(shape.layout[part])}`)),
    ),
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

function ledger(request, path) {
  if (!request.prompt?.layout.ledger) return null;
  if (!request.ledger) {
    const why =
      "ledger" in request
        ? "Its text was purged, or rests on a withheld document."
        : "Its text is stored only where the policy sets audit.store_text.";
    return section("Ledger", quiet(why));
  }
  const headings = Object.entries(request.ledger).filter(([, entries]) => Array.isArray(entries) && entries.length);
  return section(
    "Ledger",
    headings.flatMap(([heading, entries]) => [
      element("h4", {}, words(heading)),
      classed(
        "ul",
        "entries",
        entries.map((entry) => ledgerEntry(entry, path)),
      ),
    ]),
  );
}

/** A statement, a conflict between two, or a range of turns that were left out. */
function ledgerEntry(entry, path) {
  const text = entry.text ?? entry.texts?.join(" ⇄ ") ?? `Turns ${entry.first} to ${entry.last}`;
  const shown = element("div");
  const buttons = [...new Set(entry.source_ids ?? [entry.first, entry.last])].map((source) =>
    element(
      "button",
      { className: "source", ariaLabel: `Source ${source}`, ariaExpanded: "false", onclick: toggle },
      source,
    ),
  );

  async function toggle({ target }) {
    const opens = target.ariaExpanded === "false";
    buttons.forEach((button) => (button.ariaExpanded = String(opens && button === target)));
    shown.replaceChildren(
      ...(opens ? await sourceOf(`${path}/sources/${encodeURIComponent(target.textContent)}`, text) : []),
    );
    const mark = shown.querySelector("mark");
    if (mark) mark.parentElement.scrollTop = mark.offsetTop - 48;
  }

  const status = entry.status && entry.status !== "active" && badge(entry.status, "warn");
  const speaker = entry.speaker && classed("span", "quiet", `${entry.tool ?? entry.speaker}: `);
  return element(
    "li",
    {},
    classed("div", "card-top", element("p", {}, speaker, text, " ", status), classed("span", "sources", buttons)),
    shown,
  );
}

async function sourceOf(path, quote) {
  try {
    const { text, role, source_id: id } = await get(path);
    const at = text.indexOf(quote);
    const pieces = at < 0 ? [text] : [text.slice(0, at), element("mark", {}, quote), text.slice(at + quote.length)];
    return [element("pre", { tabIndex: 0, ariaLabel: `Turn ${id}, from the ${role}` }, pieces)];
  } catch (error) {
    return [classed("p", "notice", error.message)];
  }
}

function facts(request) {
  const milliseconds = (name, label) => request[name] !== null && `${request[name]} ms ${label}`;
  const rows = {
    Time: moment(request.time, { dateStyle: "medium", timeStyle: "medium" }),
    Status: [request.status, request.error],
    Tenant: request.tenant,
    Principal: request.principal,
    Model: [request.model, `${request.api} API`],
    Policy: [request.policy_version, ...request.rules],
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
