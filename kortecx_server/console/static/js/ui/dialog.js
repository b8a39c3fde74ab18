import { html, useLayoutEffect, useRef } from "../../vendor/preact.js";
import { Button, submitting } from "./basics.js";
import { Problem } from "./states.js";

export function Dialog({ label, onClose, children, ...rest }) {
  const element = useRef();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog.showModal();
    return () => dialog.close(); // which hands the focus back
  }, []);
  // Not the `close` event: it comes a frame late, and would undo an opening in between.
  return html`
    <dialog ref=${element} aria-label=${label} onCancel=${onClose} ...${rest}>${children}</dialog>`;
}

/** `action` comes from `useAction`. */
export function FormDialog({ title, about, submit, action, onClose, children }) {
  return html`
    <${Dialog} label=${title} onClose=${onClose}>
      <form class="stack" onSubmit=${submitting(action.run)}>
        <header><h2>${title}</h2>${about && html`<p class="muted">${about}</p>`}</header>
        ${children}
        <${Problem} error=${action.error} />
        <footer class="row end">
          <${Button} onClick=${onClose}>Close<//>
          <${Button} type="submit" kind="primary" disabled=${action.busy}>${submit}<//>
        </footer>
      </form>
    <//>`;
}
