// The gateway's keys are snake_case and the SDK's are camelCase. Only the keys of declared shapes
// change: a run's arguments and results come and go exactly as they were written.

import { NESTED } from "./api.js";

/** @type {Map<string, string>} */
const camelKeys = new Map();

/** @param {string} key */
export function camel(key) {
  let renamed = camelKeys.get(key);
  if (renamed === undefined) {
    renamed = key.replace(/_([a-z0-9])/g, (_, letter) => letter.toUpperCase());
    camelKeys.set(key, renamed);
  }
  return renamed;
}

/** @param {string} key */
export const snake = (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** @param {(key: string) => string} rename */
function renamer(rename) {
  /** @type {(value: any, shape: string | null | undefined) => any} */
  const walk = (value, shape) => {
    if (!shape || value === null || typeof value !== "object") return value;
    if (Array.isArray(value)) return value.map((item) => walk(item, shape));
    /** @type {Record<string, unknown>} */
    const copy = {};
    for (const key of Object.keys(value)) {
      copy[rename(key)] = walk(value[key], NESTED[shape]?.[camel(key)]);
    }
    return copy;
  };
  return walk;
}

export const fromWire = renamer(camel);
export const toWire = renamer(snake);
