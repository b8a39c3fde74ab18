// The right-hand panel: pick an agent and write to it.

import { html, signal, useLayoutEffect, useRef, useState } from "../../vendor/preact.js";
import { addUsage, duration, plural, shortId, tokens } from "../core/format.js";
import { canWrite, kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { parseConnections } from "../run/pause.js";
import { TraceView } from "../run/trace.js";
import { consoleOpen, toggle } from "../shell/panels.js";
import { Badge, Button, bind, classes, submitting } from "../ui/basics.js";
import { submitOnEnter } from "../ui/inputs.js";
import { Empty, Loaded, Problem } from "../ui/states.js";
import { conversationWith } from "./conversation.js";
import { Turn } from "./turn.js";

const NEAR_END_PX = 60;

const chosenAgent = signal(null);

export function talkTo(agent) {
  chosenAgent.value = agent;
  consoleOpen.value = true;
}

export function ConsolePanel() {
  const query = useQuery(() => kx.agents.list(), []);
  const [traced, setTraced] = useState(null);
  const agents = query.data?.agents ?? [];
  const agent = agents.find(({ name }) => name === chosenAgent.value) ?? agents[0];
  const conversation = agent && conversationWith(agent.name);
  const turn = conversation?.turns.value.find(({ runId }) => runId && runId === traced);
  return html`
    <aside class=${classes("console", turn && "traced")} aria-label="Console">
      <header class="row tight">
        <h2>Console</h2>
        ${agent && html`
          <select aria-label="Agent" ...${bind(agent.name, talkTo)}>
            ${agents.map(({ name }) => html`<option key=${name} value=${name}>${name}</option>`)}
          </select>`}
        <span class="grow" />
        ${agent && html`
          <${Button} kind="ghost" icon="RotateCcw" label="New session"
            onClick=${() => conversation.reset()} />`}
        <${Button} kind="ghost" icon="X" label="Close console"
          onClick=${() => toggle(consoleOpen)} />
      </header>
      <${Loaded} query=${query}>
        ${() => agent
          ? html`
            <${Transcript} key=${agent.name} agent=${agent} conversation=${conversation}
              onTrace=${setTraced} />
            <${Composer} key="${agent.name} composer" conversation=${conversation} />`
          : html`
            <${Empty} icon="Bot" title="No agent is deployed">
              Start the gateway with <code>--app</code>.
            <//>`}
      <//>
      ${turn && html`<${TracePane} key=${traced} turn=${turn} onClose=${() => setTraced(null)} />`}
      ${agent && html`<${Totals} conversation=${conversation} />`}
    </aside>`;
}

function Transcript({ agent, conversation, onTrace }) {
  const box = useRef();
  const following = useRef(true);
  const turns = conversation.turns.value;
  useLayoutEffect(() => void (following.current = true), [turns.length]);
  useLayoutEffect(() => {
    // The newest turn starts at the top once it is too tall, so that its answer stays in view.
    if (following.current) box.current.scrollTop = box.current.lastElementChild.offsetTop;
  }, [turns]);
  function onScroll() {
    const { scrollTop, scrollHeight, clientHeight, lastElementChild } = box.current;
    const resting = Math.min(lastElementChild.offsetTop, scrollHeight - clientHeight);
    following.current = Math.abs(scrollTop - resting) < NEAR_END_PX;
  }
  function holdStill(event) {
    // Scrolling on would bring the next card's buttons to where this one's were.
    if (event.target.closest(".decision")) following.current = false;
  }
  return html`
    <div class="transcript" ref=${box} role="log" aria-label="Transcript" onScroll=${onScroll}
      onPointerDown=${holdStill}>
      ${turns.map((turn) => html`
        <${Turn} key=${turn.key} turn=${turn} onTrace=${() => onTrace(turn.runId)}
          onRetry=${!conversation.working && (() => conversation.deliver(turn))} />`)}
      ${!turns.length && html`
        <${Empty} icon="Bot" title="Write to ${agent.name}">${agent.doc.split("\n\n")[0]}<//>`}
    </div>`;
}

/** Stop stands beside Send and never in its place, where a double click would hit it. */
function Composer({ conversation }) {
  const [message, setMessage] = useState("");
  const input = useRef();
  useLayoutEffect(() => input.current.focus(), []);
  const { working, connections } = conversation;
  const overHttp = working?.transport === "http";
  const send = useAction(() => {
    if (conversation.working || !message.trim()) return;
    conversation.send(message, parseConnections(connections.value));
    setMessage("");
  });
  return html`
    <form class="composer" onSubmit=${submitting(send.run)}>
      <${Problem} error=${send.error} />
      <div class="message-box">
        <textarea ref=${input} rows="1" aria-label="Message" disabled=${!canWrite()}
          onKeyDown=${submitOnEnter}
          placeholder=${canWrite() ? "Write a message" : "This token may only read"}
          ...${bind(message, setMessage)} />
        ${working && html`
          <${Button} icon="Square" disabled=${overHttp} onClick=${() => conversation.stop()}
            title=${overHttp ? "A run over HTTP cannot be stopped" : "Cancel the run"}>Stop<//>`}
        <${Button} type="submit" kind="primary" icon="SendHorizontal" label="Send" writes
          disabled=${!!working} />
      </div>
      <details>
        <summary>
          Connections (JSON) ${connections.value.trim() && html`<${Badge} tone="warn">in use<//>`}
        </summary>
        <textarea class="mono" rows="2" aria-label="Connections (JSON)" spellcheck=${false}
          autocomplete="off" placeholder='{"crm": {"base_url": "…", "token": "…"}}'
          ...${bind(connections.value, (text) => (connections.value = text))} />
        <small class="muted">
          Sent with each run and never stored. Such a run goes over HTTP, unstreamed.
        </small>
      </details>
    </form>`;
}

function TracePane({ turn: { runId, state, answer }, onClose }) {
  const [step, setStep] = useState(null);
  const heading = html`
    <span class="grow" />
    <a href=${runHref(runId)} onClick=${onClose}>Open run</a>
    <${Button} kind="ghost" icon="X" label="Close trace" onClick=${onClose} />`;
  return html`
    <section class="trace-pane" aria-label="Trace">
      <${TraceView} runId=${runId} version=${answer?.status ?? state} step=${step}
        onSelect=${setStep} heading=${heading} />
    </section>`;
}

function Totals({ conversation }) {
  const turns = conversation.turns.value;
  const ran = turns.filter(({ state, runId }) => runId && state !== "working");
  const took = ran.map(({ answer }) => answer?.durationMs).filter((ms) => ms != null);
  return html`
    <footer class="totals row wrap">
      <span>${plural(turns.length, "message")}</span>
      <span>${tokens(addUsage(ran.map(({ answer }) => answer?.usage)), "tokens unknown")}</span>
      <span class="grow">${duration(took.length ? took.reduce((a, b) => a + b) : null)}</span>
      <span title=${conversation.sessionId.value}>
        session <span class="mono">${shortId(conversation.sessionId.value)}</span>
      </span>
    </footer>`;
}
