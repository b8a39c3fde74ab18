// Typing a workflow's arguments. A field is `{ name, hint, isText, text, required }`.

import { html } from "../../vendor/preact.js";
import { Field, bind } from "./basics.js";

export function fieldFor(name, value, { type, required = false } = {}) {
  const isText = type === "str" || typeof value === "string";
  const text = value === undefined ? "" : isText ? (value ?? "") : JSON.stringify(value);
  return { name, hint: type ?? (isText ? "text" : "JSON"), isText, text, required };
}

/** The values of the fields that were edited. `edits` maps a field's name to its new text. */
export function editedValues(fields, edits) {
  const edited = fields.filter(({ name, text }) => (edits.get(name) ?? text) !== text);
  return Object.fromEntries(
    edited.map(({ name, isText }) => [name, isText ? edits.get(name) : typed(edits.get(name))]),
  );
}

/** As with `kx run --set`: what parses as JSON keeps its type, and anything else is text. */
export function typed(text) {
  try {
    return JSON.parse(text, (_, value) => {
      if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
        throw new RangeError("A browser would round a whole number this large. Use kx instead.");
      }
      return value;
    });
  } catch (error) {
    if (error instanceof SyntaxError) return text;
    throw error;
  }
}

/** For a textarea: Enter submits its form, and Shift+Enter starts a line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export function ArgumentFields({ fields, edits, onEdit }) {
  if (!fields.length) return html`<p class="muted">It takes no arguments.</p>`;
  return fields.map(
    ({ name, hint, isText, text, required }) => html`
    <${Field} key=${name} label=${name} hint=${hint}>
      <textarea rows="1" class=${isText ? "" : "mono"} required=${required}
        onKeyDown=${submitOnEnter}
        ...${bind(edits.get(name) ?? text, (next) => onEdit(new Map(edits).set(name, next)))} />
    <//>`,
  );
}
