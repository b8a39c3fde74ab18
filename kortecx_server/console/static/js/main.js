import { html, render } from "../vendor/preact.js";
import { connect } from "./core/gateway.js";
import { App } from "./shell/app.js";

connect();
render(html`<${App} />`, document.body);
