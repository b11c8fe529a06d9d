import { Refused, get, token } from "./api.js";
import { byId, element, fill } from "./dom.js";
import { drawRequests, drawSummary } from "./overview.js";
import { openRequest } from "./request.js";

const REFRESH_MS = 10_000;
const PAGE_SIZE = 20;
const THEME_KEY = "prefold-theme";

const page = { cursor: null, next: null };
let latestLoad = 0;

function show(view) {
  for (const id of ["sign-in", "empty", "overview"]) byId(id).hidden = id !== view;
  for (const id of ["span", "sign-out"]) byId(id).hidden = view === "sign-in";
  byId("tenant").hidden = view === "sign-in" || byId("tenant").options.length < 3;
}

function report(problem) {
  fill("problem", problem);
  byId("problem").hidden = !problem;
}

function signOut(problem = "") {
  latestLoad++;
  token.forget();
  byId("request").close();
  report(problem);
  show("sign-in");
  byId("token").focus();
}

async function load() {
  const [thisLoad, tenant] = [++latestLoad, byId("tenant").value];
  try {
    const [summary, listed] = await Promise.all([
      get("summary", { span: byId("span").value, tenant }),
      get("requests", { limit: PAGE_SIZE, tenant, cursor: page.cursor }),
    ]);
    if (thisLoad === latestLoad) draw(summary, listed, tenant);
  } catch (error) {
    if (thisLoad !== latestLoad) return;
    if (error.status === 401 || error.status === 403) signOut("That is not the admin token.");
    else report(`${error instanceof Refused ? error.message : "The proxy cannot be reached."} Trying again shortly.`);
  }
}

function draw(summary, listed, tenant) {
  const names = new Set(["", ...summary.tenants, tenant]);
  if (document.activeElement !== byId("tenant")) {
    fill(
      "tenant",
      [...names].map((name) => element("option", { value: name, selected: name === tenant }, name || "All tenants")),
    );
  }
  drawSummary(summary);
  drawRequests(listed.requests);
  page.next = listed.next;
  byId("older").hidden = !page.next;
  byId("newest").hidden = !page.cursor;
  report("");
  show(summary.totals.requests ? "overview" : "empty");
}

function turnTo(cursor) {
  page.cursor = cursor;
  load();
}

function followAddress() {
  const id = new URLSearchParams(location.hash.slice(1)).get("request");
  if (id && token.get()) openRequest(id);
  else byId("request").close();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value);
  event.target.reset();
  load().then(followAddress);
};
byId("find").onsubmit = (event) => {
  event.preventDefault();
  location.hash = new URLSearchParams({ request: byId("request-id").value.trim() });
};
byId("theme").onclick = () => {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  localStorage.setItem(THEME_KEY, document.documentElement.dataset.theme);
};
byId("sign-out").onclick = () => signOut();
byId("span").onchange = load;
byId("tenant").onchange = byId("newest").onclick = () => turnTo(null);
byId("older").onclick = () => turnTo(page.next);
byId("request").onclose = () => token.get() && history.replaceState(null, "", location.pathname);
byId("request").onclick = ({ target }) => target === byId("request") && target.close();
window.onhashchange = followAddress;
setInterval(() => token.get() && !document.hidden && !byId("request").open && load(), REFRESH_MS);

const base = new URL("..", location).href.slice(0, -1);
fill(
  "base-urls",
  `export OPENAI_BASE_URL=${base}/v1\nexport ANTHROPIC_BASE_URL=${base}\nexport GOOGLE_GEMINI_BASE_URL=${base}`,
);
setTheme(localStorage.getItem(THEME_KEY) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
if (token.get()) load().then(followAddress);
else signOut();
