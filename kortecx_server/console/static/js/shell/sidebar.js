import { html } from "../../vendor/preact.js";
import { fault, health, signOut, token } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { isDark, toggleTheme } from "../core/prefs.js";
import { href } from "../core/route.js";
import { APPROVALS } from "../decide/approvals.js";
import { EFFECTS } from "../decide/effects.js";
import { Button, Icon } from "../ui/basics.js";
import { PAGES } from "./pages.js";
import { activityOpen, consoleOpen, paletteOpen, toggle } from "./panels.js";

const COUNTED_MAX = 9;
const WAITING = { approvals: APPROVALS, alerts: EFFECTS };

export function Sidebar({ current }) {
  const { party, readOnly, location, version } = health.value;
  return html`
    <nav class="sidebar" aria-label="Main">
      <a class="brand" href="#/runs"><img src="logo.svg" alt="" /><span>kortecx</span></a>
      <button type="button" class="nav-item finder" onClick=${() => toggle(paletteOpen)}>
        <${Icon} name="Search" /><span>Commands</span>
        <kbd>${navigator.platform.startsWith("Mac") ? "⌘K" : "Ctrl K"}</kbd>
      </button>
      ${PAGES.map(({ id, title, icon }) => html`
        <a class="nav-item" href=${href([id])} title=${title}
          aria-current=${id === current ? "page" : null}>
          <${Icon} name=${icon} /><span>${title}</span>
          ${WAITING[id] && html`<${Waiting} kind=${WAITING[id]} />`}
        </a>`)}
      <div class="grow" />
      <${PanelSwitch} panel=${consoleOpen} icon="MessageSquare" title="Console" />
      <${PanelSwitch} panel=${activityOpen} icon="Activity" title="Activity" />
      <footer>
        <div class="who" title="${location} (kortecx ${version})">
          <strong class="clip">${party}</strong>
          <small>
            <i class="dot ${fault.value ? "warn" : "good"}" />
            ${fault.value ? "Offline" : "Live"}${readOnly && ", read-only"}
          </small>
        </div>
        <${Button} kind="ghost" icon=${isDark() ? "Sun" : "Moon"} label="Switch theme"
          onClick=${toggleTheme} />
        ${token.value && html`
          <${Button} kind="ghost" icon="LogOut" label="Sign out" onClick=${signOut} />`}
      </footer>
    </nav>`;
}

/** How many things of that kind wait for a person. */
function Waiting({ kind }) {
  const { data } = useQuery(() => kind.list(undefined, COUNTED_MAX), [], { on: kind.changes });
  if (!data?.items.length) return null;
  return html`<span class="count warn">${data.items.length}${data.hasMore && "+"}</span>`;
}

function PanelSwitch({ panel, icon, title }) {
  return html`
    <button type="button" class="nav-item" aria-pressed=${panel.value}
      onClick=${() => toggle(panel)}>
      <${Icon} name=${icon} /><span>${title}</span>
    </button>`;
}
