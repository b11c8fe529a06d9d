import { panelLink, toPanel } from "../lib/address.js";
import { get } from "../lib/api.js";
import { columnChart, legend } from "../lib/chart.js";
import { classed, element, fill, quiet, section, table } from "../lib/dom.js";
import { NONE, compact, count, money, plural, roundMoney, shortTime, words } from "../lib/format.js";
import { events, hitRate, isFailure, isFold, sidesOf } from "../lists/requests.js";

const MAX_REQUESTS = 2000;
const MAX_COLUMNS = 80;
const BILLED = ["generate", "compact"];
const MARKS = { fold: "Fold", break: "Other break", failure: "Failure" };

const sum = (...values) => values.reduce((total, value) => total + value, 0);
const sent = (request) => (request.observed ? request.tokens_received : request.tokens_sent);

const SIZE = {
  direct: ["The client's history", (request) => request.tokens_received],
  actual: ["Sent", sent],
  combine: Math.max,
  show: count,
  tick: compact,
};
const COST = {
  direct: ["Direct, estimated", (request) => request.cost?.direct_usd],
  actual: ["With prefold", (request) => request.cost?.usd],
  combine: sum,
  show: money,
  tick: roundMoney,
};

/** A refresh loads it again only if its newest request has changed. */
export async function loadConversation({ conversation, in: tenant, by: principal }, signal, previous) {
  const query = principal ? { conversation, principal } : { conversation, tenant };
  const page = (more) => get("requests", { ...query, ...more }, signal);
  if (previous && (await page({ limit: 1 })).requests[0]?.id === previous.newest) return previous;
  const requests = [];
  let cursor = null;
  do {
    const found = await page({ cursor, limit: 1000 });
    requests.push(...found.requests);
    cursor = found.next;
  } while (cursor && requests.length < MAX_REQUESTS);
  const turns = requests.filter((each) => BILLED.includes(each.purpose) && (!tenant || each.tenant === tenant));
  const numbered = turns.reverse().map((request, index) => ({ ...request, number: index + 1 }));
  return { turns: numbered, isCut: Boolean(cursor), newest: requests[0]?.id };
}

export function drawConversation({ turns, isCut }) {
  if (!turns.length) return fill("panel-body", classed("p", "notice", "There is no record of such a conversation."));
  const sides = [...new Set(turns.flatMap(sidesOf))];
  fill(
    "panel-body",
    element(
      "section",
      {},
      element("p", {}, account(turns), bill(turns)),
      sides.length > 0 && quiet(`Trials: ${sides.join(", ")}.`),
      isCut && quiet("These are its newest requests only."),
      turns[0].conversation.startsWith("opening-") &&
        quiet("The client sent no id, so this holds all its conversations that open with the same words."),
    ),
    turns.some((turn) => turn.cost) && chartSection("Cost", turns, COST),
    chartSection("Prompt size, in tokens", turns, SIZE),
    section("Requests", classed("div", "scrolls", table(COLUMNS, turns))),
  );
}

function account(turns) {
  const [folds, breaks] = [isFold, isBreak].map((is) => turns.filter(is).length);
  const marks = `${plural(folds, "fold")} and ${plural(breaks, "other break")}`;
  const who = ({ principal, tenant }) => (principal ? `${principal} (${tenant})` : tenant);
  return `${plural(turns.length, "request")} from ${[...new Set(turns.map(who))].join(" and ")}, with ${marks}. `;
}

function bill(turns) {
  const unknown = turns.filter(isUncosted).length;
  if (!turns.some((turn) => turn.cost)) return unknown ? "Its cost is unknown." : "";
  const [paid, direct] = [COST.actual, COST.direct].map(([, of]) => sum(...turns.map((turn) => of(turn) ?? 0)));
  const costliest = largest(turns, COST);
  return [
    `It cost ${money(paid)}, against about ${money(direct)} direct`,
    unknown ? `, not counting ${plural(unknown, "request")} whose cost is unknown. ` : ". ",
    panelLink({ request: costliest.id }, "Its costliest request"),
    ` was number ${costliest.number}, at ${money(costliest.cost?.usd)}.`,
  ];
}

const largest = (turns, { actual: [, of] }) =>
  turns.reduce((best, turn) => ((of(turn) ?? 0) > (of(best) ?? 0) ? turn : best));

const isUncosted = (turn) => !turn.cost && !isFailure(turn);

const isBreak = (turn) => turn.prefix_break && turn.prefix_break.cause !== "fold";

/** A long conversation has several requests to a column, and a click opens the largest of them. */
function chartSection(title, turns, measure) {
  const size = Math.ceil(turns.length / MAX_COLUMNS);
  const groups = [...Map.groupBy(turns, (_, index) => Math.floor(index / size)).values()];
  const points = groups.map((group, index) => {
    const [direct, actual] = [measure.direct, measure.actual].map(([, of]) =>
      measure.combine(...group.map((turn) => of(turn) ?? 0)),
    );
    const [first, last] = [group[0].number, group.at(-1).number];
    const which = first === last ? `Request ${first}` : `Requests ${first} to ${last}`;
    const notes = new Set(group.flatMap(happenings));
    const unknown = measure === COST ? group.filter(isUncosted).length : 0;
    const known = `${measure.show(actual)} with prefold, ${measure.show(direct)} direct`;
    const amount = unknown === group.length ? "unknown" : unknown ? `${known}, and ${count(unknown)} unknown` : known;
    return {
      link: toPanel({ request: largest(group, measure).id }),
      direct,
      actual,
      text: [`${which}: ${amount}`, ...notes].join(". "),
      label: index % Math.ceil(groups.length / 8) === 0 && String(first),
      marks: Object.keys(MARKS).filter((_, at) => group.some([isFold, isBreak, isFailure][at])),
    };
  });
  const marks = Object.entries(MARKS).filter(([mark]) => points.some((point) => point.marks.includes(mark)));
  return section(
    title,
    legend([["direct", measure.direct[0]], ["actual", measure.actual[0]], ...marks]),
    columnChart(title, points, measure.tick),
  );
}

function happenings(turn) {
  const cause = isBreak(turn) && words(turn.prefix_break.cause);
  return [isFold(turn) && "Fold", cause, isFailure(turn) && "Failed"].filter(Boolean);
}

const COLUMNS = [
  ["#", (turn) => turn.number, "number"],
  ["Time", (turn) => panelLink({ request: turn.id }, shortTime(turn.time))],
  ["Events", events, "events"],
  ["Received", (turn) => count(turn.tokens_received), "number wide"],
  ["Sent", (turn) => count(sent(turn)), "number"],
  ["Hit rate", hitRate, "number wide"],
  ["Cost", (turn) => (turn.cost ? money(turn.cost.usd) : isUncosted(turn) ? "unknown" : NONE), "number"],
];
