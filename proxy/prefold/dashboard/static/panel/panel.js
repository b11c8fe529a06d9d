// The panel that slides over the page, to show one request or one conversation.
import { PAGE, PANEL, go, view } from "../lib/address.js";
import { token } from "../lib/api.js";
import { byId, element, fill, notify } from "../lib/dom.js";
import { Feed } from "../lib/feed.js";
import { drawConversation, loadConversation } from "./conversation.js";
import { drawRequest, loadRequest } from "./request.js";

// Stored text must leave an open panel soon after a revocation or a purge, even in a hidden tab or while selected.
const REFRESH_MS = 3000;
const MIN_SECTIONS = 3;

const dialog = byId("panel");
const places = new Map(); // how far each view had been scrolled, until the panel closes
let shown = null;

const feed = new Feed(byId("panel-body"), {
  load: (query, ...rest) => (query.request ? loadRequest : loadConversation)(query, ...rest),
  draw(data) {
    rememberPlace();
    const query = view(PANEL);
    (query.request ? drawRequest : drawConversation)(data);
    fill("panel-sections", sectionLinks());
    shown = JSON.stringify(query);
    if (places.has(shown)) dialog.scrollTop = places.get(shown);
  },
  report(text, error) {
    if (error && !error.mayPass) empty();
    notify("panel-problem", text);
  },
});

export function showPanel() {
  const query = view(PANEL);
  if (!query.request && !query.conversation) return closePanel();
  rememberPlace();
  const title = query.request ? "Request " : "Conversation ";
  fill("panel-title", title, element("code", {}, query.request ?? query.conversation));
  feed.show(query);
  if (byId("panel-body").ariaBusy === "true") empty();
  if (!dialog.open) dialog.showModal();
}

export function closePanel() {
  feed.stop();
  empty();
  places.clear();
  dialog.close();
}

function rememberPlace() {
  if (shown) places.set(shown, dialog.scrollTop);
}

function empty() {
  shown = null;
  fill("panel-body");
  fill("panel-sections");
}

function sectionLinks() {
  const headings = [...byId("panel-body").querySelectorAll("section:not(.note) > :is(h3, h4)")];
  const link = (heading) => {
    const onclick = (event) => {
      event.preventDefault();
      heading.style.scrollMarginTop = `${byId("panel-top").offsetHeight + 8}px`;
      Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
      heading.scrollIntoView();
    };
    return element("a", { href: location.hash, onclick }, heading.textContent);
  };
  return headings.length >= MIN_SECTIONS ? headings.map(link) : [];
}

dialog.addEventListener("close", () => token.get() && !dialog.open && go(PAGE));
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
setInterval(() => feed.refresh(), REFRESH_MS);
