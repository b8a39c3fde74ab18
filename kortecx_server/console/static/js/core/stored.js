// Values in the stored JSON form, where what JSON lacks is an object such as
// `{"$kx": "date", "v": "2031-05-04"}`. People read and edit the plain look of such a value.

import { parseJson } from "../../sdk/numbers.js";
import { plural } from "./format.js";
import { kx } from "./gateway.js";

const WRITTEN_AS_TEXT = ["date", "datetime", "time", "decimal", "uuid"];
const COLLECTIONS = ["tuple", "set", "frozenset"];
const WRAPPERS = ["exact", "object", "unset"];

/** A number with the very digits that were stored, which a JavaScript number could not keep. */
export class Digits {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

export const tagged = (tag, v) => ({ $kx: tag, v });
export const isObject = (value) =>
  value != null && Object.getPrototypeOf(value) === Object.prototype;

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, item]) => [key, change(item, key)]));

/** The value as people read it: a date is text, a tuple is a list, a long number is its digits. */
export function plain(value) {
  if (Array.isArray(value)) return value.map(plain);
  if (!isObject(value)) return value;
  const { $kx: tag, v } = value;
  if (tag === undefined) return mapValues(value, plain);
  if (tag === "int" || tag === "float") return new Digits(v);
  if (tag === "dict" || tag === "fields") {
    return Object.fromEntries(v.map(([key, item]) => [keyText(key), plain(item)]));
  }
  if (tag === "str") {
    return v.map((part) => (typeof part === "string" ? part : String.fromCharCode(part))).join("");
  }
  if (tag === "bytes") return `(${plural(atob(v).length, "byte")})`;
  if (tag === "timedelta") return isoDuration(...v);
  return plain(v);
}

function keyText(key) {
  const shown = plain(key);
  return typeof shown === "string" ? shown : jsonText(shown);
}

function isoDuration(days, seconds, microseconds) {
  const total = (BigInt(days) * 86_400n + BigInt(seconds)) * 1_000_000n + BigInt(microseconds);
  const digits = String(total < 0n ? -total : total).padStart(7, "0");
  const length = `${digits.slice(0, -6)}.${digits.slice(-6)}`.replace(/\.?0*$/, "");
  return `${total < 0n ? "-" : ""}PT${length}S`;
}

/** `JSON.stringify` for a value that may hold `Digits`. */
export function jsonText(value, indent) {
  const mark = `digits${Math.random()}`.replace(".", "");
  const marked = (_, item) => (item instanceof Digits ? mark + item.text : item);
  const text = JSON.stringify(value ?? null, marked, indent);
  return text.replace(new RegExp(`"${mark}([^"]*)"`, "g"), "$1");
}

/** Typed JSON in the stored form, with every number as it was typed. Throws a SyntaxError. */
export const parseExactly = (text) => parseJson(text, { floats: true });

/**
 * `edited` with the types that the same places have in `original`. Someone who changes one field
 * does not mean to turn the date beside it into text, or a tuple into a list.
 */
export function likeOriginal(edited, original) {
  if (original === null || typeof original !== "object") return edited;
  if (jsonText(plain(edited)) === jsonText(plain(original))) return original;
  const { $kx: tag, v } = original;
  if (WRAPPERS.includes(tag)) return likeOriginal(edited, v);
  if (WRITTEN_AS_TEXT.includes(tag) && typeof edited === "string") return tagged(tag, edited);
  if (Array.isArray(edited)) {
    const items = COLLECTIONS.includes(tag) ? v : original;
    if (!Array.isArray(items)) return edited;
    const last = items.length - 1; // An added item is taken to be like the one before it.
    const kept = edited.map((item, index) => likeOriginal(item, items[Math.min(index, last)]));
    return tag ? tagged(tag, kept) : kept;
  }
  if (!isObject(edited) || "$kx" in edited || Array.isArray(original)) return edited;
  if (tag === "dict") {
    const pairs = new Map(v.map((pair) => [keyText(pair[0]), pair]));
    const kept = Object.entries(edited).map(([text, item]) => {
      const [key, before] = pairs.get(text) ?? [text];
      return [key, likeOriginal(item, before)];
    });
    return tagged(tag, kept);
  }
  return tag ? edited : mapValues(edited, (item, key) => likeOriginal(item, original[key]));
}

/** The whole of a value that a run holds, exactly. A preview may be cut short, and has no types. */
export async function loadStored({ ref, encoding }, runId) {
  const bytes = await kx.content.get(ref, { instanceId: runId });
  if (encoding === "bytes") {
    return tagged("bytes", btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")));
  }
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  return encoding === "text" ? text : parseExactly(text);
}
