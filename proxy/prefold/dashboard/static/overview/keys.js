import { listLink } from "../lib/address.js";
import { badge, classed, element, quiet, table } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";

const ADVICE =
  "Counts are for the chosen period, and times are the latest of all. " +
  "Once a key has gone unused for long enough, take its hash out of the policy.";

const when = (time) => moment(time, { dateStyle: "medium", timeStyle: "short" });

function requests({ tenant, key, requests: accepted, refused }) {
  return [
    accepted ? listLink({ of: tenant, key }, count(accepted)) : "0",
    refused > 0 && element("small", {}, listLink({ event: "unidentified", key }, `${count(refused)} refused`)),
  ];
}

function lastUse({ last_used: used, last_refused: refused }) {
  const isRefused = refused && refused >= used;
  return [used ? when(used) : "no use recorded", isRefused && classed("small", "loss", `refused ${when(refused)}`)];
}

const COLUMNS = [
  ["Tenant", (key) => key.tenant, "name"],
  ["Hash begins", (key) => [element("code", {}, key.key), " ", !key.listed && badge("Removed")], "words"],
  ["Requests", requests, "number words"],
  ["Last used", lastUse, "number words"],
];

/** Shows only tenants with several keys or a removed one, since only they may have a rotation to finish. */
export function keysCard(keys) {
  const byTenant = [...Map.groupBy(keys, (key) => key.tenant).values()];
  const rotating = byTenant.filter((some) => some.length > 1 || !some[0].listed).flat();
  if (!rotating.length) return null;
  const isStillSent = rotating.some((key) => key.refused && !key.listed);
  return classed(
    "section",
    "card",
    element("h2", {}, "Keys"),
    isStillSent &&
      classed("p", "notice", "Clients sent a key after it was removed. Give them a new one, or put it back."),
    classed("div", "scrolls", table(COLUMNS, rotating)),
    quiet(ADVICE),
  );
}
