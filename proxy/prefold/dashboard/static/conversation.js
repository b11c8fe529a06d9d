import { panelLink } from "./address.js";
import { get } from "./api.js";
import { columnChart, legend } from "./chart.js";
import { classed, element, fill, quiet, section, table } from "./dom.js";
import { NONE, compact, count, money, plural, roundMoney, words } from "./format.js";
import { events, hitRate, isFailure, isFold, sidesOf, timeOf } from "./list.js";

const MAX_REQUESTS = 2000;
const MAX_COLUMNS = 80;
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

export async function loadConversation({ conversation, in: tenant }, signal) {
  const requests = [];
  let cursor = null;
  do {
    const page = await get("requests", { conversation, tenant, cursor, limit: 1000 }, signal);
    requests.push(...page.requests);
    cursor = page.next;
  } while (cursor && requests.length < MAX_REQUESTS);
  const turns = requests.reverse().filter((request) => request.purpose !== "count");
  return { turns: turns.map((request, index) => ({ ...request, number: index + 1 })), isCut: Boolean(cursor) };
}

export function drawConversation({ turns, isCut }) {
  if (!turns.length) return fill("panel-body", classed("p", "notice", "There is no record of such a conversation."));
  const sides = [...new Set(turns.flatMap(sidesOf))];
  fill(
    "panel-body",
    element(
      "section",
      {},
      element("p", {}, account(turns)),
      sides.length > 0 && quiet(`Trials: ${sides.join(", ")}.`),
      isCut && quiet("These are its newest requests only."),
      turns[0].conversation.startsWith("opening-") &&
        quiet("The client sent no id, so this holds all its conversations that open with the same words."),
    ),
    chartSection("Prompt size, in tokens", turns, SIZE),
    turns.some((turn) => turn.cost) && chartSection("Cost", turns, COST),
    section("Requests", classed("div", "scrolls", table(COLUMNS, turns))),
  );
}

function account(turns) {
  const [paid, direct] = [COST.actual, COST.direct].map(([, of]) => sum(...turns.map((turn) => of(turn) ?? 0)));
  const [folds, breaks] = [isFold, isBreak].map((is) => turns.filter(is).length);
  const cost = turns.some((turn) => turn.cost) ? ` It cost ${money(paid)}, against about ${money(direct)} direct.` : "";
  const marks = `${plural(folds, "fold")} and ${plural(breaks, "other break")}`;
  const tenants = [...new Set(turns.map((turn) => turn.tenant))].join(" and ");
  return `${plural(turns.length, "request")} from ${tenants}, with ${marks}.${cost}`;
}

const isBreak = (turn) => turn.prefix_break && turn.prefix_break.cause !== "fold";

/** A long conversation has several requests to a column. */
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
    return {
      direct,
      actual,
      text: [`${which}: ${measure.show(actual)} with prefold, ${measure.show(direct)} direct`, ...notes].join(". "),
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
  ["Time", (turn) => panelLink({ request: turn.id }, timeOf(turn))],
  ["Events", events, "events"],
  ["Received", (turn) => count(turn.tokens_received), "number wide"],
  ["Sent", (turn) => count(sent(turn)), "number"],
  ["Hit rate", hitRate, "number wide"],
  ["Cost", (turn) => (turn.cost ? money(turn.cost.usd) : NONE), "number"],
];
