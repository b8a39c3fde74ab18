// Addresses live in the hash, so that the console works under any prefix with no server rules.

import { signal } from "../../vendor/preact.js";

const SETTLE_MS = 120;

let unwritten = null;
let timer;

/** `{ path: ["runs", id], query: { at: "12" } }` */
export const route = signal(parse(location.hash));

addEventListener("hashchange", () => {
  unwritten = null;
  route.value = parse(location.hash);
});

// Before a link is followed, or Back would return to the page as it was before the last change.
addEventListener("click", (event) => event.target.closest?.("a") && writeAddress(), true);

function parse(hash) {
  const [path, query] = hash.slice(1).split("?");
  return {
    path: path.split("/").filter(Boolean),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${path.filter(Boolean).join("/")}${search}`;
}

export const runHref = (id, { tab, ...query } = {}) => href(["runs", id, tab], query);

export function go(hash) {
  writeAddress();
  location.hash = hash;
}

/** Changes the address in place. Browsers ration history writes, and a slider makes many. */
export function amend(changes, path = route.value.path) {
  const hash = href(path, { ...route.value.query, ...changes });
  route.value = parse(hash);
  unwritten = { hash, over: location.hash };
  clearTimeout(timer);
  timer = setTimeout(writeAddress, SETTLE_MS);
}

function writeAddress() {
  // A link may have been followed, with its event still to come.
  if (unwritten?.over === location.hash) history.replaceState(null, "", unwritten.hash);
  unwritten = null;
}
