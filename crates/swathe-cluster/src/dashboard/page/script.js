// Draws the dashboard. Whatever comes from the server is put in as text, and never as markup.
"use strict";

const REFRESH_MS = 1000;
const COLOURS = ["#2a6fbb", "#b9621b", "#2f8557", "#9248a8", "#b53d56", "#187f8c", "#7c7320", "#5b5fc7"];
const BOX = { width: 164, height: 88, across: 60, down: 12 };

const byId = (id) => document.getElementById(id);
const colour = (stage) => COLOURS[(stage - 1) % COLOURS.length];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (name, attributes, ...children) => filled(document.createElement(name), attributes, children);
const svg = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

function time(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

// Leaves what has not changed alone, so that a selection or a tooltip lasts.
function show(id, children) {
  const next = byId(id).cloneNode(false);
  next.append(...children);
  if (!next.isEqualNode(byId(id))) byId(id).replaceChildren(...next.childNodes);
}

const bar = (value, max, text) => [html("progress", { value, max: Math.max(max, 1) }), text];
const nothing = (text) => [html("tr", {}, html("td", { colspan: 5, class: "faint" }, text))];

function showWorkers(workers) {
  const row = (worker) =>
    html("tr", {},
      html("td", {}, worker.address, html("span", { class: "lost" }, worker.is_draining ? " draining" : "")),
      html("td", { class: "sql", title: worker.gpu_memory ? `${size(worker.gpu_memory)} of device memory` : "" }, worker.device),
      html("td", {}, ...bar(worker.busy, worker.slots, `${worker.busy}/${worker.slots}`)),
      html("td", { title: `of ${size(worker.memory)}` }, ...bar(worker.memory_used, worker.memory, size(worker.memory_used))),
      html("td", { class: "number" }, size(worker.spill_bytes)));
  workers.sort((a, b) => a.address.localeCompare(b.address));
  show("workers", workers.length ? workers.map(row) : nothing("None has joined. Start one with swathe worker."));
}

function showJobs(jobs, chosen) {
  const state = (job) => (job.state === "running" ? bar(job.progress, 1, `${Math.floor(job.progress * 100)}%`) : [job.state]);
  const row = (job) =>
    html("tr", { class: job.number === chosen ? "chosen" : "" },
      html("td", {}, String(job.number)),
      html("td", { class: "sql" }, html("a", { href: `#${job.number}` }, job.statement)),
      html("td", { class: job.state }, ...state(job)),
      html("td", { class: "number" }, time(job.seconds)),
      html("td", { class: "number" }, size(job.shuffle_bytes)));
  show("jobs", jobs.length ? jobs.map(row) : nothing("None has run yet."));
}

// Each stage stands one column left of the first that reads it.
function placed(stages) {
  const depths = new Map();
  for (const stage of stages.toReversed()) {
    depths.set(stage.id, Math.max(-1, ...stage.feeds.map((id) => depths.get(id) ?? 0)) + 1);
  }
  const deepest = Math.max(0, ...depths.values());
  const heights = [];
  return new Map(stages.map((stage) => {
    const column = deepest - depths.get(stage.id);
    heights[column] = (heights[column] ?? 0) + 1;
    return [stage.id, { x: 1 + column * (BOX.width + BOX.across), y: 1 + (heights[column] - 1) * (BOX.height + BOX.down) }];
  }));
}

function stageBox(stage, { x, y }) {
  const { usage } = stage;
  const notes = [
    usage.gpu_operators && `${usage.gpu_operators} on GPU`,
    usage.fallbacks.length && counted(usage.fallbacks.length, "fallback"),
    usage.spill_bytes && `${size(usage.spill_bytes)} spilled`,
    stage.split_partitions && `${stage.split_partitions} split`,
  ].filter(Boolean).join(", ");
  const line = (row, kind, text) => svg("text", { x: x + 8, y: y + 24 + row * 18, class: kind }, shortened(text, 24));
  const done = stage.done / Math.max(stage.partitions, 1);
  return svg("g", {},
    svg("title", {}, [stage.title, notes].join("\n")),
    svg("rect", { x, y, width: BOX.width, height: BOX.height, rx: 3, class: "box" }),
    svg("rect", { x, y, width: BOX.width * Math.max(done, 0.03), height: 6, fill: colour(stage.id) }),
    line(0, "strong", `Stage ${stage.id} · ${stage.partitions ? `${stage.done}/${stage.partitions}` : "waiting"}`),
    line(1, "", stage.title),
    line(2, "faint", counted(stage.rows, "row")),
    line(3, usage.fallbacks.length || usage.spill_bytes ? "lost" : "faint", notes));
}

function shuffleEdge(stage, from, to) {
  const [left, right] = [from.x + BOX.width, to.x];
  const [top, bottom, middle] = [from.y + BOX.height / 2, to.y + BOX.height / 2, (left + right) / 2];
  return svg("g", {},
    svg("path", { class: "edge", d: `M${left} ${top}C${middle + 20} ${top} ${middle} ${bottom} ${right} ${bottom}` }),
    svg("text", { x: left + 3, y: top + 15, class: "faint" }, size(stage.shuffle_bytes)));
}

function showStages(stages) {
  const places = placed(stages);
  const edges = stages.flatMap((stage) => stage.feeds.map((id) => shuffleEdge(stage, places.get(stage.id), places.get(id))));
  const far = (axis) => Math.max(0, ...[...places.values()].map((place) => place[axis]));
  filled(byId("stages"), { width: far("x") + BOX.width + 1, height: far("y") + BOX.height + 8 }, []);
  show("stages", [...edges, ...stages.map((stage) => stageBox(stage, places.get(stage.id)))]);
  const reasons = (stage) => stage.usage.fallbacks.map((reason) => html("li", {}, `Stage ${stage.id}, on the CPU: ${reason}`));
  show("fallbacks", stages.flatMap(reasons));
}

function showTimeline({ tasks, seconds }) {
  const [margin, lane, width] = [170, 20, byId("timeline").parentNode.clientWidth - 30];
  const at = (moment) => margin + (moment / Math.max(seconds, 0.001)) * (width - margin);
  const drawn = [];
  let top = 22;
  const workers = Map.groupBy(tasks.toSorted((a, b) => a.start - b.start), (task) => task.worker);
  for (const worker of [...workers.keys()].sort()) {
    const [own, freeAt] = [workers.get(worker), []];
    drawn.push(
      svg("line", { x1: 0, x2: width, y1: top, y2: top, class: "rule" }),
      svg("text", { x: 0, y: top + 15 }, shortened(worker, 24)),
      svg("text", { x: 0, y: top + 30, class: "faint" }, shortened(own[0].device, 24)));
    for (const task of own) {
      const end = task.end ?? seconds;
      const free = freeAt.findIndex((moment) => moment <= task.start);
      const row = free < 0 ? freeAt.length : free;
      freeAt[row] = end;
      const [x, y, length] = [at(task.start), top + 4 + row * lane, Math.max(at(end) - at(task.start) - 1, 1)];
      const device = task.used_gpu ? "GPU" : "CPU";
      const about = `Stage ${task.stage}, ${counted(task.partitions, "partition")} on the ${device}: ${time(end - task.start)}, ` +
        `${counted(task.rows, "row")}, ${size(task.spill_bytes)} spilled${task.has_failed ? ", did not finish" : ""}`;
      const shape = { x, y, width: length, height: lane - 3, rx: 2, fill: colour(task.stage), class: task.has_failed ? "broken" : "task" };
      drawn.push(svg("rect", shape, svg("title", {}, about)));
      const label = task.used_gpu && length > 48 ? `${task.stage} GPU` : String(task.stage);
      if (length > 16) drawn.push(svg("text", { x: x + 4, y: y + 13, class: "inside" }, label));
    }
    top += Math.max(freeAt.length * lane + 6, 38);
  }
  const tick = (part) =>
    svg("text", { x: at(seconds * part), y: 13, class: "faint", "text-anchor": part < 1 ? "start" : "end" }, time(seconds * part));
  filled(byId("timeline"), { width, height: top }, []);
  show("timeline", [...[0, 0.25, 0.5, 0.75, 1].map(tick), ...drawn]);
}

function showJob(job) {
  byId("job").hidden = !job;
  if (!job) return;
  const attempt = job.attempt > 1 ? `, attempt ${job.attempt}` : "";
  const began = new Date(job.began * 1000).toLocaleString();
  show("job-title", [`Job ${job.number}${attempt}: `, html("span", { class: job.state }, job.state), html("span", { class: "faint" }, ` · ${began}`)]);
  show("statement", [job.statement]);
  show("error", [job.error ?? ""]);
  showStages(job.stages);
  showTimeline(job);
}

async function fetched(route) {
  // The page's own address may hold a password, which fetch refuses.
  const response = await fetch(new URL(route, location.origin + location.pathname));
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

async function refresh() {
  try {
    const { workers, jobs, totals } = await fetched("page/overview");
    const chosen = Number(location.hash.slice(1)) || jobs[0]?.number;
    const running = jobs.filter((job) => job.state === "running").length;
    show("totals", [[
      counted(workers.length, "worker"), `${running} running`, `${totals.jobs.finished ?? 0} finished`,
      `${totals.jobs.failed ?? 0} failed`, `${size(totals.shuffle_bytes)} shuffled`, `${size(totals.spill_bytes)} spilled`,
    ].join(" · ")]);
    showWorkers(workers);
    showJobs(jobs, chosen);
    showJob(chosen ? await fetched(`page/jobs/${chosen}`) : null);
    show("trouble", []);
  } catch (error) {
    show("trouble", [`This is the last that was known. The server does not answer: ${error.message}`]);
  }
}

async function follow() {
  await refresh();
  setTimeout(follow, REFRESH_MS);
}

addEventListener("hashchange", refresh);
follow();
