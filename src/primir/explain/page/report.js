"use strict";
// Everything that came from the program reaches the page through textContent.
const data = JSON.parse(document.getElementById("data").textContent);
const LEVELS = ["lines", "ops", "primitives", "kernels"];
const ROW_HEIGHT = 22, MAX_NODES = 120, MAX_SUMS = 30;
const NODE = { width: 128, height: 34, across: 160, down: 44, margin: 12, letters: 17 };
const state = { chosen: null, linked: null, graph: "kernels", shown: {} };
const find = (selector) => document.querySelector(selector);

function element(tag, className, text) {
  const node = document.createElement(tag);
  node.className = className;
  node.textContent = text ?? "";
  return node;
}

function shape(tag, attributes, text) {
  const node = document.createElementNS(find("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text ?? "";
  return node;
}

function duration(seconds) {
  if (!seconds) return "";
  if (seconds < 1e-3) return `${(seconds * 1e6).toFixed(seconds < 1e-6 ? 2 : 1)} µs`;
  return seconds < 1 ? `${(seconds * 1e3).toFixed(2)} ms` : `${seconds.toFixed(2)} s`;
}

// A link joins a line, an op, a primitive and a kernel. An op that left no primitive has only the first two.
const links = data.ops.map((op, i) => ({ lines: op.line, ops: i }));
data.primitives.forEach((primitive, i) => {
  const op = data.ops[primitive.op];
  links.push({ lines: op?.line, ops: primitive.op ?? undefined, primitives: i, kernels: primitive.kernel });
  for (const item of op ? [op, data.lines[op.line]] : []) item.seconds = (item.seconds ?? 0) + primitive.seconds;
});
const total = data.kernels.reduce((sum, kernel) => sum + kernel.seconds, 0);
const slowest = {};
for (const level of LEVELS) {
  slowest[level] = data[level].reduce((most, item) => Math.max(most, item.seconds ?? 0), 0);
  data[level].forEach((item) => (item.readers = []));
  data[level].forEach((item, i) => item.reads?.forEach((j) => data[level][j].readers.push(i)));
}

function choose(level, indices, title) {
  const members = new Set(indices);
  state.chosen = level && { level, members, title, index: indices[0] };
  state.linked = level && Object.fromEntries(LEVELS.map((other) => [other, new Set()]));
  for (const link of level ? links : []) {
    if (!members.has(link[level])) continue;
    for (const other of LEVELS) if (link[other] !== undefined) state.linked[other].add(link[other]);
  }
  refresh();
}

function marks(level, i) {
  if (state.chosen?.level === level && state.chosen.members.has(i)) return "linked chosen";
  return state.linked?.[level].has(i) ? "linked" : "";
}

function timeCell(seconds, most) {
  const cell = element("span", "time", duration(seconds));
  cell.style.setProperty("--share", `${(100 * (seconds ?? 0)) / (most || 1)}%`);
  return cell;
}

// Only the rows in view exist, which keeps long lists quick.
function drawList(level) {
  const list = find(`#${level} .list`), shown = state.shown[level];
  const first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const rows = shown.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1).map((i, offset) => {
    const item = data[level][i], inert = item.origin === undefined;
    const row = element("div", `row ${marks(level, i)} ${inert ? "context" : ""} ${item.heading ? "heading" : ""}`);
    row.style.top = `${(first + offset) * ROW_HEIGHT}px`;
    row.title = `${item.name} ${item.type ?? ""}`;
    row.role = "option";
    if (item.number) row.append(element("span", "number", item.number));
    if (item.role) row.append(element("i", `dot ${item.role}`));
    row.append(element("span", "name", item.name), element("span", "type", item.type));
    if (item.seconds) row.append(timeCell(item.seconds, slowest[level]));
    if (!inert) row.onclick = () => choose(level, [i]);
    return row;
  });
  list.firstChild.replaceChildren(...rows);
}

function arrangeList(level) {
  const items = data[level], list = find(`#${level} .list`), linked = state.linked?.[level];
  const query = find("#search").value.toLowerCase();
  const narrowed = linked && find("#linked").checked && state.chosen.level !== level;
  const shown = [...items.keys()].filter(
    (i) => (!narrowed || linked.has(i)) && `${items[i].name} ${items[i].type ?? ""}`.toLowerCase().includes(query),
  );
  if (find("#slowest").checked) shown.sort((i, j) => (items[j].seconds ?? 0) - (items[i].seconds ?? 0));
  state.shown[level] = shown;
  list.firstChild.style.height = `${shown.length * ROW_HEIGHT}px`;
  const count = items.filter((item) => item.origin !== undefined).length.toLocaleString("en");
  find(`#${level} .count`).textContent = linked ? `${linked.size.toLocaleString("en")} of ${count}` : count;
  const tops = shown.flatMap((i, position) => (linked?.has(i) ? [position * ROW_HEIGHT] : []));
  const inView = (top) => top >= list.scrollTop && top + ROW_HEIGHT <= list.scrollTop + list.clientHeight;
  if (tops.length && !tops.some(inView)) list.scrollTop = tops[0] - list.clientHeight / 4;
  drawList(level);
}

function drawDetails() {
  if (!state.chosen) {
    find("#details").replaceChildren("Click any line, op, primitive or kernel to see what it is linked to.");
    return;
  }
  const { level, members, title, index } = state.chosen, item = title ? { name: title } : data[level][index];
  const seconds = [...members].reduce((sum, i) => sum + (data[level][i].seconds ?? 0), 0);
  const share = `${duration(seconds)}, ${((100 * seconds) / total).toFixed(1)}% of the kernels' time`;
  const time = seconds ? (level === "kernels" ? share : `about ${share}`) : "takes no time of its own";
  const facts = [item.type && `${item.type} · ${item.role}`, item.attrs, time, item.origin];
  const paragraphs = facts.filter(Boolean).map((fact) => element("p", "", fact));
  find("#details").replaceChildren(element("b", "", item.name), ...paragraphs);
}

function drawSums() {
  const groups = new Map();
  data.ops.forEach((op, i) => {
    if (!groups.has(op.name)) groups.set(op.name, { name: op.name, seconds: 0, indices: [] });
    groups.get(op.name).seconds += op.seconds ?? 0;
    groups.get(op.name).indices.push(i);
  });
  const sums = [...groups.values()].sort((a, b) => b.seconds - a.seconds).slice(0, MAX_SUMS);
  for (const { name, seconds, indices } of sums) {
    const row = element("div", "row");
    row.append(element("span", "name", name), element("span", "type", `× ${indices.length}`));
    row.append(timeCell(seconds, sums[0].seconds));
    row.onclick = () => choose("ops", indices, name);
    find("#sums").append(row);
  }
}

// The linked nodes and those nearest to them, or else the program's first.
function neighbourhood(items, seeds) {
  if (items.length <= MAX_NODES || !seeds.length) return [...items.keys()].slice(0, MAX_NODES);
  const nodes = new Set(seeds.slice(0, MAX_NODES));
  for (const i of nodes) {
    for (const j of [...items[i].reads, ...items[i].readers]) if (nodes.size < MAX_NODES) nodes.add(j);
  }
  return [...nodes].sort((a, b) => a - b);
}

// A node stands one column after the last that it reads, on a free row near theirs.
function layOut(items, nodes) {
  const places = new Map(), taken = new Set();
  for (const i of nodes) {
    const before = items[i].reads.map((j) => places.get(j)).filter(Boolean);
    const column = Math.max(-1, ...before.map((place) => place.column)) + 1;
    let row = before.length ? Math.min(...before.map((place) => place.row)) : 0;
    while (taken.has(`${column} ${row}`)) row++;
    taken.add(`${column} ${row}`);
    places.set(i, { column, row, x: NODE.margin + column * NODE.across, y: NODE.margin + row * NODE.down });
  }
  return places;
}

function drawGraph() {
  const level = state.graph, items = data[level], seeds = [...(state.linked?.[level] ?? [])];
  const places = layOut(items, neighbourhood(items, seeds)), edges = [], nodes = [];
  const clip = (text) => (text.length > NODE.letters ? `${text.slice(0, NODE.letters - 1)}…` : text);
  for (const [i, { x, y, column }] of places) {
    for (const j of items[i].reads.filter((j) => places.has(j))) {
      const from = places.get(j), [x0, y0, y1] = [from.x + NODE.width, from.y + NODE.height / 2, y + NODE.height / 2];
      // An edge that skips columns runs in the gap below its row, so that it hides behind no node.
      const gap = from.y + (NODE.height + NODE.down) / 2, bend = (NODE.across - NODE.width) / 2;
      const curve = (a, b, c) => `C${a + bend} ${b} ${a + bend} ${c} ${a + 2 * bend} ${c}`;
      const route = column - from.column > 1 ? `${curve(x0, y0, gap)}H${x - 2 * bend}${curve(x - 2 * bend, gap, y1)}` : curve(x0, y0, y1);
      edges.push(shape("path", { d: `M${x0} ${y0}${route}`, class: marks(level, i) || marks(level, j) }));
    }
    const node = shape("g", { class: `${items[i].role} ${marks(level, i)}`, transform: `translate(${x} ${y})` });
    node.append(
      shape("title", {}, `${items[i].name} ${items[i].type}\n${items[i].origin}`),
      shape("rect", { width: NODE.width, height: NODE.height, rx: 4 }),
      shape("text", { x: 7, y: 14 }, clip(items[i].name)),
      shape("text", { x: 7, y: 28 }, clip(duration(items[i].seconds) || items[i].type)),
    );
    node.onclick = () => choose(level, [i]);
    nodes.push(node);
  }
  const svg = find("svg"), all = [...places.values()], canvas = find(".canvas");
  svg.setAttribute("width", Math.max(0, ...all.map((place) => place.x)) + NODE.across);
  svg.setAttribute("height", Math.max(0, ...all.map((place) => place.y)) + NODE.down);
  svg.replaceChildren(...edges, ...nodes);
  const focus = places.get(seeds[0]);
  if (focus) canvas.scrollTo(focus.x - canvas.clientWidth / 3, focus.y - canvas.clientHeight / 2);
  const part = `${places.size} of ${items.length.toLocaleString("en")}, ${seeds.length ? "around the selection" : "from the start"}`;
  find("#graph .count").textContent = places.size < items.length ? part : "";
  for (const button of document.querySelectorAll("button")) button.ariaPressed = button.dataset.level === level;
}

function refresh() {
  LEVELS.forEach(arrangeList);
  drawDetails();
  drawGraph();
}

function step(level, event) {
  const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const options = state.shown[level].filter((i) => data[level][i].origin !== undefined);
  const next = options[(state.chosen?.level === level ? options.indexOf(state.chosen.index) + direction : 0)];
  if (next !== undefined) choose(level, [next]);
}

for (const level of LEVELS) {
  const list = find(`#${level} .list`);
  list.onscroll = () => drawList(level);
  list.onkeydown = (event) => step(level, event);
}
for (const input of document.querySelectorAll("input")) input.oninput = refresh;
for (const button of document.querySelectorAll("button")) {
  button.onclick = () => {
    state.graph = button.dataset.level;
    drawGraph();
  };
}
document.onkeydown = (event) => event.key === "Escape" && choose(null, []);
window.onresize = () => LEVELS.forEach(drawList);
drawSums();
refresh();
