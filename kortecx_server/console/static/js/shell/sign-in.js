import { html, useState } from "../../vendor/preact.js";
import { signIn } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { Button, Field, bind, submitting } from "../ui/basics.js";
import { Problem } from "../ui/states.js";

export function SignIn() {
  const [secret, setSecret] = useState("");
  const action = useAction(() => signIn(secret.trim()));
  // The gateway's own sentence tells the reader about command-line options.
  const wrong = action.error?.status === 401 && {
    message: "The gateway does not know that token.",
  };
  return html`
    <form class="sign-in card stack" onSubmit=${submitting(action.run)}>
      <div class="brand"><img src="logo.svg" alt="" />kortecx</div>
      <header>
        <h1>Sign in</h1>
        <p class="muted">This gateway needs a token. It is kept until you close this tab.</p>
      </header>
      <${Field} label="Token" hint="the secret, without the party's name">
        <input type="password" autocomplete="off" required autofocus
          ...${bind(secret, setSecret)} />
      <//>
      <${Problem} error=${wrong || action.error} />
      <${Button} type="submit" kind="primary" icon="KeyRound" disabled=${action.busy}>Sign in<//>
    </form>`;
}
