import { html } from "../../vendor/preact.js";
import { fault, health, kx, signOut, token } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { isDark, toggleTheme } from "../core/prefs.js";
import { href } from "../core/route.js";
import { APPROVALS } from "../decide/approvals.js";
import { Button, Icon } from "../ui/basics.js";
import { PAGES } from "./pages.js";
import { activityOpen, consoleOpen, paletteOpen, toggle } from "./panels.js";

const COUNTED_MAX = 9;

export function Sidebar({ current }) {
  const { data } = useQuery(() => kx.approvals.list({ limit: COUNTED_MAX }), [], {
    on: APPROVALS.changes,
  });
  const waiting = data?.hasMore ? `${COUNTED_MAX}+` : data?.approvals.length || null;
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
          ${id === "approvals" && waiting && html`<span class="count warn">${waiting}</span>`}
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

function PanelSwitch({ panel, icon, title }) {
  return html`
    <button type="button" class="nav-item" aria-pressed=${panel.value}
      onClick=${() => toggle(panel)}>
      <${Icon} name=${icon} /><span>${title}</span>
    </button>`;
}
