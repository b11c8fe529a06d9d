// A request's ledger. Each entry opens the turns that it came from.
import { view } from "../lib/address.js";
import { badge, classed, element, quiet, section } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { rememberTurn, turns } from "./turns.js";

const TONES = { confirmed: "good", refused: "bad" };

export function ledger(request) {
  if (!request.prompt?.layout.ledger) return null;
  if (!request.ledger) {
    const why =
      "ledger" in request
        ? "Its text was purged, or rests on a withheld document."
        : "Its text is stored only where the policy sets audit.store_text.";
    return section("Ledger", quiet(why));
  }
  const headings = Object.entries(request.ledger).filter(([, entries]) => Array.isArray(entries) && entries.length);
  return section(
    "Ledger",
    ...headings.flatMap(([heading, entries]) => [
      element("h4", {}, words(heading)),
      classed(
        "ul",
        "entries",
        entries.map((entry, index) => ledgerEntry(entry, `${heading}.${index}`, request)),
      ),
    ]),
  );
}

/** Opens the turn that the address names. */
export function reopenTurn() {
  const button = document.getElementById(`turn-${view(["turn"]).turn}`);
  button?.click();
  button?.scrollIntoView({ block: "center" });
}

/** A statement, a conflict between two, or a range of turns that were left out. */
function ledgerEntry(entry, place, request) {
  const text = entry.text ?? entry.texts?.join(" ⇄ ") ?? rangeName(entry);
  const ranges = entry.source_ids ? [...new Set(entry.source_ids)].map((id) => [id, id]) : [[entry.first, entry.last]];
  const shown = element("div");
  const buttons = ranges.map(([first, last]) => {
    const name = first === last ? first : `${first}–${last}`;
    const open = () => turns(request, Number(first.slice(1)), Number(last.slice(1)), text);
    const onclick = ({ target }) => toggle(target, shown, `${place}.${first}`, open);
    const properties = { id: `turn-${place}.${first}`, ariaLabel: `Source ${name}`, ariaExpanded: "false", onclick };
    return element("button", { className: "source", ...properties }, name);
  });
  const speaker = entry.speaker && classed("span", "quiet", `${speakerOf(entry)}: `);
  const quote = text.includes("\n") ? element("samp", {}, text) : `${text} `;
  const statement = element("p", {}, speaker, quote, standing(entry));
  return element("li", {}, classed("div", "card-top", statement, classed("span", "sources", buttons)), shown);
}

const rangeName = ({ first, last }) => (first === last ? `Turn ${first}` : `Turns ${first} to ${last}`);

function speakerOf({ speaker, name, tool, document }) {
  if (document) return `document ${document}`;
  if (tool) return `${tool} ${speaker === "call" ? "call" : "result"}`;
  return name ? `${speaker} (${name})` : speaker;
}

function standing({ status = "active", superseded_by: successor, outdated }) {
  return [
    status !== "active" && badge(successor ? `${status} by ${successor}` : status, TONES[status] ?? "warn"),
    outdated && badge("outdated", "warn"),
  ];
}

function toggle(button, shown, turn, open) {
  const opens = button.ariaExpanded === "false";
  for (const each of button.parentElement.children) each.ariaExpanded = String(opens && each === button);
  rememberTurn(opens && turn);
  shown.replaceChildren(opens ? open() : "");
}
