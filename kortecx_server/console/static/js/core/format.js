// Numbers and times in words. A figure that nobody reported is a dash, never a zero.

export const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en");
const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOfDay = new Intl.DateTimeFormat("en", clock);
const day = { month: "short", day: "numeric", ...clock };
const dayAndTime = new Intl.DateTimeFormat("en", day);
const dateAndTime = new Intl.DateTimeFormat("en", { year: "numeric", ...day });

export const count = (n) => (n == null ? UNKNOWN : whole.format(n));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const time = (ms) => (ms ? timeOfDay.format(ms) : UNKNOWN);
export const shortId = (id) => id.slice(0, 8);
export const words = (name) => name.replaceAll("_", " ");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const errorText = (type, message) => [type, message].filter(Boolean).join(": ");
export const between = (start, end) => (start && end ? Math.max(end - start, 0) : null);

export function dateTime(ms) {
  if (!ms) return UNKNOWN;
  const isThisYear = new Date(ms).getFullYear() === new Date().getFullYear();
  return (isThisYear ? dayAndTime : dateAndTime).format(ms);
}

export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function cost(usd) {
  if (usd == null) return UNKNOWN;
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  return `$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`;
}

export function tokens(usage, unknown = UNKNOWN) {
  if (usage?.calls === 0 || (usage?.inputTokens ?? usage?.outputTokens) == null) return unknown;
  const floor = usage.callsWithoutTokens ? "≥ " : "";
  return `${floor}${count(usage.inputTokens)} in · ${count(usage.outputTokens)} out`;
}

/** `≥` marks a sum that lacks some calls, and `~` one that was priced from a table. */
export function totalCost(usage) {
  if (usage?.calls === 0 || usage?.costUsd == null) return UNKNOWN;
  return `${usage.callsWithoutCost ? "≥ " : ""}${usage.costEstimated ? "~" : ""}${cost(usage.costUsd)}`;
}

/** Adds up totals of usage. A run whose usage is not known makes the sum a lower bound. */
export function addUsage(totals) {
  const used = totals.filter((usage) => usage?.calls !== 0);
  const sum = (field) => {
    const known = used.map((usage) => usage?.[field]).filter((figure) => figure != null);
    return known.length || !used.length ? known.reduce((a, b) => a + b, 0) : null;
  };
  return {
    inputTokens: sum("inputTokens"),
    outputTokens: sum("outputTokens"),
    callsWithoutTokens: used.filter((usage) => !usage || usage.callsWithoutTokens).length,
  };
}

export const oneLine = (value) =>
  (typeof value === "string" ? value : JSON.stringify(value ?? null)).slice(0, 300);
