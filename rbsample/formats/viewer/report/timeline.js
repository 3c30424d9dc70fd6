// A track for each thread, showing its states over time. A drag selects a range; a click on a name, a thread.

const TRACK_HEIGHT = 15;
const NAME_WIDTH = 230;
const COLUMN_WIDTH = 2;
const SHORTEST_DRAG = 3; // pixels; anything less is a click

class Timeline {
  constructor(profile, choose) {
    this.profile = profile;
    this.choose = choose;
    this.surface = new Surface(byId("tracks"), () => this.draw());
    this.surface.setHeight(profile.threads.length * TRACK_HEIGHT);
    this.setWindow(profile.span);

    const { canvas } = this.surface;
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => (this.drag ? this.dragTo(event) : this.hover(event)));
    canvas.addEventListener("pointerup", () => this.release());
    canvas.addEventListener("pointercancel", () => this.endDrag());
    byId("range-zoom").addEventListener("click", () => this.setWindow(this.choice.range));
    byId("range-clear").addEventListener("click", () => this.clearRange());
    byId("threads-clear").addEventListener("click", () => choose({ threads: new Set() }));
    byId("timeline-toggle").addEventListener("click", ({ target }) => {
      target.ariaExpanded = byId("timeline-body").toggleAttribute("hidden") ? "false" : "true";
    });
    fillLegend(byId("state-legend"), STATES.map(({ name, label }) => ({ label, colour: `var(--${name})` })));
  }

  show(choice) {
    this.choice = choice;
    this.draw();
  }

  setWindow(window) {
    this.window = window; // the times at the left and right edges
    this.columns = new Map();
    this.draw();
  }

  clearRange() {
    this.setWindow(this.profile.span);
    this.choose({ range: null });
  }

  get trackWidth() {
    return Math.max(COLUMN_WIDTH, this.surface.width - NAME_WIDTH);
  }

  timeAt(x) {
    const [from, to] = this.window;
    return from + (to - from) * Math.min(1, Math.max(0, (x - NAME_WIDTH) / this.trackWidth));
  }

  xOf(time) {
    const [from, to] = this.window;
    return NAME_WIDTH + (this.trackWidth * (time - from)) / (to - from);
  }

  // A point in time, with as many digits as tell one pixel from the next.
  clock(time) {
    const { secondsPerUnit } = this.profile;
    const pixel = ((this.window[1] - this.window[0]) * secondsPerUnit) / this.trackWidth;
    return `${(time * secondsPerUnit).toFixed(Math.min(6, Math.max(0, Math.ceil(-Math.log10(pixel)))))} s`;
  }

  // For each column of a track and each state, the part of the column's time that was spent in it.
  columnsOf(thread) {
    const count = Math.floor(this.trackWidth / COLUMN_WIDTH);
    if (this.columns.get(thread)?.length === count * STATES.length) return this.columns.get(thread);
    const { runs } = this.profile;
    const [from, to] = this.window;
    const scale = count / (to - from);
    const parts = new Float32Array(count * STATES.length);
    for (const run of thread.runs) {
      const left = Math.max(0, (runs.start[run] - from) * scale);
      const right = Math.min(count, (runs.start[run] + runs.duration[run] - from) * scale);
      for (let column = Math.floor(left); column < right; column++) {
        parts[column * STATES.length + runs.state[run]] += Math.min(right, column + 1) - Math.max(left, column);
      }
    }
    this.columns.set(thread, parts);
    return parts;
  }

  draw() {
    if (!this.choice) return;
    const range = this.drag?.range ?? this.choice.range;
    this.describe(range);
    if (!this.surface.width) return;
    const { context, top, bottom } = this.surface.begin();
    const { threads } = this.profile;
    const last = Math.min(threads.length, Math.ceil(bottom / TRACK_HEIGHT));
    for (let index = Math.floor(top / TRACK_HEIGHT); index < last; index++) this.drawTrack(context, index);
    if (range) {
      const [left, right] = range.map((time) => this.xOf(time));
      context.fillStyle = themeColour("veil");
      context.fillRect(NAME_WIDTH, top, left - NAME_WIDTH, bottom - top);
      context.fillRect(right, top, this.surface.width - right, bottom - top);
      context.fillStyle = themeColour("text");
      for (const x of [left, right - 1]) context.fillRect(x, top, 1, bottom - top);
    }
    this.drawAxis();
  }

  drawTrack(context, index) {
    const thread = this.profile.threads[index];
    const y = index * TRACK_HEIGHT;
    const height = TRACK_HEIGHT - 2;
    context.fillStyle = themeColour("text");
    const name = fitText(thread.name, NAME_WIDTH - 8, useMonospace(context, 11));
    context.fillText(name, 0, y + height / 2 + 1);

    const parts = this.columnsOf(thread);
    const count = parts.length / STATES.length;
    const edge = (column) => Math.round(NAME_WIDTH + (column * this.trackWidth) / count);
    const piled = new Float32Array(count);
    STATES.forEach(({ name }, state) => {
      context.fillStyle = themeColour(name);
      for (let column = 0; column < count; column++) {
        const part = Math.min(parts[column * STATES.length + state], 1 - piled[column]);
        if (part <= 0) continue;
        piled[column] += part;
        const left = edge(column);
        context.fillRect(left, y + height * (1 - piled[column]), edge(column + 1) - left, height * part);
      }
    });
    if (this.choice.threads.size && !this.choice.threads.has(index)) {
      context.fillStyle = themeColour("veil");
      context.fillRect(0, y, this.surface.width, TRACK_HEIGHT);
    }
  }

  drawAxis() {
    const { secondsPerUnit } = this.profile;
    const [from, to] = this.window.map((time) => time * secondsPerUnit);
    const least = ((to - from) * 80) / this.trackWidth;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= least);
    const marks = [];
    for (let mark = Math.ceil(from / step); mark * step < to; mark++) {
      marks.push(element("span", {}, `${Number((mark * step).toPrecision(12))} s`));
      marks.at(-1).style.left = `${this.xOf((mark * step) / secondsPerUnit)}px`;
    }
    byId("axis").replaceChildren(...marks);
  }

  describe(range) {
    const length = range && formatSeconds((range[1] - range[0]) * this.profile.secondsPerUnit);
    byId("range").textContent = range
      ? `${this.clock(range[0])} to ${this.clock(range[1])} (${length})`
      : "Drag to select a time range. Click a name for one thread, with Ctrl for several.";
    byId("range-zoom").hidden = !this.choice.range || this.choice.range === this.window;
    byId("range-clear").hidden = !this.choice.range;
    byId("threads-clear").hidden = !this.choice.threads.size;
  }

  press(event) {
    if (event.button !== 0) return;
    const { x, y } = this.surface.pointOf(event);
    hideTooltip();
    if (x < NAME_WIDTH) return this.pickThread(Math.floor(y / TRACK_HEIGHT), event.ctrlKey || event.metaKey);
    this.surface.canvas.setPointerCapture(event.pointerId);
    this.drag = { x, range: null };
  }

  pickThread(index, adding) {
    const before = this.choice.threads;
    const threads = new Set(adding || (before.size === 1 && before.has(index)) ? before : []);
    if (!threads.delete(index)) threads.add(index);
    this.choose({ threads });
  }

  dragTo(event) {
    const { x } = this.surface.pointOf(event);
    const range = [Math.min(x, this.drag.x), Math.max(x, this.drag.x)].map((edge) => this.timeAt(edge));
    this.drag.range = Math.abs(x - this.drag.x) >= SHORTEST_DRAG && range[0] < range[1] ? range : null;
    this.draw();
  }

  release() {
    if (!this.drag) return;
    const { range } = this.drag;
    this.endDrag();
    this.choose({ range: range ?? (this.window === this.profile.span ? null : this.window) });
  }

  endDrag() {
    this.drag = null;
    this.draw();
  }

  hover(event) {
    const { x, y } = this.surface.pointOf(event);
    const { threads, runs, stacks, methods } = this.profile;
    const thread = threads[Math.floor(y / TRACK_HEIGHT)];
    this.surface.canvas.style.cursor = x < NAME_WIDTH ? "pointer" : "crosshair";
    if (!thread) return hideTooltip();
    if (x < NAME_WIDTH) return showTooltip(event, [thread.name, thread.process]);
    const time = this.timeAt(x);
    const run = thread.runs.find((at) => runs.start[at] <= time && time < runs.start[at] + runs.duration[at]);
    if (run === undefined) return hideTooltip();
    showTooltip(event, [
      methods[stacks.method[runs.stack[run]]]?.name,
      `${thread.name} at ${this.clock(time)}: ${STATES[runs.state[run]].label}`,
    ]);
  }
}
