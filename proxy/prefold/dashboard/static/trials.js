import { listLink } from "./address.js";
import { classed, element, quiet, table } from "./dom.js";
import { NONE, count, decimal, fineMoney, percent, plural } from "./format.js";

const FEW = 30;

const each = (name, show) => (side) => (side.conversations ? show((side[name] ?? 0) / side.conversations) : NONE);
const rate = (part, whole) => (side) => [
  percent(side[part], side[whole], 1),
  classed("small", "quiet", `${count(side[part])} of ${count(side[whole])}`),
];
const uncosted = (side) => (side.unpriced_requests ?? 0) + (side.unknown_usage ?? 0);
const cost = (side) => (uncosted(side) && !side.cost_usd ? "unknown" : each("cost_usd", fineMoney)(side));

const MEASURES = [
  ["Conversations", (side) => count(side.conversations)],
  ["Requests", (side) => side.link],
  ["Cost for each conversation", cost],
  ["Turns for each conversation", each("requests", decimal)],
  ["Cache hit rate", (side) => percent(side.cache_read_tokens, side.input_tokens)],
  ["Failed requests", rate("failed_requests", "requests")],
  ["Tool calls that repeat a distant one", rate("repeated_calls", "tool_calls")],
  ["Folds for each conversation", each("folds", decimal)],
  ["Reads of folded turns", (side) => count(side.reads)],
];

export function trialCard(trial) {
  const sides = ["in", "out"].map((name) => ({
    ...trial[name],
    link: listLink({ side: `${name}.${trial.rule}` }, count(trial[name].requests)),
  }));
  const columns = [
    ["Measure", ([title]) => title, "words"],
    ["On trial", ([, measure]) => measure(sides[0]), "number"],
    ["The rest", ([, measure]) => measure(sides[1]), "number"],
  ];
  const share = trial.share === null ? "ended" : `${percent(trial.share, 1)} of conversations`;
  const left = uncosted(sides[0]) + uncosted(sides[1]);
  return classed(
    "section",
    "card",
    element("h2", {}, `Trial: ${trial.rule} `, classed("span", "quiet", share)),
    costDifference(sides),
    classed("div", "scrolls", table(columns, MEASURES)),
    sides.some((side) => (side.conversations ?? 0) < FEW) &&
      quiet(`A side has fewer than ${FEW} conversations, so a difference may well be chance.`),
    left > 0 && quiet(`Costs leave out ${plural(left, "request")} with an unknown price or no reported usage.`),
  );
}

function costDifference(sides) {
  if (!sides.every((side) => side.cost_usd && side.conversations)) return null;
  const [tried, rest] = sides.map((side) => side.cost_usd / side.conversations);
  const difference = `${percent(Math.abs(tried - rest), rest)} ${tried > rest ? "more" : "less"}`;
  return element("p", {}, "On average, a conversation on trial cost ", element("strong", {}, difference), ".");
}
