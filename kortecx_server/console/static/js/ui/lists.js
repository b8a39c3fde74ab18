// Ways to show a long list with a bounded number of rows in the page.

import { html, useLayoutEffect, useRef, useState } from "../../vendor/preact.js";
import { count } from "../core/format.js";
import { useSize } from "../core/hooks.js";
import { Button } from "./basics.js";

const OVERSCAN_ROWS = 8;

/** Calls its child with one page of `items`. */
export function Paged({ items, size = 50, children }) {
  const [wanted, setStart] = useState(0);
  if (items.length <= size) return children(items);
  const start = wanted < items.length ? wanted : 0;
  const end = Math.min(start + size, items.length);
  return html`
    ${children(items.slice(start, end))}
    <nav class="pager">
      <span>${count(start + 1)}–${count(end)} of ${count(items.length)}</span>
      <${Button} disabled=${!start} onClick=${() => setStart(start - size)}>Previous<//>
      <${Button} disabled=${end === items.length} onClick=${() => setStart(end)}>Next<//>
    </nav>`;
}

/** The buttons for a query made by `usePages`. */
export function Pager({ query: { newer, older } }) {
  if (!newer && !older) return null;
  return html`
    <nav class="pager">
      <${Button} disabled=${!newer} onClick=${newer}>Newer<//>
      <${Button} disabled=${!older} onClick=${older}>Older<//>
    </nav>`;
}

/** Renders only the rows in view, all `rowPx` high. The row at index `reveal` is scrolled to. */
export function Windowed({ items, rowPx, reveal = -1, children, ...rest }) {
  const box = useRef();
  const { height } = useSize(box);
  const [top, setTop] = useState(0);
  useLayoutEffect(() => {
    if (reveal < 0 || !height) return;
    const lowest = (reveal + 1) * rowPx - height;
    box.current.scrollTop = Math.min(Math.max(box.current.scrollTop, lowest), reveal * rowPx);
  }, [reveal, height]);
  const first = Math.max(Math.floor(top / rowPx) - OVERSCAN_ROWS, 0);
  const shown = items.slice(first, first + Math.ceil(height / rowPx) + 2 * OVERSCAN_ROWS);
  const style = { height: `${items.length * rowPx}px`, paddingTop: `${first * rowPx}px` };
  return html`
    <div class="windowed" ref=${box} onScroll=${() => setTop(box.current.scrollTop)}
      style=${{ "--row": `${rowPx}px` }} ...${rest}>
      <div style=${style}>${shown.map(children)}</div>
    </div>`;
}
