import { html, useErrorBoundary, useLayoutEffect } from "../../vendor/preact.js";
import { ConsolePanel } from "../chat/panel.js";
import { connect, fault, health } from "../core/gateway.js";
import { route } from "../core/route.js";
import { RunPage } from "../run/page.js";
import { Button } from "../ui/basics.js";
import { Empty, Loaded, Notice } from "../ui/states.js";
import { ActivityPanel } from "./activity.js";
import { PAGES } from "./pages.js";
import { Palette } from "./palette.js";
import { activityOpen, consoleOpen, paletteOpen, toggle } from "./panels.js";
import { Sidebar } from "./sidebar.js";
import { SignIn } from "./sign-in.js";

export function App() {
  if (fault.value?.status === 401) return html`<${SignIn} />`;
  const query = { data: health.value, error: fault.value, refresh: connect };
  return html`<${Loaded} query=${query}>${() => html`<${Shell} />`}<//>`;
}

function Shell() {
  const [page = "runs", id] = route.value.path;
  useLayoutEffect(() => {
    addEventListener("keydown", openPalette);
    return () => removeEventListener("keydown", openPalette);
  }, []);
  const retry = html`<${Button} onClick=${connect}>Retry now<//>`;
  return html`
    <div class="shell">
      <${Sidebar} current=${page} />
      <div class="centre">
        ${fault.value && html`
          <${Notice} tone="warn" icon="Unplug" actions=${retry}>
            <strong>Disconnected.</strong> What you see may be out of date. Reconnecting…
          <//>`}
        <main><${Page} key="${page}/${id}" page=${page} id=${id} /></main>
        ${activityOpen.value && html`<${ActivityPanel} />`}
      </div>
      ${consoleOpen.value && html`<${ConsolePanel} />`}
      ${paletteOpen.value && html`<${Palette} />`}
    </div>`;
}

function Page({ page, id }) {
  const [error, refresh] = useErrorBoundary(console.error);
  if (error) return html`<${Loaded} query=${{ error, refresh }} />`;
  if (page === "runs" && id) return html`<${RunPage} id=${id} />`;
  const view = PAGES.find((it) => it.id === page)?.view;
  if (view) return html`<${view} id=${id} />`;
  return html`<${Empty} title="There is no such page"><a href="#/runs">See the runs</a><//>`;
}

function openPalette(event) {
  if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  toggle(paletteOpen);
}
