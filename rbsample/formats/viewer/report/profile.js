// Unpacks the profile that html_data.py put into the page.

const ROOT = 0; // the empty stack; any other is its parent with one more frame
const NONE = -1;
const NOT_MEASURED = 0xffffffff; // in a column

async function loadProfile(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  let at = bytes.indexOf("\n".charCodeAt(0)) + 1;
  const profile = JSON.parse(new TextDecoder().decode(bytes.subarray(0, at)));
  for (const [table, column, length] of profile.columns) {
    (profile[table] ??= {})[column] = joinPlanes(bytes.subarray(at), length);
    at += 4 * length;
  }
  indexStacks(profile);
  indexRuns(profile);
  indexOperations(profile);
  indexWaits(profile);
  return profile;
}

// A column comes as all of its lowest bytes, then all of its second bytes, and so on.
function joinPlanes(bytes, length) {
  const column = new Uint32Array(length);
  for (let plane = 0; plane < 4; plane++) {
    for (let row = 0; row < length; row++) column[row] |= bytes[plane * length + row] << (8 * plane);
  }
  return column;
}

// Gives each stack the method and line on its top, and links to the stacks that go on from it.
function indexStacks({ stacks, frames }) {
  const count = stacks.parent.length;
  stacks.method = new Int32Array(count).fill(NONE);
  stacks.line = new Int32Array(count).fill(NONE);
  stacks.firstChild = new Uint32Array(count);
  stacks.nextSibling = new Uint32Array(count);
  for (let stack = 1; stack < count; stack++) {
    const parent = stacks.parent[stack];
    [stacks.method[stack], stacks.line[stack]] = frames[stacks.frame[stack]];
    stacks.nextSibling[stack] = stacks.firstChild[parent];
    stacks.firstChild[parent] = stack;
  }
}

// Gives each thread its runs, and each set of labels its tags.
function indexRuns(profile) {
  const { runs, threads, tags } = profile;
  for (const thread of threads) thread.runs = [];
  for (let run = 0; run < runs.thread.length; run++) threads[runs.thread[run]].runs.push(run);
  profile.tagsOfLabels = [];
  for (const tag of tags) for (const labels of tag.labels) (profile.tagsOfLabels[labels] ??= []).push(tag);
}

// Turns the columns of instances and spans into objects. A run's instance counts from 1, and is 0 outside any.
function indexOperations(profile) {
  const { instances: columns, spans, details, operations, threads } = profile;
  operations.forEach((operation, id) => Object.assign(operation, { id, colour: SPAN_COLOURS[id % SPAN_COLOURS.length] }));
  profile.instances = details.map((detail, index) => ({
    detail,
    number: index + 1,
    key: columns.key[index],
    operation: operations[columns.operation[index]],
    start: columns.start[index],
    duration: columns.duration[index],
    beganEarlier: Boolean(columns.beganEarlier[index]),
    unfinished: Boolean(columns.unfinished[index]),
    cutOff: Boolean(columns.cutOff[index]),
    allocated: columns.allocated[index] === NOT_MEASURED ? null : columns.allocated[index],
    thread: NONE,
  }));
  for (const thread of threads) thread.spans = [];
  spans?.instance.forEach((number, index) => {
    const [instance, thread, start, end] = [profile.instances[number - 1], spans.thread[index], spans.start[index], spans.end[index]];
    if (instance.thread === NONE) instance.thread = thread;
    const last = threads[thread].spans.at(-1);
    // A recording cuts a span at the end of each batch.
    if (last?.instance === instance && last.end === start) last.end = end;
    else threads[thread].spans.push({ instance, start, end });
  });
}

// Those that differ only in the line of the GVL's holder get one id.
function indexWaits({ waits }) {
  const ids = new Map();
  for (const wait of waits) {
    const name = `${wait.kind}=${wait.text}`;
    if (!ids.has(name)) ids.set(name, ids.size);
    wait.id = ids.get(name);
  }
}

// All that a search may match.
function textsOf(profile) {
  const { methods, files, lines, operations, instances, tags } = profile;
  const distinct = (texts) => [...new Set(texts)];
  return {
    names: distinct(methods.map(({ name }) => name)),
    files: files.map(({ path }) => path),
    places: distinct([...methods, ...lines].filter(({ line }) => line).map(({ file, line }) => placeOf(profile, file, line))),
    labels: distinct([...operations.map(({ name }) => name), ...instances.flatMap(labelsOfInstance), ...tags.map(({ value }) => value)]),
  };
}

const labelsOfInstance = ({ key, detail, operation }) => [`#${key}`, detail, `#${key} ${detail}`, operation.name];

// Tells whether a search matches a run's instance or one of its tags.
function runMatcher({ runs, instances, tagsOfLabels }, { labels }) {
  const byInstance = [false, ...instances.map((instance) => labelsOfInstance(instance).some((label) => labels.has(label)))];
  const byLabels = tagsOfLabels.map((tags) => tags.some(({ value }) => labels.has(value)));
  return (run) => byLabels[runs.labels[run]] || byInstance[runs.instance?.[run]];
}

// As SAMPLE_STATES in modes.py. A track piles them up in this order, and style.css has a colour of each name.
const STATES = [
  { name: "gc", label: "GC" },
  { name: "cpu-wait", label: "waiting for a CPU" },
  { name: "running", label: "running" },
  { name: "native", label: "native, no GVL" },
  { name: "gvl-wait", label: "waiting for the GVL" },
  { name: "waiting", label: "waiting in an operation" },
  { name: "idle", label: "idle" },
];
const SPAN_COLOURS = ["#a9cdf0", "#f7c99b", "#b9e0b0", "#e5bfe8", "#f3e29a", "#a8e0dc", "#f4b6bb", "#cfc8f2"];

// Where no operation was recorded, nothing tells an idle thread from one that is stuck.
const labelOfState = (profile, { name, label }) => (name === "idle" && !profile.instances.length ? "blocked" : label);

function statesIn(profile) {
  const seen = new Set(profile.runs.state);
  return STATES.filter((_, index) => seen.has(index));
}

const secondsOf = (profile, time) => formatSeconds(time * profile.secondsPerUnit);

// An instance that the recording holds only a part of took longer than that part.
function durationOf(profile, { duration, beganEarlier, unfinished, cutOff }) {
  return `${beganEarlier || unfinished || cutOff ? "> " : ""}${secondsOf(profile, duration)}`;
}

// Keeps both ends, since a query's tables and conditions come after its list of columns.
const shortened = (text) => (text.length <= 240 ? text : `${text.slice(0, 120)}…${text.slice(-119)}`);

const formatRoughly = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

function placeOf(profile, file, line) {
  const { path } = profile.files[file];
  return path && line ? `${path}:${line}` : path;
}

const placeOfMethod = (profile, method) => placeOf(profile, method.file, method.line);
