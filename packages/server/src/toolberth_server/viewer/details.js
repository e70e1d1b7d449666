// What an entry shows once it is opened.

// No SVG: opened in a tab of its own, it could run scripts.
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const LONGEST_SHOWN = 200_000;

function detailsOf({ type, start, end }) {
  const when = h("p.when", `Event ${start.seq} · ${new Date(start.time * 1000).toLocaleString()}`);
  if (type === "tool") return [...inputOf(start.data.input), ...(end ? resultOf(end) : []), when];
  if (type === "approval") return [h("p", start.data.reason), ...inputOf(start.data.input), when];
  if (type === "model") return [...(end ? answerOf(end.data) : []), when];
  return [block(JSON.stringify(start.data, null, 2)), when];
}

function block(text) {
  const more = text.length - LONGEST_SHOWN;
  const shown = more > 0 ? `${text.slice(0, LONGEST_SHOWN)}\n[${count(more)} more characters]` : text;
  return h("pre", shown);
}

function field(name, content) {
  return h("div.field", h("span", name), content);
}

function inputOf(input) {
  const isEdit = typeof input.old_text === "string" && typeof input.new_text === "string";
  const fields = Object.entries(input)
    .filter(([name, value]) => value !== null && value !== false && !(isEdit && name.endsWith("_text")))
    .map(([name, value]) => {
      if (name === "content" && input.path && typeof value === "string") return field(name, diff("", value));
      return field(name, block(typeof value === "string" ? value : JSON.stringify(value, null, 2)));
    });
  return isEdit ? [...fields, field("change", diff(input.old_text, input.new_text))] : fields;
}

/** The lines that differ, between the lines that both texts begin and end with. */
function diff(before, after) {
  const [old, now] = [before, after].map((text) => (text ? text.replace(/\n$/, "").split("\n") : []));
  const shorter = Math.min(old.length, now.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  return patch([
    ...old.slice(0, head).map((line) => ` ${line}`),
    ...old.slice(head, old.length - tail).map((line) => `-${line}`),
    ...now.slice(head, now.length - tail).map((line) => `+${line}`),
    ...old.slice(old.length - tail).map((line) => ` ${line}`),
  ]);
}

function patch(lines) {
  const shown = lines.slice(0, 2000).map((line) => h({ "+": "ins", "-": "del" }[line[0]] ?? "div", line));
  const more = lines.length - shown.length;
  return h("pre.diff", shown, more && h("div", `[${plural(more, "more line")}]`));
}

function resultOf(event) {
  const { text, status, recovered, output_blob, media = [] } = event.data;
  const output = /^(diff --git |--- a\/)/.test(text) ? patch(text.split("\n")) : block(text);
  const save = async () => {
    const href = URL.createObjectURL(await getBlob(event, output_blob));
    h("a", { href, download: `output-${event.seq}.txt` }).click();
  };
  return [
    text && field(status === "ok" ? "result" : status, output),
    output_blob && field("", h("p", h("button", { onclick: save }, "Save the whole output"))),
    recovered && field("", h("p", "This call was completed after a restart.")),
    ...media.map((each) => field("media", mediaOf(event, each))),
  ];
}

function mediaOf(event, { media_type, blob, name }) {
  if (!IMAGE_TYPES.includes(media_type)) return h("p", `${name ?? "A file"} (${media_type})`);
  const image = h("img", { alt: name ?? "An image", onload: () => URL.revokeObjectURL(image.src) });
  getBlob(event, blob).then(
    (content) => (image.src = URL.createObjectURL(new Blob([content], { type: media_type }))),
    (error) => (image.alt = error.message),
  );
  return image;
}

function answerOf({ message, error, usage }) {
  const parts = (message?.parts ?? []).map((part) =>
    part.type === "tool_call"
      ? field(part.name, block(JSON.stringify(part.input, null, 2)))
      : part.text && field(part.type, block(part.text)),
  );
  const cached = usage?.cache_read_tokens;
  return [
    ...parts,
    error && field(error.code, block(error.message)),
    cached && field("cache", h("p", `${count(cached)} of the input tokens were read from the cache.`)),
  ];
}
