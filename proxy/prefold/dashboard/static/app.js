import { CONVERSATIONS, FILTERS, LIST, PAGE, SCOPE, go, view } from "./lib/address.js";
import { token } from "./lib/api.js";
import { byId, emptyAll, notify } from "./lib/dom.js";
import { Feed } from "./lib/feed.js";
import { drawConversationFilters, drawConversations, loadConversations } from "./lists/conversations.js";
import { drawFilter, drawList, loadList } from "./lists/requests.js";
import { cancelDownload, drawScope } from "./overview/scope.js";
import { drawSummary, loadSummary } from "./overview/summary.js";
import { closePanel, showPanel } from "./panel/panel.js";

const REFRESH_MS = 10_000;
const THEME_KEY = "prefold-theme";

const problems = new Map();
const paused = new Set();

/** The parts of the page share one notice of trouble, and one of a pause. */
function feed(id, options) {
  const report = (text) => notify("problem", [...problems.set(id, text).values()].find(Boolean) ?? "");
  const onpause = (isPaused) => {
    paused[isPaused ? "add" : "delete"](id);
    byId("paused").hidden = !paused.size;
  };
  return new Feed(byId(id), { report, onpause, ...options });
}

const summary = feed("summary", { load: loadSummary, draw: drawSummary });
const list = feed("requests", { load: loadList, draw: drawList });
// A busy proxy has many records to add up for this list, so it is asked for less often there.
const conversations = feed("conversations", { load: loadConversations, draw: drawConversations, rest: 30 });

function followAddress() {
  const isIn = token.get() !== null;
  byId("sign-in").hidden = isIn;
  for (const id of ["scope", "to-conversations", "sign-out", "signed-in"]) byId(id).hidden = !isIn;
  drawScope();
  if (!isIn) return;
  drawFilter();
  drawConversationFilters();
  summary.show(view(SCOPE));
  list.show(view(LIST));
  conversations.show(view([...SCOPE, ...CONVERSATIONS]));
  showPanel();
}

function refresh() {
  if (document.hidden) return;
  summary.refresh();
  if (byId("panel").open) return; // The link that opened it must stay, to take the focus back.
  list.refresh();
  conversations.refresh();
}

function signOut(problem = "") {
  token.forget();
  for (const each of [summary, list, conversations]) each.stop();
  cancelDownload();
  closePanel();
  emptyAll();
  for (const id of ["find", "conversation-filters"]) byId(id).reset();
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
  go(PAGE, id.startsWith("pf_") ? { request: id } : { conversation: id });
};
byId("theme").onclick = () => {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  localStorage.setItem(THEME_KEY, document.documentElement.dataset.theme);
};
byId("to-conversations").onclick = () => {
  byId("conversation-list").scrollIntoView();
  byId("person").focus();
};
byId("unfilter").onclick = () => go([...SCOPE, ...CONVERSATIONS]);
byId("newest").onclick = () => go([...SCOPE, ...CONVERSATIONS, ...FILTERS]);
window.onhashchange = followAddress;
document.onvisibilitychange = refresh;
setInterval(refresh, REFRESH_MS);

const base = new URL("..", location).href.slice(0, -1);
byId("base-urls").textContent =
  `export OPENAI_BASE_URL=${base}/v1\nexport ANTHROPIC_BASE_URL=${base}\nexport GOOGLE_GEMINI_BASE_URL=${base}`;
setTheme(localStorage.getItem(THEME_KEY) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
if (token.get() === null) signOut();
else followAddress();
