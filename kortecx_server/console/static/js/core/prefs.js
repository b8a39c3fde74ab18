import { signal } from "../../vendor/preact.js";

/** A signal of text that outlives the page, unless the browser has storage turned off. */
export function kept(name, initial, storage = "localStorage") {
  const key = `kortecx:${location.pathname}:${name}`;
  try {
    const value = signal(window[storage].getItem(key) ?? initial);
    value.subscribe((text) =>
      text === initial ? window[storage].removeItem(key) : window[storage].setItem(key, text),
    );
    return value;
  } catch {
    return signal(initial);
  }
}

export const approver = kept("approver", "");

/** Empty follows the system. */
const theme = kept("theme", "");
theme.subscribe((name) => (document.documentElement.style.colorScheme = name));

export const isDark = () =>
  theme.value ? theme.value === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;

export function toggleTheme() {
  theme.value = isDark() ? "light" : "dark";
}
