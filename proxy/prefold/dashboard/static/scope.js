// The tenant and the period, and the file of costs for them.
import { FILTERS, SCOPE, go, view } from "./address.js";
import { getFile } from "./api.js";
import { byId, element, fill, notify } from "./dom.js";

export function drawScope() {
  const { span = "24h", from = "", to = "" } = view(SCOPE);
  byId("span").value = from || to ? "dates" : span;
  byId("dates").hidden = !(from || to);
  for (const [id, date] of Object.entries({ from, to })) if (byId(id).value !== date) byId(id).value = date;
  offerTenants([]);
}

/** A name stays on offer once it has been seen, so that a quiet period takes no choice away. */
export function offerTenants(tenants) {
  const { tenant = "" } = view(SCOPE);
  const offered = [...byId("tenant").options].map((option) => option.value);
  const names = [...new Set(["", tenant, ...tenants, ...offered])].sort();
  if (names.length > offered.length) {
    fill(
      "tenant",
      names.map((name) => element("option", { value: name }, name || "All tenants")),
    );
  }
  byId("tenant").value = byId("tenant").title = tenant;
}

const setPeriod = (period) => go(["tenant", ...FILTERS], period);

byId("tenant").onchange = ({ target }) => go(SCOPE, { tenant: target.value });
byId("span").onchange = ({ target }) => {
  const today = new Date().toISOString().slice(0, 10);
  setPeriod(target.value === "dates" ? { from: `${today.slice(0, 8)}01`, to: today } : { span: target.value });
};
byId("dates").onchange = () => {
  if (byId("dates").checkValidity()) setPeriod({ from: byId("from").value, to: byId("to").value });
};
byId("download").onclick = async () => {
  const scope = view(SCOPE);
  try {
    const href = URL.createObjectURL(await getFile("costs.csv", scope));
    const period = scope.from || scope.to ? `${scope.from ?? ""}-to-${scope.to ?? ""}` : `last-${scope.span ?? "24h"}`;
    element("a", { href, download: `prefold-costs-${period}.csv` }).click();
    URL.revokeObjectURL(href);
    notify("download-problem", "");
  } catch (error) {
    notify("download-problem", error.message);
  }
};
