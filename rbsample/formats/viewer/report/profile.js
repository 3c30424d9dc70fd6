// Unpacks the profile that html.py put into the page.

const ROOT = 0; // the empty stack; any other is its parent with one more frame
const NONE = -1;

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

// Gives each thread its runs, and each run its index into STATES.
function indexRuns({ runs, threads, stacks, methods, stateOfStatus }) {
  const stateOf = stateOfStatus.map((name) => STATES.findIndex((state) => state.name === name));
  runs.state = new Uint8Array(runs.thread.length);
  for (const thread of threads) thread.runs = [];
  for (let run = 0; run < runs.thread.length; run++) {
    threads[runs.thread[run]].runs.push(run);
    runs.state[run] = methods[stacks.method[runs.stack[run]]]?.gc ? GC_STATE : stateOf[runs.status[run]];
  }
}

// In the order in which a track piles them up. The names are those of the colours in style.css.
const STATES = [
  { name: "gc", label: "GC" },
  { name: "running", label: "running" },
  { name: "native", label: "native, no GVL" },
  { name: "gvl-wait", label: "waiting for the GVL" },
  { name: "blocked", label: "blocked" },
];
const GC_STATE = 0;

function placeOf(profile, file, line) {
  const { path } = profile.files[file];
  return path && line ? `${path}:${line}` : path;
}

const placeOfMethod = (profile, method) => placeOf(profile, method.file, method.line);
