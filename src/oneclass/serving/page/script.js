// Names come from clients, so they only ever go into the page as text.

const element = (id) => document.getElementById(id);
const percent = (share) => `${+(100 * share).toFixed(1)}%`;
const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString();
const kindOf = (record) => (record.error ? "error" : record.anomalous ? "anomalous" : "normal");
// Without any password in the page's own address, which `fetch` would refuse.
const address = (path) => new URL(path, location.origin + location.pathname);

let makesHeatmaps = false;

function card(entry) {
  const figure = element("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => figure.querySelector(selector);
  figure.dataset.id = entry.id;
  figure.className = part("b").textContent = kindOf(entry);
  part("a").href = part("img").src = address(`recent/${entry.id}.jpg`);
  part(".score").textContent = entry.score.toFixed(2);
  part(".name").textContent = entry.image;
  part(".note").textContent = [clock(entry.time), ...entry.remarks].join(" · ");
  return figure;
}

function showCards(list, entries) {
  const shown = new Map([...list.children].map((figure) => [figure.dataset.id, figure]));
  if (entries[0]?.id === list.firstElementChild?.dataset.id) return;
  list.replaceChildren(...entries.map((entry) => shown.get(entry.id) ?? card(entry)));
}

function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

function showChart({ start, end, step, bars }, expected) {
  const [left, right, top, bottom] = [44, 716, 8, 164];
  const highest = Math.max(expected, ...bars.map(([, frames, alarms]) => alarms / frames));
  const full = [0.02, 0.1, 0.2, 0.5, 1].find((share) => share >= highest);
  const x = (time) => left + ((right - left) * (time - start)) / (end - start);
  const y = (share) => bottom - ((bottom - top) * share) / full;
  const rule = (share, more) => shape("line", { x1: left, x2: right, y1: y(share), y2: y(share), ...more });
  const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
  const bar = ([time, frames, alarms]) => {
    const height = Math.max(bottom - y(alarms / frames), 3);
    const box = { x: x(time), y: bottom - height, width: x(time + step) - x(time) - 1, height };
    const title = shape("title", {}, `${clock(time)}: ${alarms} of ${frames}`);
    return shape("rect", { ...box, class: alarms ? "bar" : "quiet" }, title);
  };
  element("chart").replaceChildren(
    ...[0, full / 2, full].flatMap((share) => [rule(share), label(left - 6, y(share) + 4, "end", percent(share))]),
    ...bars.map(bar),
    rule(expected, { class: "expected" }),
    label(left, 184, "start", clock(start)),
    label((left + right) / 2, 184, "middle", `a bar for every ${step < 60 ? `${step} s` : `${step / 60} min`}`),
    label(right, 184, "end", "now"),
  );
}

function show(recent) {
  const { frames, alarms } = recent.totals;
  const count = frames ? `${alarms} of ${frames} images were anomalous (${percent(alarms / frames)}).` : "No images yet.";
  const expected = `Of good ones, ${percent(recent.false_alarm_rate)} (dashed) should score over ${recent.threshold.toFixed(2)}.`;
  element("totals").textContent = `${count} ${expected}`;
  element("drift").textContent = recent.drift.summary;
  element("drift").className = recent.drift.stands ? "banner" : "note";
  makesHeatmaps = recent.heatmaps;
  showChart(recent.rate, recent.false_alarm_rate);
  showCards(element("latest"), recent.latest);
  showCards(element("alarms"), recent.alarms);
}

async function refresh() {
  const reply = await fetch(address("recent"), { signal: AbortSignal.timeout(5000) }).catch(() => null);
  const recent = reply?.ok ? await reply.json().catch(() => null) : null;
  element("offline").hidden = recent !== null;
  if (recent) show(recent);
}

async function judge(files) {
  element("tried").replaceChildren();
  for (const file of files) {
    const query = new URLSearchParams({ name: file.name, heatmap: makesHeatmaps });
    const record = await fetch(address(`score?${query}`), { method: "POST", body: file })
      .then((reply) => reply.json())
      .catch(() => ({ error: "it could not be sent" }));
    const [line, verdict] = ["p", "b"].map((name) => document.createElement(name));
    line.className = verdict.textContent = kindOf(record);
    line.append(verdict, ` ${file.name}: ${record.error ?? `score ${record.score.toFixed(2)}`}`);
    // On a running line, its card would be gone in a second.
    if (record.heatmap) line.append(Object.assign(new Image(), { src: record.heatmap, alt: "Its heat map" }));
    element("tried").prepend(line);
    await refresh();
  }
}

document.querySelector("input").addEventListener("change", ({ target }) => {
  judge([...target.files]);
  target.value = ""; // so that the same file can be chosen again
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") judge([...event.dataTransfer.files]);
  });
}

async function poll() {
  await refresh().finally(() => setTimeout(poll, 1000));
}
poll();
