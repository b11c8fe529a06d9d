import { listLink } from "../lib/address.js";
import { badge, classed, element, quiet, table } from "../lib/dom.js";
import { NONE, count, decimal, fineMoney, percent, plural, shortTime, words } from "../lib/format.js";

const OUTCOMES = { better: ["Better", "good"], worse: ["Worse", "bad"], unclear: ["Not yet clear", ""] };
const METHOD =
  "A range is the difference's 99% confidence interval. " +
  "It covers the conversations that began in the chosen period, with all their turns, so choose the whole trial.";
const OBSERVED =
  "No verdict. Both sides are in observe mode, so the rule changed nothing that was sent. " +
  "To try it, set mode: enforce in the rule.";
const OLDER = "No verdict. An earlier release kept only these sums, which cannot show whether a difference is chance.";
const NO_COSTS = "No conversation has a known cost. Set the model's price in the policy's models section.";
const OUTDATED = "This trial has ended, or its settings have changed since. It is not pooled with any other.";

const wholePercent = (share) => `${count(Math.round(100 * share))}%`;
const rate = (value) => percent(value, 1, 1);
const inPoints = (difference) => `${decimal(100 * difference)} points`;

// Each has a title, a format for its value and, unless it is compared as a ratio, one for a difference.
const MEASURES = {
  failures: ["Failed requests", rate, inPoints],
  turns: ["Answered turns for each conversation", decimal],
  repeats: ["Tool calls that repeat a distant one", rate, inPoints],
  cost_for_same_work: ["Cost, as a share of the direct estimate", (value) => percent(value, 1)],
  cost: ["Cost for each conversation", fineMoney],
  direct_cost: ["Direct estimate for each conversation", fineMoney],
  output: ["Output tokens for each turn", (value) => count(Math.round(value))],
  hit_rate: ["Cache hit rate", rate, inPoints],
  folds: ["Folds for each conversation", decimal, decimal],
  reads: ["Reads of folded turns for each conversation", decimal, decimal],
};
const FINDINGS = {
  worse: { failures: "More requests fail.", turns: "Conversations end sooner.", repeats: "More tool calls repeat." },
  better: { failures: "Fewer requests fail.", repeats: "Fewer tool calls repeat." },
};

export function trialCard(trial) {
  const isOlder = !trial.measures;
  const share = trial.share === null ? "ended" : `${percent(trial.share, 1)} of conversations`;
  const uncosted = ["in", "out"].flatMap((side) => [trial[side].unpriced_requests, trial[side].unknown_usage]);
  const left = uncosted.reduce((sum, value = 0) => sum + value, 0);
  const columns = [
    ["Measure", (row) => row[0], "words"],
    ["On trial", (row) => row[1], "number"],
    ["The rest", (row) => row[2], "number"],
    ["Difference", (row) => row[3], "number wide"],
    ["Range", (row) => row[4], "number words"],
  ];
  const findings = [
    element("h2", {}, `Trial: ${trial.rule} `, classed("span", "quiet", share)),
    trial.settings && quiet(trial.settings.join(", ")),
    trial.settings === null && quiet(`${OUTDATED} It ran from ${shortTime(trial.first)} to ${shortTime(trial.last)}.`),
    trial.quality ? verdicts(trial) : classed("p", "note", isOlder ? OLDER : OBSERVED),
    openedAlike(trial.opened_alike),
    trial.quality && quiet(METHOD),
    left > 0 && quiet(`Costs leave out ${plural(left, "request")} with an unknown price or no reported usage.`),
  ];
  const figures = table(trial.quality ? columns : columns.slice(0, 3), rows(trial));
  return classed("section", "card trial", classed("div", "findings", findings), classed("div", "scrolls", figures));
}

function verdicts({ quality, cost, measures }) {
  const line = (title, { outcome }, text) => [
    element("dt", {}, title),
    element("dd", {}, badge(...OUTCOMES[outcome]), " ", text),
  ];
  return classed(
    "dl",
    "verdicts",
    line("Quality", quality, onQuality(quality)),
    line("Cost", cost, onCost(cost, measures)),
  );
}

function onQuality({ outcome, measures, more_conversations: more }) {
  if (outcome !== "unclear") return measures.map((name) => FINDINGS[outcome][name]).join(" ");
  return `Nothing shows a change in failures, length or repeated calls. ${stillNeeded(more)}`;
}

function onCost({ outcome, measures: [basis], more_conversations: more, held_back: isHeldBack }, measures) {
  if (isHeldBack) return "No saving is claimed, since conversations that fail or end sooner also cost less.";
  const { trial, rest, difference, low, high } = measures[basis];
  if (difference === null) return trial === null && rest === null ? NO_COSTS : stillNeeded(more);
  const subject = basis === "cost" ? "A conversation on trial costs" : "The same work on trial costs";
  if (outcome !== "unclear") {
    const [least, most] = [low, high].map(Math.abs).sort((one, other) => one - other);
    return `${subject} ${moreOrLess(difference)} (${wholePercent(least)} to ${wholePercent(most)}).`;
  }
  const range = high - low < 0.005 ? "about the same" : `between ${moreOrLess(low)} and ${moreOrLess(high)}`;
  return `${subject} ${range}. ${stillNeeded(more)}`;
}

const moreOrLess = (change) => `${wholePercent(Math.abs(change))} ${change > 0 ? "more" : "less"}`;

function stillNeeded(more) {
  if (more === null) return "There is too little to compare.";
  if (!more) return "There are enough conversations to have shown a large difference.";
  return `It takes about ${plural(more, "more conversation")} to tell.`;
}

function openedAlike({ conversations, groups } = {}) {
  if (!groups) return null;
  return classed(
    "p",
    "note",
    `${plural(conversations, "conversation")} had no id and opened with the same words as others. ` +
      `Those that open alike land on one side, so they count as ${count(groups)} here. ` +
      "Have the client send an X-Session-Id header to split them.",
  );
}

function rows(trial) {
  const both = (cell) => ["in", "out"].map((side) => cell(trial[side], side));
  const sums = trial.measures ? [] : [...new Set(both(Object.keys).flat())].sort();
  return [
    ["Conversations", ...both((side) => count(side.conversations))],
    ["Requests", ...both(({ requests }, side) => listLink({ side: `${side}.${trial.rule}` }, count(requests)))],
    ...sums
      .filter((name) => !["conversations", "requests"].includes(name))
      .map((name) => [words(name), ...both((side) => (name === "cost_usd" ? fineMoney : count)(side[name]))]),
    ...Object.entries(trial.measures ?? {})
      .filter(([, each]) => each.trial !== null || each.rest !== null)
      .map(([name, each]) => measureRow(MEASURES[name], each)),
  ];
}

function measureRow([title, show, showGap = wholePercent], measure) {
  const values = [measure.trial, measure.rest].map((value) => (value === null ? NONE : show(value)));
  if (measure.difference === null) return [title, ...values, NONE, NONE];
  const signed = (gap) => `${/[1-9]/.test(showGap(gap)) ? (gap > 0 ? "+" : "−") : ""}${showGap(Math.abs(gap))}`;
  const range = `${signed(measure.low).replace(" points", "")} to ${signed(measure.high).replace(" points", "")}`;
  return [title, ...values, signed(measure.difference), classed("span", "quiet", range)];
}
