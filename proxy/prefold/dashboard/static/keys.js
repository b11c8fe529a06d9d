import { listLink } from "./address.js";
import { badge, classed, element, quiet, table } from "./dom.js";
import { count, utcDay } from "./format.js";

const COLUMNS = [
  ["Tenant", (key) => key.tenant, "name"],
  ["Hash begins", (key) => [element("code", {}, key.key), " ", !key.listed && badge("Removed")], "words"],
  ["Requests", ({ tenant, key, requests }) => (requests ? listLink({ of: tenant, key }, count(requests)) : 0), "number"],
  ["Last used (UTC)", (key) => (key.last_used ? utcDay(key.last_used) : "not in this period"), "number words"],
];

/** Only for tenants with several keys, where there may be a rotation to finish. */
export function keysCard(keys) {
  const rotating = [...Map.groupBy(keys, (key) => key.tenant).values()].filter((some) => some.length > 1).flat();
  if (!rotating.length) return null;
  return classed(
    "section",
    "card",
    element("h2", {}, "Keys"),
    classed("div", "scrolls", table(COLUMNS, rotating)),
    quiet("Once a key is out of use, take its hash out of the policy."),
  );
}
