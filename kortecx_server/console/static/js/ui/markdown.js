// An answer's Markdown as elements. They are built from the parser's tokens, so HTML in the text
// stays text. An image is only linked to: fetching it would tell its host what the answer says.

import { MarkdownIt } from "../../vendor/markdown.js";
import { h, html, useMemo } from "../../vendor/preact.js";

/** A longer text is shown as it was written, which keeps the page small. */
const RENDERED_CHARS_MAX = 20_000;
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const TAGS = new Set(
  "p ul ol li blockquote strong em s table thead tbody tr th td".split(" "),
);

const parser = new MarkdownIt({ html: false, linkify: true });

export function Markdown({ text }) {
  const isLong = text.length > RENDERED_CHARS_MAX;
  const nodes = useMemo(() => (isLong ? text : build(parser.parse(text, {}))), [text]);
  return html`<div class=${isLong ? "text" : "markdown"}>${nodes}</div>`;
}

/** Tokens come flat, each opening one matched by a closing one. */
function build(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) {
      open.push({ token, children: [] });
    } else {
      const node = token.nesting < 0 ? element(open.pop()) : leaf(token);
      open.at(-1).children.push(node);
    }
  }
  return open[0].children;
}

function element({ token, children }) {
  if (token.type === "link_open") return link(token.attrGet("href"), children);
  // An answer's headings rank below the page's own.
  if (token.type === "heading_open") return h(token.tag === "h1" ? "h4" : "h5", null, children);
  if (token.hidden || !TAGS.has(token.tag)) return children;
  const textAlign = token.attrGet("style")?.split(":")[1];
  return h(token.tag, { start: token.attrGet("start"), style: { textAlign } }, children);
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "softbreak":
      return "\n";
    case "hardbreak":
      return html`<br />`;
    case "hr":
      return html`<hr />`;
    case "code_inline":
      return html`<code>${token.content}</code>`;
    case "fence":
    case "code_block":
      return html`<pre class="well">${token.content}</pre>`;
    case "image":
      return link(token.attrGet("src"), `Image: ${token.content || "not loaded"}`);
    default:
      return token.content;
  }
}

function link(href, children) {
  if (!SAFE_LINK.test(href)) return children;
  return html`<a href=${href} title=${href} target="_blank" rel="noreferrer">${children}</a>`;
}
