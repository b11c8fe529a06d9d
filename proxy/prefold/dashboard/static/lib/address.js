// The whole view is in the address, so that a reload, the Back button and a shared link all bring it back.
import { element } from "./dom.js";

export const SCOPE = ["tenant", "span", "from", "to"];
export const FILTERS = ["of", "model", "cause", "event", "key", "side"]; // `of` is a tenant, for the list of requests
export const LIST = [...SCOPE, ...FILTERS, "cursor"];
export const CONVERSATIONS = ["person", "since", "until", "sort", "skip"];
export const PAGE = [...LIST, ...CONVERSATIONS];
export const PANEL = ["request", "conversation", "in", "by"]; // `in` is the conversation's tenant, and `by` its person

/** Those of these parts that the address has. */
export function view(names) {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(names.filter((name) => given.get(name)).map((name) => [name, given.get(name)]));
}

/** An address with the `kept` parts of this one, and `changes`. */
export function address(kept, changes = {}) {
  const parts = new URLSearchParams(Object.entries({ ...view(kept), ...changes }).filter(([, value]) => value));
  return `#${String(parts) || "/"}`; // A bare # would scroll the page to its top.
}

export const go = (kept, changes) => (location.hash = address(kept, changes));

/** The properties of a link that keeps the page as it is at the click, which may be later than it was drawn. */
export function toPanel(panel) {
  const onclick = ({ currentTarget }) => (currentTarget.href = address(PAGE, panel));
  return { href: address(PAGE, panel), onclick };
}

export const panelLink = (panel, text, id = "") => element("a", { id, ...toPanel(panel) }, text);

export function listLink(filter, text) {
  const onclick = () => document.getElementById("list").scrollIntoView();
  return element("a", { id: `list-${new URLSearchParams(filter)}`, href: address(SCOPE, filter), onclick }, text);
}
