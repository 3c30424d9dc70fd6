// The timeline. A drag selects a range of time, a click on a name a thread, and a click on a span an operation.

const SHORTEST_DRAG = 3; // pixels; anything less is a click
const STEPS_ACROSS = 50; // of an arrow key

const TIMELINE_KEYS = [
  ["arrows, Home, End", "move between threads and through time"],
  ["Shift ← →, drag", "select a range of time"],
  ["+, -", "zoom in to the range, or out one step"],
  ["Space", "choose the thread; with Shift, add it"],
  ["[, ]", "go to the thread's previous or next operation"],
  ["Enter, click", "select the operation"],
  ["Esc", "clear the operation, the range, then the threads"],
];

// A range of time in the address is in seconds, as `1.5-2.25`.
function encodeRange(profile, range) {
  return range?.map((time) => Number((time * profile.secondsPerUnit).toFixed(6))).join("-") ?? "";
}

function decodeRange(profile, text) {
  const [from, to] = text.split("-").map((seconds) => Math.min(Math.round(seconds / profile.secondsPerUnit), profile.span[1]));
  return from < to ? [from, to] : null;
}

class Timeline {
  constructor(profile, address, selectInstance) {
    Object.assign(this, { profile, address, selectInstance });
    this.threadTracks = profile.threads.map((_, index) => new ThreadTrack(profile, index));
    this.tracks = [...(profile.deaths.length ? [new DeathTrack(profile)] : []), ...FigureTrack.all(profile), ...this.threadTracks];
    this.height = 0;
    for (const track of this.tracks) [track.top, this.height] = [this.height, this.height + track.height];
    this.earlierWindows = [];
    this.cursor = null; // {track, time}, while keys are in use

    // Only the part in view is painted, since browsers limit a canvas's size.
    const scroller = (this.scroller = byId("tracks"));
    const canvas = (this.canvas = scroller.querySelector("canvas"));
    canvas.parentNode.style.height = `${this.height}px`;
    scroller.style.setProperty("--whole", `${this.height}px`);
    const firstIdle = this.threadTracks.find(({ thread }) => thread.isIdle);
    scroller.style.setProperty("--at-work", `${firstIdle ? firstIdle.top + 2.5 * STATE_HEIGHT : this.height}px`);
    new ResizeObserver(() => this.draw()).observe(scroller);
    scroller.addEventListener("scroll", () => {
      this.draw();
      if (!this.cursor) hideTooltip();
    });
    scroller.addEventListener("keydown", (event) => this.press(event));
    scroller.addEventListener("blur", () => this.moveCursor(null));
    canvas.addEventListener("pointerdown", (event) => this.startDrag(event));
    canvas.addEventListener("pointermove", (event) => (this.drag ? this.dragTo(event) : this.hover(event)));
    canvas.addEventListener("pointerup", () => this.release());
    canvas.addEventListener("pointercancel", () => this.endDrag());
    canvas.addEventListener("pointerleave", hideTooltip);
    byId("range-zoom").addEventListener("click", () => this.zoomIn());
    byId("range-out").addEventListener("click", () => this.zoomOut());
    byId("range-clear").addEventListener("click", () => address.set({ range: "", window: "", instance: "" }));
    byId("timeline-toggle").addEventListener("click", () => address.set({ timeline: this.isCollapsed ? "" : "off" }));
    const legend = statesIn(profile).map((state) => ({ label: labelOfState(profile, state), colour: `var(--${state.name})` }));
    fillLegend(byId("state-legend"), legend);
  }

  get isCollapsed() {
    return this.address.get("timeline") === "off";
  }

  show(choice) {
    const { profile } = this;
    byId("timeline-body").hidden = this.isCollapsed;
    byId("timeline-toggle").ariaExpanded = String(!this.isCollapsed);
    if (choice === this.choice && this.address.get("window") === this.windowText) return;
    this.windowText = this.address.get("window");
    const isNewInstance = choice.instance && choice.instance !== this.choice?.instance;
    this.choice = choice;
    this.window = decodeRange(profile, this.windowText) ?? profile.span; // the times at the two edges
    if (isNewInstance && this.scroller !== document.activeElement) this.reveal(this.threadTracks[choice.instance.thread]);
    this.draw();
  }

  // Pixels and times

  // The time within which a pointer counts as on a span, which may be narrower than a pixel.
  get slack() {
    return (2 * (this.window[1] - this.window[0])) / this.trackWidth;
  }

  timeAt(x) {
    const [from, to] = this.window;
    return from + (to - from) * Math.min(1, Math.max(0, (x - NAME_WIDTH) / this.trackWidth));
  }

  xOf(time) {
    const [from, to] = this.window;
    return NAME_WIDTH + (this.trackWidth * (time - from)) / (to - from);
  }

  pointOf(event) {
    const { left, top } = this.canvas.parentNode.getBoundingClientRect();
    const y = event.clientY - top;
    return { x: event.clientX - left, track: this.tracks[firstIndex(this.tracks, (track) => track.top + track.height > y)] };
  }

