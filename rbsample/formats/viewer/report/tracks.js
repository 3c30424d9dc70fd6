// The tracks of the timeline: processes that died, the servers' and the GC's figures, and each thread's operations and states.
//
// A track has a `name` and a `height`, draws itself, and describes a point in time. `scale` is the timeline,
// which maps times to pixels.

const NAME_WIDTH = 230;
const STATE_HEIGHT = 15;
const SPAN_HEIGHT = 12;
const FIGURE_HEIGHT = 17;
const COLUMN_WIDTH = 2;

// The index of the first item that `isLate` is true for, in a list that has all such at its end.
function firstIndex(items, isLate) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isLate(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

// `text`, cut to fit `width` in the timeline's monospaced font.
function fitText(text, width, letterWidth) {
  const room = Math.floor(width / letterWidth);
  if (text.length <= room) return text;
  return room < 4 ? "" : `${text.slice(0, room - 1)}…`;
}

class ThreadTrack {
  constructor(profile, index) {
    Object.assign(this, { profile, index, thread: profile.threads[index] });
    this.name = this.thread.name;
    this.height = STATE_HEIGHT + (this.thread.spans.length ? SPAN_HEIGHT + 2 : 0);
  }

  // For each column of the track and each state, the part of the column's time that was spent in it.
  columns({ window: [from, to], trackWidth }) {
    const count = Math.floor(trackWidth / COLUMN_WIDTH);
    const view = [from, to, count].join();
    if (view === this.view) return this.parts;
    const { runs } = this.profile;
    const perTime = count / (to - from);
    const parts = new Float32Array(count * STATES.length);
    for (const run of this.thread.runs) {
      const left = Math.max(0, (runs.start[run] - from) * perTime);
      const right = Math.min(count, (runs.start[run] + runs.duration[run] - from) * perTime);
      for (let column = Math.floor(left); column < right; column++) {
        parts[column * STATES.length + runs.state[run]] += Math.min(right, column + 1) - Math.max(left, column);
      }
    }
    Object.assign(this, { view, parts });
    return parts;
  }

  draw(context, scale, choice) {
    const { colours, letterWidth } = scale;
    const [bottom, height] = [this.top + this.height - 2, STATE_HEIGHT - 2];
    context.fillStyle = colours.text;
    context.fillText(fitText(this.name, NAME_WIDTH - 8, letterWidth), 3, this.top + this.height / 2);

    const parts = this.columns(scale);
    const count = parts.length / STATES.length;
    // On whole pixels of the screen, or seams would show between the columns.
    const edge = (column) => Math.round((NAME_WIDTH + (column * scale.trackWidth) / count) * devicePixelRatio) / devicePixelRatio;
    const piled = new Float32Array(count);
    STATES.forEach(({ name }, state) => {
      context.fillStyle = colours[name];
      for (let column = 0; column < count; column++) {
        const part = Math.min(parts[column * STATES.length + state], 1 - piled[column]);
        if (part <= 0) continue;
        piled[column] += part;
        const left = edge(column);
        context.fillRect(left, bottom - height * piled[column], edge(column + 1) - left, height * part);
      }
    });
    this.drawSpans(context, scale, choice);
    if (choice.threads.size && !choice.threads.has(this.index)) {
      context.fillStyle = colours.veil;
      context.fillRect(0, this.top, NAME_WIDTH + scale.trackWidth, this.height);
    }
  }

  drawSpans(context, scale, choice) {
    const { spans } = this.thread;
    const [from, to] = scale.window;
    const [y, height] = [this.top + 2, SPAN_HEIGHT - 1];
    const isChosen = (instance) => instance === choice.instance;
    const isFaded = (instance) => (choice.instance ? !isChosen(instance) : choice.operation && instance.operation !== choice.operation);
    let reached = 0;
    const outlined = [];
    for (let at = firstIndex(spans, ({ end }) => end > from); spans[at]?.start < to; at++) {
      const { instance, start, end } = spans[at];
      const left = Math.round(scale.xOf(Math.max(start, from)));
      const width = Math.max(1, Math.round(scale.xOf(Math.min(end, to))) - left - 1);
      if (isChosen(instance)) outlined.push([left, width]);
      if (left + width <= reached) continue; // hours of requests share a pixel
      reached = left + width;
      context.globalAlpha = isFaded(instance) ? 0.45 : 1;
      context.fillStyle = instance.operation.colour;
      context.fillRect(left, y, width, height);
      context.globalAlpha = 1;
      context.fillStyle = "#15181c";
      context.fillText(fitText(instance.operation.name, width - 3, scale.letterWidth), left + 2, y + height / 2 + 0.5);
    }
    context.strokeStyle = scale.colours.text;
    for (const [left, width] of outlined) context.strokeRect(left - 0.5, y - 0.5, width + 1, this.height - 3);
  }

  spanAt(time, slack = 0) {
    const { spans } = this.thread;
    const near = [time, time - slack].map((at) => spans[firstIndex(spans, ({ end }) => end > at)]);
    return near.find((span) => span?.start <= time) ?? near.find((span) => span?.start <= time + slack);
  }

  describeName() {
    return [this.name, this.thread.process];
  }

  describe(time, scale) {
    const { profile } = this;
    const { runs, stacks, methods, tagsOfLabels } = profile;
    const run = this.thread.runs.find((at) => runs.start[at] <= time && time < runs.start[at] + runs.duration[at]);
    if (run === undefined) return null;
    const instance = this.spanAt(time, scale.slack)?.instance;
    const tags = (tagsOfLabels[runs.labels[run]] ?? []).filter(({ key }) => key !== "operation" || !instance);
    return [
      methods[stacks.method[runs.stack[run]]]?.name,
      `${this.name} at ${scale.clock(time)}: ${labelOfState(profile, STATES[runs.state[run]])}`,
      instance && `In ${instance.operation.name}, #${instance.key} ${instance.detail} (${durationOf(profile, instance)})`,
      ...tags.map(({ key, value }) => `${key}: ${shortened(value)}`),
    ];
  }
}

const formatBytes = (bytes) => (bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(2)} GiB` : `${formatCount(bytes / 2 ** 20)} MiB`);

// A level is drawn between its least and its most, so that slow growth shows. A rate is drawn from zero.
const FIGURES = [
  { table: "servers", field: "busy", name: "busy threads", format: formatCount, colour: "database", more: (row) => ` of ${row.capacity}` },
  {
    table: "servers", field: "queue", name: "queued requests", format: formatCount, colour: "gvl-wait",
    more: (row) => (row.backlog ? `, ${formatCount(row.backlog)} of them at the listening socket` : ""),
  },
  { table: "servers", field: "waited", name: "jobs' wait in queue", format: (seconds) => (seconds ? formatSeconds(seconds) : "0"), colour: "gvl-wait" },
  { field: "resident", name: "resident memory", format: formatBytes, colour: "native", isLevel: true },
  {
    field: "live", name: "live objects", format: formatRoughly, colour: "waiting", isLevel: true,
    more: (row) => (row.old === null ? "" : `, ${formatRoughly(row.old)} of them old`),
  },
  { field: "allocations", name: "allocations/s", format: formatRoughly, colour: "running" },
  {
    field: "gcShare", name: "time in GC", format: (share) => `${Math.round(100 * share)}%`, colour: "gc",
    more: (row) => `, ${row.minor} minor and ${row.major} major collections`,
  },
  // Ruby before 3.1 does not time its collections.
  { field: "minor", name: "minor GCs", format: formatCount, colour: "gc", more: (row) => `, and ${row.major} major`, insteadOf: "gcShare" },
];
const PROCESSES_IN_TOOLTIP = 8;

class FigureTrack {
  height = FIGURE_HEIGHT;

  static all(profile) {
    const isKnown = (field, table = "memory") => profile[table].some(({ rows }) => rows.some((row) => row[field] !== null));
    const known = FIGURES.filter(({ table, field, insteadOf }) => isKnown(field, table) && !(insteadOf && isKnown(insteadOf)));
    return known.map((figure) => new FigureTrack(profile, figure));
  }

  constructor(profile, figure) {
    Object.assign(this, { profile, figure, name: figure.name, all: profile[figure.table ?? "memory"] });
  }

  // A line for each process, or for those of the chosen threads.
  draw(context, scale, { threads }) {
    const { field, format, colour, isLevel } = this.figure;
    const [from, to] = scale.window;
    const pids = new Set(Array.from(threads, (thread) => this.profile.threads[thread].pid));
    this.processes = this.all.filter(({ pid }) => !pids.size || pids.has(pid));
    const series = this.processes.map(({ rows }) => rows.filter((row) => row.to > from && row.from < to && row[field] !== null));
    const values = series.flat().map((row) => row[field]);
    const most = values.reduce((a, b) => Math.max(a, b), 0);
    const least = isLevel ? values.reduce((a, b) => Math.min(a, b), most) : 0;
    const bottom = this.top + this.height - 2;
    const yOf = (value) => bottom - 1 - (this.height - 4) * (most > least ? (value - least) / (most - least) : isLevel ? 0.5 : 0);

    context.fillStyle = scale.colours.panel;
    context.fillRect(NAME_WIDTH, this.top, scale.trackWidth, this.height - 2);
    context.fillStyle = context.strokeStyle = scale.colours[colour];
    for (const rows of series.filter(({ length }) => length)) {
      const steps = []; // readings that share a pixel are drawn as their highest
      for (const row of rows) {
        const left = Math.round(scale.xOf(Math.max(row.from, from)));
        if (steps.at(-1)?.left !== left) steps.push({ left, value: 0 });
        const step = steps.at(-1);
        step.right = Math.round(scale.xOf(Math.min(row.to, to)));
        step.value = Math.max(step.value, row[field]);
      }
      context.beginPath();
      for (const { left, right, value } of steps) for (const x of [left, right]) context.lineTo(x, yOf(value));
      context.stroke();
      context.lineTo(steps.at(-1).right, bottom);
      context.lineTo(steps[0].left, bottom);
      context.globalAlpha = 0.25 / series.length;
      context.fill();
      context.globalAlpha = 1;
    }
    context.fillStyle = scale.colours.muted;
    context.fillText(this.name, 3, this.top + this.height / 2);
    const extent = values.length ? [...new Set([format(least), format(most)])].join("–").replace(/( \w+)(–.*\1)$/, "$2") : "";
    context.fillText(extent, NAME_WIDTH - 8 - extent.length * scale.letterWidth, this.top + this.height / 2);
  }

  describeName() {
    return [this.name, "A line for each process. Choose a thread to see only its process."];
  }

  describe(time, scale) {
    const { field, format, more } = this.figure;
    const readings = (this.processes ?? this.all).flatMap(({ pid, rows }) => {
      const row = rows.find(({ from, to }) => from <= time && time < to);
      return row && row[field] !== null ? [{ pid, row }] : [];
    });
    readings.sort((a, b) => b.row[field] - a.row[field]);
    const lines = readings.map(({ pid, row }) => `process ${pid}: ${format(row[field])}${more?.(row) ?? ""}`);
    if (lines.length > PROCESSES_IN_TOOLTIP) lines.splice(PROCESSES_IN_TOOLTIP, Infinity, `and ${lines.length - PROCESSES_IN_TOOLTIP} more`);
    return lines.length ? [`${this.name} at ${scale.clock(time)}`, ...lines] : null;
  }
}

const DEATH_REACH = 3; // times the slack of the pointer

class DeathTrack {
  height = FIGURE_HEIGHT;
  name = "processes that died";

  constructor({ deaths }) {
    this.deaths = deaths;
  }

  draw(context, scale) {
    const [from, to] = scale.window;
    const shown = this.deaths.filter(({ time }) => from <= time && time <= to);
    const [middle, count] = [this.top + this.height / 2, formatCount(shown.length)];
    context.fillStyle = scale.colours.panel;
    context.fillRect(NAME_WIDTH, this.top, scale.trackWidth, this.height - 2);
    context.fillStyle = scale.colours.gc;
    context.fillText(this.name, 3, middle);
    context.fillText(count, NAME_WIDTH - 8 - count.length * scale.letterWidth, middle);
    for (const { time } of shown) context.fillRect(Math.min(scale.xOf(time), scale.xOf(to) - 3) - 1, this.top, 4, this.height - 2);
  }

  describeName() {
    return [this.name, "Those that failed, were killed, or ended with work in hand."];
  }

  describe(time, scale) {
    const near = this.deaths.filter((death) => Math.abs(death.time - time) <= DEATH_REACH * scale.slack);
    const lines = near.slice(0, PROCESSES_IN_TOOLTIP).flatMap(({ pid, how, time, cutOff }) => [
      `process ${pid} ${how} at ${scale.clock(time)}`,
      cutOff.length > 0 && `It cut off ${shortened([...new Set(cutOff)].join(", "))}`,
    ]);
    return lines.length ? lines : null;
  }
}
