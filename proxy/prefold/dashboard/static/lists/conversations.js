import { CONVERSATIONS, LIST, PAGE, go, panelLink, view } from "../lib/address.js";
import { get } from "../lib/api.js";
import { badge, byId, classed, fill, quiet, table } from "../lib/dom.js";
import { NONE, count, localInput, moment, money, plural, shortTime } from "../lib/format.js";

const PAGE_SIZE = 10;
const NONE_FOUND = "No conversations were found. They are kept for audit.retention_days.";
const NO_PERSON = " A person is the exact value of Prefold-Principal.";
const FIELDS = ["person", "since", "until", "sort"];

/** Times that the list's own fields give take the place of the page's period. */
export function loadConversations({ tenant, span = "24h", from, to, person, since, until, sort, skip }, signal) {
  const period = since || until ? { from: since, to: until } : from || to ? { from, to } : { span };
  return get("conversations", { ...period, tenant, principal: person, sort, cursor: skip, limit: PAGE_SIZE }, signal);
}

export function drawConversationFilters() {
  const { person = "", since, until, sort = "time" } = view(CONVERSATIONS);
  const values = { person, since: localInput(since), until: localInput(until), sort };
  for (const id of FIELDS) if (byId(id).value !== values[id]) byId(id).value = values[id];
  byId("all-conversations").hidden = !(person || since || until);
}

export function drawConversations({ conversations, total, next, truncated_at: truncatedAt }) {
  const { person, skip = 0 } = view(CONVERSATIONS);
  const oldest = truncatedAt && moment(truncatedAt, { dateStyle: "medium", timeStyle: "short" });
  fill(
    "conversations",
    conversations.length ? table(COLUMNS, conversations) : quiet(NONE_FOUND, person && NO_PERSON),
    oldest && classed("p", "note", `This covers only requests since ${oldest}. Choose a person or a shorter time.`),
  );
  fill("conversation-count", total > 0 && `${plural(total, "conversation")}, with their turns and cost in this time`);
  byId("next-conversations").hidden = !next;
  byId("next-conversations").onclick = () => go(PAGE, { skip: next });
  byId("previous-conversations").hidden = !Number(skip);
  byId("previous-conversations").onclick = () => go(PAGE, { skip: Math.max(0, skip - PAGE_SIZE) });
}

function followFields(event) {
  event.preventDefault();
  const [person, since, until, sort] = FIELDS.map((id) => byId(id).value.trim());
  const instant = (local) => local && new Date(local).toISOString();
  if (event.currentTarget.checkValidity()) go(LIST, { person, since: instant(since), until: instant(until), sort });
}

byId("conversation-filters").onchange = byId("conversation-filters").onsubmit = followFields;
byId("all-conversations").onclick = () => go([...LIST, "sort"]);

function cost({ cost_usd: usd, uncosted_requests: uncosted }) {
  if (usd === null) return uncosted ? classed("span", "quiet", "unknown") : NONE;
  return [money(usd), uncosted > 0 && classed("small", "quiet", `and ${count(uncosted)} unknown`)];
}

const link = ({ id, tenant, principal }) => panelLink({ conversation: id, in: tenant, by: principal }, id);

const COLUMNS = [
  ["Conversation", link, "name short"],
  ["Person", (each) => each.principal ?? NONE, "name short"],
  ["Tenant", (each) => each.tenant, "name short wide"],
  ["Model", (each) => each.models.join(", "), "name short widest"],
  ["First", (each) => shortTime(each.first), "widest"],
  ["Last", (each) => shortTime(each.last), "wide"],
  [
    "Turns",
    (each) => [each.failed_requests > 0 && badge(`${each.failed_requests} failed`, "bad"), count(each.turns)],
    "number words",
  ],
  ["Folds", (each) => count(each.folds), "number wide"],
  ["Cost", cost, "number"],
];
