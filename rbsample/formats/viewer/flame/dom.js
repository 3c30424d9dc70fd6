// Helpers for elements, figures and the tooltip. They work in an SVG document as in an HTML one.

const byId = (id) => document.getElementById(id);

// Strings among `children` become text nodes: nothing from a profile is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElementNS("http://www.w3.org/1999/xhtml", tag), properties);
  made.append(...children);
  return made;
}

const button = (className, label, title, onclick) => element("button", { className, title, onclick }, label);

// A disabled button would drop the keyboard's focus, so one that has nothing to do is only marked.
function setEnabled(control, isEnabled) {
  control.ariaDisabled = String(!isEnabled);
}

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

function fillLegend(legend, entries) {
  legend.replaceChildren(...entries.map(({ label, colour }) => element("span", {}, swatch(colour), label)));
}

const formatCount = (count) => Math.round(count).toLocaleString("en-US");

const counted = (count, noun, plural = `${noun}s`) => `${formatCount(count)} ${count === 1 ? noun : plural}`;

function formatShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

function formatSeconds(seconds) {
  if (seconds >= 100) return `${formatCount(seconds)} s`;
  return seconds >= 0.9995 ? `${seconds.toFixed(2)} s` : `${Number((seconds * 1000).toPrecision(3))} ms`;
}

// `at` is a pointer event, or anything else with a clientX and a clientY.
function showTooltip(at, lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  Object.assign(tooltip.style, { left: 0, top: 0 }); // measured where no edge squeezes it
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const below = at.clientY + 16;
  tooltip.style.left = `${Math.max(0, Math.min(at.clientX + 12, innerWidth - width - 8))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : Math.max(0, at.clientY - height - 12)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

// Runs the action for the key that was pressed, if `actions` has one, in place of what the browser would do.
function handleKey(event, actions) {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

// Whether the element that has the focus needs this key for itself.
function isForControl({ target, key }) {
  if (target.localName === "select" || target.type === "search") return true;
  return ["button", "input"].includes(target.localName) && (key === "Enter" || key === " ");
}

// The panel that `?` opens. `sections` maps a heading to rows of a key and its meaning.
function helpPanel(sections) {
  const rows = Object.entries(sections).flatMap(([heading, keys]) => [
    element("h2", {}, heading),
    ...keys.flatMap(([key, meaning]) => [element("kbd", {}, key), element("span", {}, meaning)]),
  ]);
  return element("div", { id: "help", role: "note", ariaLabel: "Keys", hidden: true }, ...rows);
}

const toggleHelp = () => byId("help").toggleAttribute("hidden");
