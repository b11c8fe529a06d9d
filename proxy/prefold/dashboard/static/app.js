import { FILTERS, LIST, PANEL, SCOPE, go, view } from "./address.js";
import { token } from "./api.js";
import { drawConversation, loadConversation } from "./conversation.js";
import { byId, element, emptyAll, fill, notify } from "./dom.js";
import { Feed } from "./feed.js";
import { drawFilter, drawList, loadList } from "./list.js";
import { drawSummary, loadSummary } from "./overview.js";
import { drawRequest, loadRequest } from "./request.js";
import { drawScope } from "./scope.js";

const REFRESH_MS = 10_000;
const THEME_KEY = "prefold-theme";

const problems = { summary: "", list: "" };
const reporter = (name) => (text) => {
  problems[name] = text;
  notify("problem", problems.summary || problems.list);
};
const summary = new Feed(byId("summary"), { load: loadSummary, draw: drawSummary, report: reporter("summary") });
const list = new Feed(byId("requests"), { load: loadList, draw: drawList, report: reporter("list") });
const panel = new Feed(byId("panel-body"), {
  load: (query, signal) => (query.request ? loadRequest : loadConversation)(query, signal),
  draw: (data) => (view(PANEL).request ? drawRequest : drawConversation)(data),
  report: (text) => notify("panel-problem", text),
});

function followAddress() {
  const isIn = token.get() !== null;
  byId("sign-in").hidden = isIn;
  for (const id of ["scope", "sign-out", "signed-in"]) byId(id).hidden = !isIn;
  drawScope();
  if (!isIn) return;
  drawFilter();
  summary.show(view(SCOPE));
  list.show(view(LIST));
  showPanel(view(PANEL));
}

function refresh() {
  if (document.hidden || byId("panel").open) return;
  summary.refresh();
  list.refresh();
}

function showPanel(query) {
  if (!query.request && !query.conversation) return closePanel();
  const title = query.request ? "Request " : "Conversation ";
  fill("panel-title", title, element("code", {}, query.request ?? query.conversation));
  panel.show(query);
  if (byId("panel-body").ariaBusy === "true") fill("panel-body");
  if (!byId("panel").open) byId("panel").showModal();
}

function closePanel() {
  panel.stop();
  fill("panel-body");
  byId("panel").close();
}

function signOut(problem = "") {
  token.forget();
  summary.stop();
  list.stop();
  closePanel();
  emptyAll();
  byId("find").reset();
  followAddress();
  notify("problem", problem);
  byId("token").focus();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
}

token.onrejected = () => signOut("That is not the admin token.");
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value);
  event.target.reset();
  followAddress();
};
byId("sign-out").onclick = () => {
  history.replaceState(null, "", location.pathname);
  signOut();
};
byId("find").onsubmit = (event) => {
  event.preventDefault();
  const id = byId("find-id").value.trim();
  go(LIST, id.startsWith("pf_") ? { request: id } : { conversation: id });
};
byId("theme").onclick = () => {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  localStorage.setItem(THEME_KEY, document.documentElement.dataset.theme);
};
byId("unfilter").onclick = () => go(SCOPE);
byId("newest").onclick = () => go([...SCOPE, ...FILTERS]);
byId("panel").addEventListener("close", ({ target }) => token.get() && !target.open && go(LIST));
byId("panel").addEventListener("click", ({ target }) => target === byId("panel") && target.close());
window.onhashchange = followAddress;
setInterval(refresh, REFRESH_MS);

const base = new URL("..", location).href.slice(0, -1);
byId("base-urls").textContent =
  `export OPENAI_BASE_URL=${base}/v1\nexport ANTHROPIC_BASE_URL=${base}\nexport GOOGLE_GEMINI_BASE_URL=${base}`;
setTheme(localStorage.getItem(THEME_KEY) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
if (token.get() === null) signOut();
else followAddress();
