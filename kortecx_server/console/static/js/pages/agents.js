import { html } from "../../vendor/preact.js";
import { talkTo } from "../chat/panel.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { Button } from "../ui/basics.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";
import { Deployed } from "./workflows.js";

export function AgentsPage() {
  const query = useQuery(() => kx.agents.list(), []);
  return html`
    <${Page} title="Agents" about="Workflows that answer a message. Test one in the console.">
      <${Loaded} query=${query}>
        ${({ agents }) => agents.length
          ? html`
            <div class="cards">
              ${agents.map((agent) => html`
                <${Deployed} of=${agent}>
                  <${Button} icon="MessageSquare" onClick=${() => talkTo(agent.name)}>Test<//>
                <//>`)}
            </div>`
          : html`
            <${Empty} icon="Bot" title="No agent is deployed">
              Start the gateway with <code>--app</code> and a module that has a${" "}
              <code>@kortecx.agent</code>.
            <//>`}
      <//>
    <//>`;
}
