// Every string reaches the page through textContent or an attribute, and none as markup.

const POLL_MS = 2000;
const STALE_MS = 15000;
const GONE = "`ssc web` does not answer. If it has stopped, run it again and open its new link.";

const byId = (id) => document.getElementById(id);

class Refusal extends Error {}

async function ask(method, path, secret = localStorage.getItem("key")) {
  const reply = await fetch(`api/${path}`, { method, headers: { Authorization: `Bearer ${secret}` } });
  if (!reply.ok) throw new Refusal((await reply.json()).error);
  return reply;
}

const explain = (error) => (error instanceof Refusal ? error.message : GONE);

// Only what differs is touched, so that a refresh loses no selection, focus or click.
function set(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function" || node[name] !== value) node[name] = value;
  }
  return node;
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(set(document.createElement(tag), properties));
}

// Gives `parent` a child for each item. A child stays with its key, and so a button with its VM.
function fill(parent, tag, items, draw, keyOf = (item, index) => index) {
  const keys = items.map((item, index) => String(keyOf(item, index)));
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  old.forEach((child, key) => keys.includes(key) || child.remove());
  items.forEach((item, index) => {
    const child = old.get(keys[index]) || document.createElement(tag);
    child.dataset.key = keys[index];
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] || null);
    draw(child, item, index);
  });
}

// A cell is [text, class, tooltip], or [buttons].
function drawCell(cell, [content, className = "", title = ""]) {
  if (Array.isArray(content)) {
    fill(set(cell, { className: "buttons" }), "button", content, set, (it) => it.textContent);
  } else {
    set(cell, { textContent: String(content), className, title });
  }
}

function table(id, items, cellsOf, keyOf) {
  fill(byId(id), "tr", items, (row, item, index) => fill(row, "td", cellsOf(item, index), drawCell), keyOf);
}

async function* messages(reply) {
  const [reader, decoder] = [reply.body.getReader(), new TextDecoder()];
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + decoder.decode(piece.value, { stream: true })).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function run(title, path) {
  byId("jobs").querySelectorAll(".good").forEach((job) => job.remove());
  const job = add(byId("jobs"), "article");
  add(job, "button", { textContent: "Close", onclick: () => job.remove() });
  const [heading, output] = [add(job, "h2", { textContent: `${title}: working` }), add(job, "pre")];
  let outcome = "outcome unknown";
  try {
    for await (const message of messages(await ask("POST", path))) {
      if ("line" in message) output.append(`${message.line}\n`);
      else outcome = message.ok ? "done" : "failed";
    }
  } catch (error) {
    output.append(explain(error));
    if (error instanceof Refusal) outcome = "failed";
  }
  set(output, { scrollTop: output.scrollHeight });
  set(heading, { textContent: `${title}: ${outcome}` });
  set(job, { className: outcome === "done" ? "good" : "bad" });
}

function button(label, subject, path, question) {
  const onclick = () => (!question || confirm(question)) && run(`${label} ${subject}`, path);
  return { textContent: label, onclick };
}

function vmButtons({ id, name, role, state, explanation }) {
  const order = (label, verb, question) => button(label, name, `vms/${id}/${verb}`, question);
  if (role === "mtsd") return [];
  if (state === "dead") {
    return [order("Log", "dmesg"), order("Forget", "destroy", `${explanation}\n\nForget it, and its log?`)];
  }
  const running = [order("Pause", "pause"), order("Stop", "shutdown", `Ask ${name} to power off?`)];
  return [
    ...({ running, paused: [order("Resume", "unpause")] }[state] || []),
    order("Log", "dmesg"),
    order("Destroy", "destroy", `End ${name} at once? Its memory is lost, and its volumes stay.`),
  ];
}

function fileButtons({ path, program }, index) {
  const order = (label, verb, question) => button(label, path, `files/${index}/${verb}`, question);
  if (!program) return [order("Start", "create")];
  return [
    order("Preview", "preview"),
    order("Apply", "apply"),
    order("Stop", "delete", `Stop every VM of ${path}? Their volumes stay.`),
  ];
}

