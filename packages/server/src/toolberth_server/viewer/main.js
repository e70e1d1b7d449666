// The list of sessions, the address bar and the keyboard.

const SHOWN_SESSIONS = 500;

let sessions = [];
let drawn = "";
let timeline = null;
let leaving = new AbortController();

const fromAddress = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

/** Each session with its depth: forks and children follow the session that they came from. */
function* asTree(listed) {
  const ids = new Set(listed.map((each) => each.id));
  const above = (each) => [each.parent, each.base?.[0]].find((id) => ids.has(id) && id !== each.id);
  const below = Map.groupBy(listed, above);
  const seen = new Set();
  // After the roots come all the others, in case a reused id has made a ring.
  const stack = [...(below.get(undefined) ?? []), ...listed].reverse().map((each) => [each, 0]);
  while (stack.length) {
    const [session, depth] = stack.pop();
    if (seen.has(session)) continue;
    seen.add(session);
    yield [session, depth];
    for (const each of below.get(session.id) ?? []) stack.push([each, depth + 1]);
  }
}

function sessionItem([{ id, status, metadata, updated, parent, base }, depth]) {
  const origin = parent ? "child" : base && "fork";
  const labels = Object.values(metadata).filter((value) => typeof value === "string");
  const link = h(
    "a",
    { href: addressOf(id), ariaCurrent: id === fromAddress("session") ? "page" : null },
    h("span.name", id),
    status !== "idle" && badge(status),
    h("span.facts", [origin, ago(updated), ...labels].filter(Boolean).join(" · ")),
  );
  const item = h(depth ? "li.nested" : "li", link);
  item.style.setProperty("--depth", Math.min(depth, 6));
  return item;
}

function drawSessions() {
  const wanted = $("#find").value.toLowerCase();
  const matches = ({ id, status, metadata }) => JSON.stringify([id, status, metadata]).toLowerCase().includes(wanted);
  const tree = [...asTree(sessions.filter(matches))];
  const items = tree.slice(0, SHOWN_SESSIONS).map(sessionItem);
  const more = tree.length - items.length;
  if (more || !items.length) items.push(h("li.facts", more ? `Search to reach ${count(more)} more.` : "No sessions."));
  const look = items.map((item) => item.outerHTML).join();
  if (look === drawn) return;
  drawn = look;
  const focused = document.activeElement.closest("#sessions a")?.hash;
  $("#sessions").replaceChildren(...items);
  [...document.querySelectorAll("#sessions a")].find((link) => link.hash === focused)?.focus();
}

async function loadSessions() {
  sessions = await getJson("sessions?children=true&limit=10000");
  drawSessions();
  const latest = sessions.find((each) => !each.parent);
  if (latest && !fromAddress("session")) location.replace(addressOf(latest.id));
}

async function follow(id, signal) {
  timeline = new Timeline(id);
  while (!signal.aborted) {
    try {
      for await (const events of eventsOf(id, timeline.entries.seq, signal)) {
        if (signal.aborted) return;
        $("header").hidden = false;
        if (!timeline.entries.seq || $("#notice").dataset.passing) notify("");
        timeline.take(events);
      }
      if (timeline.entries.ended) return;
    } catch (error) {
      if (signal.aborted || error.status === 401) return;
      if (error.status === 404) return notify(error.message);
      notify(`Reconnecting. ${error.message}`, true);
    }
    await pause(1000);
  }
}

function notify(message, passing = false) {
  $("#notice").textContent = message;
  $("#notice").dataset.passing = passing ? "yes" : "";
}

function route() {
  if (fromAddress("token")) {
    sessionStorage.setItem("token", fromAddress("token"));
    history.replaceState(null, "", fromAddress("session") ? addressOf(fromAddress("session")) : "#");
    $("dialog").close();
  }
  const id = fromAddress("session");
  leaving.abort();
  leaving = new AbortController();
  document.title = id ? `${id} · Toolberth` : "Toolberth";
  $("header").hidden = true;
  if (id) follow(id, leaving.signal);
  loadSessions().catch((error) => error.status === 401 || notify(error.message, true));
}

function move(step) {
  const inList = document.activeElement.closest("nav");
  const stops = [...document.querySelectorAll(inList ? "#sessions a" : "details:not([hidden]) > summary")];
  const at = stops.indexOf(document.activeElement);
  (at < 0 ? stops.at(step > 0 ? 0 : -1) : stops[at + step])?.focus();
}

const KEYS = {
  "/": () => $("#filter").focus(),
  j: () => move(1),
  k: () => move(-1),
  s: () => ($("#sessions [aria-current]") ?? $("#sessions a"))?.focus(),
  a: () => $("#pending button")?.focus(),
  Escape: () => document.activeElement.blur(),
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select") && event.key !== "Escape";
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("hashchange", route);
$("#find").oninput = drawSessions;
$("#filter").oninput = $("#only").oninput = () => timeline?.filter();
$("form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("dialog").close();
  route();
};

route();
for (;;) {
  await pause(2000);
  if (!document.hidden && !$("dialog").open) await loadSessions().catch(console.warn);
}