  // A point in time, with as many digits as tell one pixel from the next.
  clock(time) {
    const { secondsPerUnit } = this.profile;
    const pixel = ((this.window[1] - this.window[0]) * secondsPerUnit) / this.trackWidth;
    return `${(time * secondsPerUnit).toFixed(Math.min(6, Math.max(0, Math.round(-Math.log10(pixel)))))} s`;
  }

  // Drawing

  draw() {
    if (!this.choice) return;
    const range = this.drag?.range ?? this.choice.range;
    const { canvas, scroller: { clientWidth: width, clientHeight, scrollTop: top } } = this;
    this.trackWidth = Math.max(COLUMN_WIDTH, (width || innerWidth) - NAME_WIDTH);
    this.describe(range);
    if (!width) return;
    const height = Math.min(this.height, clientHeight);
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -top);
    context.textBaseline = "middle";
    context.font = `10.5px ${getComputedStyle(canvas).fontFamily}`;
    this.letterWidth = context.measureText("m").width;
    this.colours = themeColours(canvas, ["text", "muted", "panel", "veil", "focus", ...STATES.map(({ name }) => name)]);

    for (const track of this.tracks) {
      if (track.top + track.height > top && track.top < top + height) track.draw(context, this, this.choice);
    }
    if (range) {
      const [left, right] = range.map((time) => Math.max(NAME_WIDTH, this.xOf(time)));
      context.fillStyle = this.colours.veil;
      context.fillRect(NAME_WIDTH, top, left - NAME_WIDTH, height);
      context.fillRect(right, top, Math.max(0, width - right), height);
      context.fillStyle = this.colours.text;
      for (const x of [left, right - 1]) context.fillRect(x, top, 1, height);
    }
    if (this.cursor) {
      const { track, time } = this.cursor;
      context.fillStyle = context.strokeStyle = this.colours.focus;
      context.strokeRect(0.5, track.top + 0.5, width - 1, track.height - 1);
      context.fillRect(Math.min(width - 2, this.xOf(time)), top, 2, height);
    }
    this.drawAxis();
  }

  drawAxis() {
    const { secondsPerUnit } = this.profile;
    const [from, to] = this.window.map((time) => time * secondsPerUnit);
    const least = ((to - from) * 80) / this.trackWidth;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= least);
    const marks = [];
    for (let mark = Math.ceil(from / step); mark * step < to - least / 2; mark++) {
      marks.push(element("span", {}, `${Number((mark * step).toPrecision(12))} s`));
      marks.at(-1).style.left = `${this.xOf((mark * step) / secondsPerUnit)}px`;
    }
    byId("axis").replaceChildren(...marks);
  }

  describe(range) {
    const hint = `Drag to select time. Click a thread${this.profile.instances.length ? " or an operation" : ""}.`;
    const text = range ? `${this.clock(range[0])} to ${this.clock(range[1])} (${secondsOf(this.profile, range[1] - range[0])})` : hint;
    byId("range").textContent = byId("range").title = text;
    setEnabled(byId("range-zoom"), Boolean(this.nextWindow));
    setEnabled(byId("range-out"), this.window !== this.profile.span);
    setEnabled(byId("range-clear"), Boolean(this.choice.range || this.choice.instance) || this.window !== this.profile.span);
  }

  reveal({ top, height }) {
    const { scroller } = this;
    scroller.scrollTop = Math.max(top + height - scroller.clientHeight, Math.min(top, scroller.scrollTop));
  }

  // Choosing

  // What Zoom in would show: the selected operation with a margin, or else the selected range.
  get nextWindow() {
    const { range, instance } = this.choice;
    const margin = instance && Math.ceil(instance.duration / 10);
    const wanted = instance ? [Math.max(0, instance.start - margin), instance.start + instance.duration + margin] : range;
    const window = wanted && decodeRange(this.profile, encodeRange(this.profile, wanted));
    return window && String(window) !== String(this.window) ? window : null;
  }

  zoomIn() {
    const window = this.nextWindow;
    if (!window) return;
    this.earlierWindows.push(this.window);
    this.address.set({ window: encodeRange(this.profile, window) });
  }

  // To the window that this one was zoomed in from, or else to one three times as long.
  zoomOut() {
    const [from, to] = this.window;
    const { span } = this.profile;
    let wider;
    do wider = this.earlierWindows.pop();
    while (wider && !(wider[0] <= from && to <= wider[1] && wider[1] - wider[0] > to - from));
    wider ??= [Math.max(0, 2 * from - to), Math.min(span[1], 2 * to - from)];
    this.address.set({ window: wider[0] <= 0 && wider[1] >= span[1] ? "" : encodeRange(this.profile, wider) });
  }

  selectRange(range, gesture) {
    const wanted = range ?? (this.window === this.profile.span ? null : this.window);
    this.address.set({ range: encodeRange(this.profile, wanted), ...(range && { instance: "" }) }, gesture);
  }

  pickThread(track, adding) {
    if (!track?.thread) return;
    const before = this.choice.threads;
    const threads = new Set(adding || (before.size === 1 && before.has(track.index)) ? before : []);
    if (!threads.delete(track.index)) threads.add(track.index);
    this.address.set({ threads: encodeNumbers([...threads].sort((a, b) => a - b)), instance: "" });
  }

  // Returns whether there was one.
  pickInstance(track, time) {
    const instance = track?.spanAt?.(time, this.slack)?.instance;
    if (instance) this.selectInstance(instance === this.choice.instance ? null : instance);
    return Boolean(instance);
  }

  // The pointer

  startDrag(event) {
    if (event.button !== 0) return;
    const { x, track } = this.pointOf(event);
    this.moveCursor(null);
    hideTooltip();
    if (x < NAME_WIDTH) return this.pickThread(track, event.ctrlKey || event.metaKey || event.shiftKey);
    this.canvas.setPointerCapture(event.pointerId);
    this.drag = { x, track, range: null };
  }

  dragTo(event) {
    const { x } = this.pointOf(event);
    const range = [Math.min(x, this.drag.x), Math.max(x, this.drag.x)].map((edge) => this.timeAt(edge));
    this.drag.range = Math.abs(x - this.drag.x) >= SHORTEST_DRAG && range[0] < range[1] ? range : null;
    this.draw();
  }

  release() {
    if (!this.drag) return;
    const { x, track, range } = this.drag;
    this.endDrag();
    if (range || !this.pickInstance(track, this.timeAt(x))) this.selectRange(range);
  }

  endDrag() {
    this.drag = null;
    this.draw();
  }

  hover(event) {
    const { x, track } = this.pointOf(event);
    const isOnName = x < NAME_WIDTH;
    const isClickable = isOnName ? track?.thread : track?.spanAt?.(this.timeAt(x), this.slack);
    this.canvas.style.cursor = isClickable ? "pointer" : isOnName ? "default" : "crosshair";
    const lines = isOnName ? track?.describeName() : track?.describe(this.timeAt(x), this);
    if (lines) showTooltip(event, lines);
    else hideTooltip();
  }

  // Keys

  moveCursor(cursor) {
    if (!cursor && !this.cursor) return;
    this.cursor = cursor;
    if (cursor) this.reveal(cursor.track);
    this.draw();
    if (!cursor) return hideTooltip();
    const { track, time } = cursor;
    const { left, top } = this.canvas.parentNode.getBoundingClientRect();
    const at = { clientX: left + this.xOf(time), clientY: top + track.top + track.height - 8 };
    showTooltip(at, track.describe(time, this) ?? track.describeName());
  }

  press(event) {
    if (!this.tracks.length) return;
    const [from, to] = this.window;
    const inWindow = (time) => Math.max(from, Math.min(to, time));
    const { track, anchor, time: lastTime } = this.cursor ?? { track: this.threadTracks[0], time: from };
    const time = inWindow(lastTime);
    const toTrack = (step) => () => this.moveCursor({ time, track: (this.cursor && this.tracks[this.tracks.indexOf(track) + step]) || track });
    const toTime = (wanted) => () => {
      const cursor = { track, time: inWindow(wanted), anchor: event.shiftKey ? (anchor ?? time) : undefined };
      const range = [cursor.anchor, cursor.time].sort((a, b) => a - b);
      if (event.shiftKey) this.selectRange(range[0] < range[1] ? range : null, "range");
      this.moveCursor(cursor);
    };
    const toSpan = (step) => () => {
      const spans = track.thread?.spans ?? [];
      const middleOf = ({ start, end }) => (start + end) / 2;
      const span = step > 0 ? spans.find((each) => middleOf(each) > time) : spans.findLast((each) => middleOf(each) < time);
      if (!span) return;
      const middle = middleOf(span);
      const start = Math.max(0, Math.min(middle - (to - from) / 2, this.profile.span[1] - (to - from)));
      if (middle !== inWindow(middle)) this.address.set({ window: encodeRange(this.profile, [start, start + to - from]) }, "spans");
      this.moveCursor({ track, time: middle });
    };
    const actions = {
      ArrowUp: toTrack(-1),
      ArrowDown: toTrack(1),
      ArrowLeft: toTime(time - (to - from) / STEPS_ACROSS),
      ArrowRight: toTime(time + (to - from) / STEPS_ACROSS),
      Home: toTime(from),
      End: toTime(to),
      "[": toSpan(-1),
      "]": toSpan(1),
      "+": () => this.zoomIn(),
      "=": () => this.zoomIn(),
      "-": () => this.zoomOut(),
      " ": () => this.pickThread(track, event.shiftKey),
      Enter: () => this.pickInstance(track, time) || this.pickThread(track, event.shiftKey),
    };
    const chosen = ["instance", "range", "window", "threads"].find((name) => this.address.get(name));
    if (chosen && byId("help").hidden) actions.Escape = () => this.address.set({ [chosen]: "" });
    handleKey(event, actions);
  }
}

// The style sheet's colours by name, in the current theme. A canvas can't take them as variables.
function themeColours(probe, names) {
  return Object.fromEntries(names.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  }));
}
