// The tenant and the period, and the file of costs for them.
import { FILTERS, SCOPE, go, view } from "../lib/address.js";
import { getFile } from "../lib/api.js";
import { byId, element, fill, notify } from "../lib/dom.js";

const RETRY_MS = 3000;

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

const setPeriod = (period) => go(["tenant", "person", "sort", ...FILTERS], period);

byId("tenant").onchange = ({ target }) => go([...SCOPE, "person", "since", "until", "sort"], { tenant: target.value });
byId("span").onchange = ({ target }) => {
  const today = new Date().toISOString().slice(0, 10);
  setPeriod(target.value === "dates" ? { from: `${today.slice(0, 8)}01`, to: today } : { span: target.value });
};
byId("dates").onchange = () => {
  if (byId("dates").checkValidity()) setPeriod({ from: byId("from").value, to: byId("to").value });
};
byId("download").onclick = () => download(view(SCOPE));

let retry = null;

export function cancelDownload() {
  clearTimeout(retry);
  notify("download-problem", "");
}

/** Keeps trying through an outage. */
async function download(scope) {
  try {
    const file = await getFile("costs.csv", scope);
    const href = URL.createObjectURL(file);
    element("a", { href, download: file.name }).click();
    URL.revokeObjectURL(href);
    cancelDownload();
  } catch (error) {
    cancelDownload();
    if (error.mayPass) retry = setTimeout(download, RETRY_MS, scope);
    notify(
      "download-problem",
      error.mayPass ? `${error.message} The file will download once it is back.` : error.message,
    );
  }
}
