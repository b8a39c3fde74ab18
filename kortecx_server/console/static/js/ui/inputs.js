// Typing a value. The gateway says which `form` its type needs, and the input follows from that.
//
// A field is `{ name, form, value, required }`, where `value` is the one to start from, in the
// stored form. A draft is what has been typed: `{ text, isJson, isNone }`.

import { html } from "../../vendor/preact.js";
import { jsonText, likeOriginal, parseExactly, plain, tagged } from "../core/stored.js";
import { Button, Field, bind } from "./basics.js";

const INTEGER = /^[+-]?\d+$/;
const FLOAT = /^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)$/i;

/** For a value whose type nobody has declared. */
export const ANY = { kind: "any", label: "", optional: false, choices: [] };

const choicesOf = (form) => (form.kind === "boolean" ? [true, false] : form.choices);
const hasChoices = (form) => ["boolean", "choice"].includes(form.kind);

export function firstDraft({ form, value }) {
  const isNone = value === null && form.optional;
  if (value === undefined || isNone) return { text: "", isJson: form.kind === "json", isNone };
  const shown = plain(value);
  const isText = typeof shown === "string" && form.kind !== "json" && !hasChoices(form);
  if (isText) return { text: shown, isJson: false, isNone };
  const line = jsonText(shown);
  return { text: line.length > 60 ? jsonText(shown, 2) : line, isJson: true, isNone };
}

/** What the draft stands for, in the stored form. Throws if it is not of the expected type. */
export function valueOf({ name, form, value }, { text, isJson, isNone }) {
  if (isNone || form.kind === "none") return null;
  if (form.kind === "text" || form.kind === "date") return text;
  if (form.kind === "any" && !isJson) return likeOriginal(text, value);
  const typed = text.trim();
  if (form.kind === "integer" || form.kind === "number") {
    if (INTEGER.test(typed)) return parseExactly(String(BigInt(typed)));
    if (form.kind === "number" && FLOAT.test(typed)) return tagged("float", typed);
    throw new Error(`${name} must be ${form.kind === "number" ? "a number" : "a whole number"}.`);
  }
  if (!typed) throw new Error(`${name} needs a value.`);
  try {
    return likeOriginal(parseExactly(typed), value);
  } catch (error) {
    throw new Error(`${name} is not valid JSON: ${error.message}`);
  }
}

/** The values of the fields that were edited. `drafts` maps a field's name to its draft. */
export function editedValues(fields, drafts) {
  const isEdited = (field) =>
    drafts.has(field.name) &&
    Object.entries(firstDraft(field)).some(([part, was]) => drafts.get(field.name)[part] !== was);
  return Object.fromEntries(
    fields.filter(isEdited).map((field) => [field.name, valueOf(field, drafts.get(field.name))]),
  );
}

/** A field for each of `values`, then for each of the gateway's `parameters` that they lack. */
export function fieldsFor(parameters, values = {}) {
  const fields = new Map();
  for (const [name, value] of Object.entries(values)) fields.set(name, { name, form: ANY, value });
  for (const { name, form, required, default: value } of parameters) {
    const given = fields.get(name) ?? { name, required, value: required ? undefined : value };
    // A default that cannot be stored arrives as null.
    const isUnknown = !fields.has(name) && value === null && !form.optional;
    fields.set(name, { ...given, form, value: isUnknown ? undefined : given.value });
  }
  return [...fields.values()];
}

/** For a textarea: Enter submits its form, and Shift+Enter starts a line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.form) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export function Inputs({ fields, drafts, onEdit }) {
  if (!fields.length) return html`<p class="muted">It takes no arguments.</p>`;
  return fields.map(
    (field) => html`
    <${Input} key=${field.name} field=${field} draft=${drafts.get(field.name) ?? firstDraft(field)}
      onEdit=${(draft) => onEdit(new Map(drafts).set(field.name, draft))} />`,
  );
}

export function Input({ field: { name, form, required }, hint, draft, onEdit }) {
  const common = {
    required: required && !draft.isNone,
    placeholder: draft.isNone ? "None" : null,
    ...bind(draft.isNone ? "" : draft.text, (text) => onEdit({ ...draft, text, isNone: false })),
  };
  const option = (title, isOn, change) => html`
    <${Button} kind="ghost" aria-pressed=${isOn} onClick=${() => onEdit({ ...draft, ...change })}>
      ${title}
    <//>`;
  return html`
    <div class="input">
      <${Field} label=${name} hint=${[form.label, hint].filter(Boolean).join(", ")}>
        ${control(form, draft, common)}
      <//>
      <div class="input-options">
        ${form.kind === "any" && [
          option("Text", !draft.isJson, { isJson: false }),
          option("JSON", draft.isJson, { isJson: true }),
        ]}
        ${form.optional && form.kind !== "none" &&
        option("None", draft.isNone, { isNone: !draft.isNone })}
      </div>
    </div>`;
}

/** A number is typed into a text box, since a browser's own number box rounds. */
function control(form, draft, common) {
  if (hasChoices(form)) {
    return html`
      <select ...${common}>
        <option value="" hidden>${common.placeholder ?? "Choose"}</option>
        ${choicesOf(form).map((it) => html`<option value=${jsonText(it)}>${String(it)}</option>`)}
      </select>`;
  }
  if (form.kind === "none") return html`<input disabled placeholder="None" />`;
  if (form.kind === "date") return html`<input type="date" ...${common} />`;
  if (["integer", "number"].includes(form.kind)) return html`<input class="mono" ...${common} />`;
  return html`
    <textarea rows="1" class=${draft.isJson || form.kind === "json" ? "mono" : ""} onKeyDown=${submitOnEnter}
      ...${common} />`;
}
