import { html, useState } from "../../vendor/preact.js";
import { toggleTheme } from "../core/prefs.js";
import { go, href, runHref } from "../core/route.js";
import { Icon, bind } from "../ui/basics.js";
import { Dialog } from "../ui/dialog.js";
import { PAGES } from "./pages.js";
import { activityOpen, consoleOpen, paletteOpen, toggle } from "./panels.js";

const MOVES = { ArrowUp: -1, ArrowDown: 1 };
const COMMANDS = [
  { title: "Toggle Console", icon: "MessageSquare", act: () => toggle(consoleOpen) },
  { title: "Toggle Activity", icon: "Activity", act: () => toggle(activityOpen) },
  { title: "Open the latest run", icon: "ListTree", act: () => go(runHref("latest")) },
  ...PAGES.map(({ id, title, icon }) => ({
    title: `Go to ${title}`,
    icon,
    act: () => go(href([id])),
  })),
  { title: "Switch theme", icon: "Moon", act: toggleTheme },
];

function matching(text) {
  const found = COMMANDS.filter(({ title }) => title.toLowerCase().includes(text));
  if (!/^[0-9a-f]{4,32}$/.test(text)) return found;
  return [...found, { title: `Open run ${text}`, icon: "ListTree", act: () => go(runHref(text)) }];
}

export function Palette() {
  const [{ text, chosen }, setState] = useState({ text: "", chosen: 0 });
  const commands = matching(text.trim().toLowerCase());
  const close = () => (paletteOpen.value = false);
  function run(command) {
    close();
    command.act();
  }
  function onKeyDown(event) {
    if (!commands.length || !(event.key === "Enter" || MOVES[event.key])) return;
    event.preventDefault();
    if (event.key === "Enter") run(commands[chosen]);
    else
      setState({ text, chosen: (chosen + MOVES[event.key] + commands.length) % commands.length });
  }
  return html`
    <${Dialog} class="palette" label="Commands" closedby="any" onClose=${close}>
      <input role="combobox" aria-label="Command" aria-expanded="true" aria-controls="commands"
        aria-activedescendant="command-${chosen}" placeholder="Type a command or a run's id"
        onKeyDown=${onKeyDown} ...${bind(text, (text) => setState({ text, chosen: 0 }))} />
      <ul id="commands" role="listbox">
        ${commands.map((command, index) => html`
          <li id="command-${index}" role="option" aria-selected=${index === chosen}
            onClick=${() => run(command)}>
            <${Icon} name=${command.icon} />${command.title}
          </li>`)}
        ${!commands.length && html`<li class="muted">Nothing matches.</li>`}
      </ul>
    <//>`;
}
