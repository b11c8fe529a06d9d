export const NONE = "–";

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const dollars = (options) => formatter({ style: "currency", currency: "USD", ...options });
const digitsOfDollars = (digits) => dollars({ minimumSignificantDigits: digits, maximumSignificantDigits: digits });
const [cents, fractions, threeDigits] = [dollars({}), digitsOfDollars(2), digitsOfDollars(3)];
const [whole, short] = [formatter({}), formatter({ notation: "compact", maximumFractionDigits: 1 })];

export const count = (value) => (value === null ? NONE : whole(value ?? 0));

export const compact = (value) => short(value ?? 0);

const [roundDollars, roundCents] = [
  dollars({ notation: "compact", maximumSignificantDigits: 3 }),
  dollars({ maximumFractionDigits: 5 }),
];

export const roundMoney = (value, top) => (top >= 12 ? roundDollars(value) : roundCents(value));

export function money(value = 0) {
  if (Math.abs(value) < 1e-9) return cents(0);
  return Math.abs(value) < 0.1 ? fractions(value) : cents(value);
}

/** For amounts that are compared, where a cent may be a tenth of the whole. */
export const fineMoney = (value) => (value > 0 && value < 1 ? threeDigits(value) : money(value));

export const decimal = formatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });

/** Only all is 100%, and only none is 0%. */
export function percent(part = 0, total = 0, digits = 0) {
  if (!total) return NONE;
  const text = ((100 * part) / total).toFixed(digits);
  const misleads = part > 0 && part < total && [0, 100].includes(Number(text));
  if (!misleads) return `${text}%`;
  return digits ? (Number(text) ? ">99.9%" : "<0.1%") : percent(part, total, 1);
}

export const plural = (number = 0, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const words = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");

export const moment = (seconds, options) =>
  new Date(seconds * 1000).toLocaleString("en", { hourCycle: "h23", ...options });

export const utcDay = (seconds) => moment(seconds, { dateStyle: "medium", timeZone: "UTC" });

/** Leaves out the date if it is today's. */
export function shortTime(seconds) {
  const isToday = moment(seconds, { dateStyle: "short" }) === moment(Date.now() / 1000, { dateStyle: "short" });
  return moment(seconds, isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** An ISO time, as the value of a datetime-local field. */
export function localInput(instant) {
  const date = new Date(instant);
  return Number.isNaN(date.getTime())
    ? ""
    : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** The difference between two sums, either of which may be missing. */
export const less = (sums, minuend, subtrahend) => (sums[minuend] ?? 0) - (sums[subtrahend] ?? 0);
