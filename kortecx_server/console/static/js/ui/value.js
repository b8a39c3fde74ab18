// Users' values. Whatever they hold is shown as text: nothing in the console sets HTML.

import { html } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { Digits, isObject, jsonText, plain } from "../core/stored.js";
import { Button } from "./basics.js";
import { Paged } from "./lists.js";
import { Markdown } from "./markdown.js";
import { Notice, Problem } from "./states.js";

const SHOWN_CHARS_MAX = 100_000;
const COLOURED_CHARS_MAX = 8_000;
const BRIEF_CHARS_MAX = 40;
const FIELDS_MAX = 20;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;
const EXTENSIONS = { text: "txt", json: "json", bytes: "bin" };

const isMessage = (value) => isObject(value) && typeof value.role === "string";
const isScalar = (value) => value instanceof Digits || !(value instanceof Object);
const isBrief = (value) => isScalar(value) && String(value).length <= BRIEF_CHARS_MAX;
const clipped = (text) =>
  text.length > SHOWN_CHARS_MAX ? `${text.slice(0, SHOWN_CHARS_MAX)}…` : text;

/** A value that the gateway gives whole, in the stored form. */
export function Stored({ value, isAnswer }) {
  return html`<${Value} value=${plain(value)} isAnswer=${isAnswer} />`;
}

/** With `isAnswer`, text is taken for Markdown. Anywhere else it shows exactly as it is. */
export function Value({ value, nested = false, isAnswer = false }) {
  if (typeof value === "string" && isAnswer) return html`<${Markdown} text=${clipped(value)} />`;
  if (typeof value === "string") return html`<div class="text">${clipped(value)}</div>`;
  const messages = messagesIn(value);
  if (messages) {
    return html`
      <${Paged} items=${messages}>
        ${(page) => html`
          <div class="messages">${page.map((it) => html`<${Message} of=${it} />`)}</div>`}
      <//>`;
  }
  const fields = isObject(value) && !nested ? Object.entries(value) : [];
  if (!fields.length || fields.length > FIELDS_MAX) return html`<${Json} value=${value} />`;
  return html`
    <dl class="fields">
      ${fields.map(([name, item]) => html`
        <div class=${isBrief(item) ? "brief" : null}>
          <dt class="mono">${name}</dt>
          <dd><${Value} value=${item} nested /></dd>
        </div>`)}
    </dl>`;
}

export function Json({ value }) {
  const text = jsonText(value, 2);
  if (text.length > COLOURED_CHARS_MAX) return html`<pre class="json">${clipped(text)}</pre>`;
  const kind = (token) => (token.endsWith(":") ? "key" : token[0] === '"' ? "string" : "literal");
  const parts = text
    .split(JSON_TOKEN)
    .map((part, index) => (index % 2 ? html`<span class=${kind(part)}>${part}</span>` : part));
  return html`<pre class="json">${parts}</pre>`;
}

function messagesIn(value) {
  const list = Array.isArray(value) ? value : [value];
  const spoken = (item) => isMessage(item) && ("content" in item || "tool_calls" in item);
  return list.length && list.every(spoken) ? list : null;
}

function Message({ of: { role, content, tool_calls: calls, ...rest } }) {
  const parts = [content ?? [], calls ?? []].flat();
  const others = Object.entries(rest).filter(([, value]) => value !== null);
  return html`
    <article class="message" data-role=${role}>
      <header>${role}</header>
      ${parts.length > FIELDS_MAX
        ? html`<${Json} value=${parts} />`
        : parts.map((part) => html`<${Part} of=${part} />`)}
      ${others.length > 0 && html`<${Value} value=${Object.fromEntries(others)} />`}
    </article>`;
}

function Part({ of: part }) {
  const text = part?.type === "text" ? part.text : part;
  if (typeof text === "string") return text && html`<div class="text">${clipped(text)}</div>`;
  const call = part?.function ?? part;
  const isCall = typeof call?.name === "string" && "arguments" in call;
  if (!isCall) return html`<${Json} value=${part} />`;
  const given =
    typeof call.arguments === "string" ? call.arguments : jsonText(call.arguments);
  return html`<div class="text mono" title=${part.id}>${call.name}(${clipped(given)})</div>`;
}

/** A stored value as the gateway previews it, with the way to the rest. */
export function Preview({ of: preview, runId, isAnswer, none = "Nothing was recorded." }) {
  const download = useAction(async () => {
    const bytes = await kx.content.get(preview.ref, { instanceId: runId });
    save(bytes, `${preview.ref.slice(0, 12)}.${EXTENSIONS[preview.encoding]}`);
  });
  if (!preview) return html`<p class="muted">${none}</p>`;
  if (preview.erased) return html`<p class="muted">This value was erased.</p>`;
  const isPartial =
    preview.truncated || JSON.stringify(preview.value, null, 2).length > SHOWN_CHARS_MAX;
  const button = html`<${Button} icon="Download" onClick=${download.run}>Download all<//>`;
  return html`
    <div class="stack">
      ${isPartial && html`<${Notice} actions=${button}>Only the start is shown.<//>`}
      <${Problem} error=${download.error} />
      <${Value} value=${preview.value} isAnswer=${isAnswer} />
    </div>`;
}

export function save(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
