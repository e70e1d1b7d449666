// Building elements and wording numbers. The server joins this folder's scripts into one module.

const $ = (selector) => document.querySelector(selector);

/** `h("a.name", {href}, ...children)`. A string child is always text, never markup. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const firstLine = (text) => String(text ?? "").slice(0, 300).trim().replace(/\s*\n\s*/g, " ⏎ ");
const badge = (status) => h(`span.badge.${status}`, status);
const addressOf = (session) => `#session=${encodeURIComponent(session)}`;
const linkTo = (session) => h("a", { href: addressOf(session) }, session);

function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

function spent({ input_tokens, output_tokens, cost }) {
  const tokens = `${count(input_tokens)} in · ${count(output_tokens)} out`;
  return cost == null ? tokens : `${tokens} · $${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : new Date(time * 1000).toLocaleDateString();
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
