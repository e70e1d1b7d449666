// Talking to the server. Paths are relative, so that the page works wherever it is mounted.

class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

async function request(path, { body, signal } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    signal,
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
  });
  if (response.ok) return response;
  if (response.status === 401 && !$("dialog").open) {
    $("#refused").textContent = token ? "That token was refused." : "";
    $("dialog").showModal();
  }
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refused(response.status, answer.error);
}

const getJson = async (path, signal) => (await request(path, { signal })).json();

async function getBlob(event, hash) {
  return (await request(`${sessionPath(event.session)}/events/${event.seq}/blobs/${hash}`)).blob();
}

/** Batches of a session's events: what is there as pages, and then what happens. */
async function* eventsOf(id, after, signal) {
  for (let more = true; more; ) {
    const page = await getJson(`${sessionPath(id)}/events?after=${after}&limit=5000`, signal);
    ({ more, next: after } = page);
    yield page.events;
  }
  // Not EventSource, which cannot send a header.
  const response = await request(`${sessionPath(id)}/stream?after=${after}&live=true`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
  }
}