function measurement(measured) {
  if (!measured) return ["-", "quiet"];
  const { kernel, ramdisk, grub, save } = measured;
  if (save) return [`restored from save ${save.slice(0, 8)}`, "", `which names kernel ${kernel}`];
  if (grub) return ["GRUB, and not what it loads", "wary", kernel];
  const short = [kernel, ramdisk].filter(Boolean).map((hash) => hash.slice(0, 8));
  return [short.join(" + "), "text", `kernel ${kernel}\nramdisk ${ramdisk || "none"}`];
}

const vmCells = (vm) => [
  [vm.name, "name"],
  [vm.kind],
  [vm.death ? `dead: ${vm.death}` : vm.state, { running: "good", dead: "bad" }[vm.state] || "wary", vm.explanation],
  [vm.cpu_percent === null ? "-" : `${vm.cpu_percent.toFixed(1)}%`, "number"],
  [`${vm.memory_mib} MiB`, "number"],
  [vm.vcpus, "number"],
  [vm.addresses.join(", ") || "-"],
  measurement(vm.measured),
  [vmButtons(vm)],
];

const alertCells = ({ seq, time, sd, kind, vm, text }) => [
  [seq, "number"],
  ...[time, sd, kind, vm].map((word) => [word || "-", "short"]),
  [text, "text"],
];

function usage({ used, limit }, show) {
  return limit === null ? `${show(used)}, with no quota` : `${show(used)} of ${show(limit)}`;
}

function fields(id, rows) {
  table(id, rows, ([label, ...value]) => [[label, "quiet short"], value]);
}

function drawGraph({ svg, ties }, empty) {
  // A picture in an <img> can neither run a script nor fetch anything.
  const src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  set(byId("graph"), empty || !svg ? { hidden: true } : { src, alt: ties.join(". "), hidden: false });
  fill(byId("ties"), "li", svg ? [] : ties, (item, textContent) => set(item, { textContent }));
}

function verdict(textContent, className, trouble = "") {
  set(byId("verdict"), { textContent, className });
  set(byId("trouble"), { textContent: trouble, hidden: !trouble });
  set(byId("view"), { hidden: Boolean(trouble), inert: !className });
}

function draw(state) {
  if (state.trouble) return verdict(state.refused ? "Not attested" : "No connection", "bad", state.trouble);
  const { host, account, vms, files, alerts } = state;
  set(byId("tenant"), { textContent: `${account.name} on ${host.host}` });
  table("vms", vms, vmCells, (vm) => vm.id);
  table("files", files, (file, index) => [[file.path], [fileButtons(file, index)]]);
  table("alerts", alerts.rows, alertCells, (alert) => alert.seq);
  set(byId("dropped"), { textContent: `${alerts.dropped} more are not shown: see \`ssc alerts\`.`, hidden: !alerts.dropped });
  drawGraph(state.graph, vms.every((vm) => vm.state === "dead"));
  fields("host", [
    ["Host", `${host.host} at ${state.address}, of provider ${host.provider}`],
    ["Release", host.release],
    ["Image", host.image, "text"],
    ["domB's key", host.domb_key, "text"],
    ["TPM quote", `checked ${state.quote_age} s ago`],
  ]);
  fields("usage", [
    ["Memory", usage(account.memory_mib, (mib) => `${mib} MiB`)],
    ["vCPUs", usage(account.vcpus, String)],
    ["Disk", usage(account.disk_bytes, (bytes) => `${Math.ceil(bytes / 2 ** 20)} MiB`)],
  ]);
  for (const id of ["vms", "files", "alerts"]) byId(`no-${id}`).hidden = byId(id).rows.length > 0;
  return verdict("Attested", "good");
}

async function enter() {
  const token = location.hash.slice(1);
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  // The browser that has used the link may open it again.
  if (localStorage.getItem("token") === token) return;
  localStorage.setItem("key", (await (await ask("POST", "session", token)).json()).key);
  localStorage.setItem("token", token);
}

async function refresh() {
  const late = setTimeout(() => verdict("The host does not answer", "", byId("trouble").textContent), STALE_MS);
  try {
    draw(await (await ask("GET", "state")).json());
  } catch (error) {
    if (error instanceof Refusal) throw error;
    verdict("No connection", "bad", GONE);
  } finally {
    clearTimeout(late);
  }
}

async function main() {
  addEventListener("hashchange", () => location.reload());
  try {
    await enter();
    for (;;) {
      await refresh();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  } catch (error) {
    verdict("Closed", "bad", explain(error));
  }
}

main();
