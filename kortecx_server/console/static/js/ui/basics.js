import * as icons from "../../vendor/icons.js";
import { h, html, useState } from "../../vendor/preact.js";
import { UNKNOWN, shortId, words } from "../core/format.js";
import { canWrite } from "../core/gateway.js";

const STATES = {
  queued: ["Hourglass", "quiet"],
  running: ["LoaderCircle", "busy"],
  interrupted: ["Unplug", "warn", "no end recorded"],
  paused: ["Pause", "warn"],
  waiting: ["Hourglass", "warn"],
  in_doubt: ["CircleHelp", "warn"],
  finished: ["Check", "good"],
  committed: ["Check", "good"],
  reused: ["Recycle", "reused"],
  edited: ["Pencil", "reused"],
  failed: ["X", "bad"],
  cancelled: ["Ban", "quiet"],
  stopped: ["Square", "warn"],
  refused: ["Ban", "bad"],
  skipped: ["Ban", "quiet"],
  abandoned: ["Ban", "quiet"],
  future: ["CircleDashed", "quiet", "not started yet"],
};
const KIND_ICONS = new Map(
  Object.entries({
    model: "Sparkles",
    tool: "Wrench",
    agent: "Bot",
    workflow: "Workflow",
    question: "CircleHelp",
  }),
);

/** How a run's status or a step's state looks. */
export function look(state) {
  const [icon, tone, label = words(state)] = STATES[state] ?? ["Box", "quiet"];
  return { icon, tone, label };
}

/** A step's state, telling a result that it made itself from one that was reused or edited. */
export function stateOf({ state, edited, reused, reusedFrom }) {
  if (state !== "committed") return state;
  return edited ? "edited" : reused || reusedFrom ? "reused" : state;
}

export const classes = (...names) => names.filter(Boolean).join(" ");

export function Icon({ name }) {
  return html`
    <svg class=${classes("icon", name === "LoaderCircle" && "spin")} viewBox="0 0 24 24"
      aria-hidden="true">
      ${icons[name].map(([tag, attributes]) => h(tag, attributes))}
    </svg>`;
}

export function Kind({ kind, ndClass }) {
  const icon = KIND_ICONS.get(kind) ?? (ndClass === "effect" ? "Zap" : "Box");
  return html`<span class="kind" data-icon=${icon}><${Icon} name=${icon} /></span>`;
}

export function Badge({ tone = "quiet", children }) {
  return html`<span class="badge ${tone}">${children}</span>`;
}

export function Status({ state }) {
  const { icon, tone, label } = look(state);
  const text = state === "interrupted" ? `interrupted, ${label}` : label;
  return html`<${Badge} tone=${tone}><${Icon} name=${icon} />${text}<//>`;
}

/** With `label` it shows only its icon. With `writes`, a read-only token cannot press it. */
export function Button({ icon, label, kind, writes, disabled, children, ...rest }) {
  const barred = writes && !canWrite();
  return html`
    <button type="button" class=${classes("button", kind, label && "icon-only")} aria-label=${label}
      title=${barred ? "This token may only read" : label} disabled=${disabled || barred}
      ...${rest}>
      ${icon && html`<${Icon} name=${icon} />`}${children}
    </button>`;
}

export function CopyId({ id }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    await navigator.clipboard.writeText(id);
    setCopied(true);
    setTimeout(() => setCopied(false), 1200);
  }
  // A page that is served over plain HTTP from another machine has no clipboard.
  if (!navigator.clipboard) return html`<span class="mono">${id}</span>`;
  return html`
    <button type="button" class="copy mono" title="Copy ${id}" onClick=${copy}>
      ${shortId(id)}<${Icon} name=${copied ? "Check" : "Copy"} />
    </button>`;
}

export function Section({ title, actions, children }) {
  return html`
    <section class="section" aria-label=${title}>
      <header><h3>${title}</h3>${actions}</header>
      ${children}
    </section>`;
}

/** Labelled values from an object, leaving out the empty ones. `kind` is "stats" or "facts". */
export function Pairs({ kind = "facts", of }) {
  const given = Object.entries(of).filter(([, value]) => value || value === 0);
  return html`
    <dl class=${kind}>
      ${given.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}
    </dl>`;
}

export function Field({ label, hint, children }) {
  return html`
    <label class="field">
      <span>${label} ${hint && html`<small>${hint}</small>`}</span>
      ${children}
    </label>`;
}

/** Props that tie an input to a value and its setter. */
export const bind = (value, set) => ({ value, onInput: (event) => set(event.target.value) });

/** Forms never navigate: the Content-Security-Policy forbids it. */
export const submitting = (act) => (event) => {
  event.preventDefault();
  act();
};

/** `columns` maps each heading to its cell. Those named in `figures` are set to the right. */
export function Table({ label, rows, columns, figures = [], rowKey, onOpen }) {
  const headings = Object.keys(columns);
  const align = (heading) => (figures.includes(heading) ? "figure" : undefined);
  const cell = (heading, content) => html`
    <td class=${align(heading)} data-label=${heading} data-unknown=${content === UNKNOWN || null}>
      ${content}
    </td>`;
  return html`
    <div class="table">
      <table aria-label=${label}>
        <thead><tr>${headings.map((it) => html`<th class=${align(it)}>${it}</th>`)}</tr></thead>
        <tbody>
          ${rows.map((row) => html`
            <tr key=${row[rowKey]} class=${classes(onOpen && "opens")}
              onClick=${onOpen && ((event) => event.target.closest("a") || onOpen(row))}>
              ${headings.map((heading) => cell(heading, columns[heading](row)))}
            </tr>`)}
        </tbody>
      </table>
    </div>`;
}
