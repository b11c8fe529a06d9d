import { LIST, address } from "../lib/address.js";
import { columnChart, legend } from "../lib/chart.js";
import { byId, classed, element } from "../lib/dom.js";
import { compact, moment, money, roundMoney, utcDay } from "../lib/format.js";

const COST = { title: "Cost over time", direct: "direct_cost_usd", actual: "cost_usd", show: money, tick: roundMoney };
const TOKENS = {
  title: "Input tokens over time",
  direct: "direct_input_tokens",
  actual: "input_tokens",
  show: compact,
  tick: compact,
};
const DAY_SECONDS = 86400;
const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit" };

export function timeline({ steps, step_seconds: seconds, totals }) {
  const measure = totals.direct_cost_usd ? COST : TOKENS;
  const labelEvery = seconds < DAY_SECONDS ? 4 : Math.ceil(steps.length / 6);
  const points = steps.map((step, index) => {
    const [direct, actual] = [step[measure.direct] ?? 0, step[measure.actual] ?? 0];
    const [label, when] = namesOf(step.time, seconds);
    const text = `${when}: ${measure.show(actual)} with prefold, ${measure.show(direct)} direct`;
    const link = toConversations(step.time, step.time + seconds);
    return { direct, actual, text, link, label: index % labelEvery === Math.min(1, labelEvery - 1) && label };
  });
  const keys = legend([
    ["direct", "Direct, estimated"],
    ["actual", "With prefold"],
  ]);
  const heading = classed("div", "card-top", element("h2", {}, measure.title), keys);
  return [heading, ...columnChart("step", points, measure.tick)];
}

/** Leads to the costliest conversations of that time. */
function toConversations(...times) {
  const [since, until] = times.map((time) => new Date(time * 1000).toISOString());
  const onclick = () => byId("conversation-list").scrollIntoView();
  return { href: address(LIST, { since, until, sort: "cost" }), onclick };
}

/** A step's short and long name. Daily totals begin at midnight UTC. */
function namesOf(time, seconds) {
  if (seconds < DAY_SECONDS) return [moment(time, seconds === 3600 ? CLOCK : DAY), moment(time, { ...DAY, ...CLOCK })];
  const length = seconds > DAY_SECONDS ? `${seconds / DAY_SECONDS} days from ` : "";
  return [moment(time, { ...DAY, timeZone: "UTC" }), `${length}${utcDay(time)} (UTC)`];
}
