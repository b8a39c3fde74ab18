// Which of the panels around the page are open.

import { signal } from "../../vendor/preact.js";

export const consoleOpen = signal(false);
export const activityOpen = signal(false);
export const paletteOpen = signal(false);

export function toggle(panel) {
  panel.value = !panel.value;
}
