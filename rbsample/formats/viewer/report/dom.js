// Small helpers for the page. The scripts of this folder are joined into one module, in the order of html.py.

const byId = (id) => document.getElementById(id);

// Strings among `children` become text nodes: nothing from a profile is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

function fillLegend(legend, entries) {
  legend.replaceChildren(...entries.map(({ label, colour }) => element("span", {}, swatch(colour), label)));
}

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const formatCount = (count) => Math.round(count).toLocaleString("en-US");

function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

function formatSeconds(seconds) {
  if (seconds >= 100) return `${formatCount(seconds)} s`;
  return seconds >= 0.9995 ? `${seconds.toFixed(2)} s` : `${Number((seconds * 1000).toPrecision(3))} ms`;
}

function showTooltip(event, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  Object.assign(tooltip.style, { left: 0, top: 0 }); // measured where no edge squeezes it
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const below = event.clientY + 16;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - width - 8))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : Math.max(0, event.clientY - height - 8)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

// A drawing of any height, of which only the part in view is painted: browsers limit a canvas's size.
class Surface {
  constructor(scroller, draw) {
    this.scroller = scroller;
    this.canvas = element("canvas");
    this.holder = element("div", {}, this.canvas);
    scroller.append(this.holder);
    scroller.addEventListener("scroll", draw);
    scroller.addEventListener("scroll", hideTooltip);
    this.canvas.addEventListener("pointerleave", hideTooltip);
    new ResizeObserver(draw).observe(scroller);
  }

  get width() {
    return this.scroller.clientWidth;
  }

  setHeight(height) {
    this.height = height;
    this.holder.style.height = `${height}px`;
  }

  // Clears the canvas. The context counts from the top of the whole drawing.
  begin() {
    const { canvas, width } = this;
    const height = Math.min(this.height, this.scroller.clientHeight);
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const top = this.scroller.scrollTop;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -top);
    context.textBaseline = "middle";
    return { context, top, bottom: top + height };
  }

  pointOf(event) {
    const { left, top } = this.holder.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }
}

// `text`, cut to fit `width` in the context's font, which must be monospaced.
function fitText(text, width, letterWidth) {
  const room = Math.floor(width / letterWidth);
  if (text.length <= room) return text;
  return room < 3 ? "" : `${text.slice(0, room - 1)}…`;
}

function useMonospace(context, size) {
  context.font = `${size}px ${themeColour("mono")}`;
  return context.measureText("m").width;
}
