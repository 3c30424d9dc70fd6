// Zoom, search, tooltips and keys. All that it knows it reads from the boxes, and it writes text, never markup.
"use strict";
(() => {
  const SVG = "http://www.w3.org/2000/svg";
  const HTML = "http://www.w3.org/1999/xhtml";
  const KEYS = [
    ["click, Enter", "zoom to a box"],
    ["Backspace", "zoom back out"],
    ["arrows", "move between boxes"],
    ["/", "search names and files (a regular expression)"],
    ["n, N", "next and previous match"],
    ["Esc", "clear the search, then the zoom"],
    ["?", "this help"],
  ];

  const picture = document.documentElement;
  const area = document.getElementById("boxes");
  const header = document.getElementById("header");
  const margin = Number(area.getAttribute("x"));
  const top = Number(area.getAttribute("y"));
  const fullHeight = Number(picture.getAttribute("height"));
  const row = Number(area.dataset.row);
  const padding = Number(area.dataset.padding);

  const boxOf = new Map();
  const boxes = readBoxes();
  if (!boxes.length) return;
  const root = boxes[0];

  let zoomed = root;
  let current = null; // the box under the pointer, or the one that the keys moved to
  let matches = [];
  let areaWidth = 0;
  const zoomHistory = [];

  picture.classList.add("live");
  picture.removeAttribute("viewBox");
  picture.setAttribute("width", "100%");
  const characterWidth = measureCharacter();
  const cursor = add(area, SVG, "rect", { id: "cursor", height: row, display: "none" });
  const overlay = add(header, SVG, "foreignObject", { id: "overlay", width: "100%" });
  const controls = add(overlay, HTML, "div", { id: "controls" });
  const found = add(controls, HTML, "span", { id: "found", role: "status" });
  const input = add(controls, HTML, "input", { id: "search", placeholder: "Search  /", "aria-label": "Search" });
  const resetButton = add(controls, HTML, "button", { id: "reset" }, "Reset zoom");
  const helpButton = add(controls, HTML, "button", { id: "keys", "aria-label": "Keys" }, "?");
  const tooltip = add(overlay, HTML, "div", { id: "tooltip", role: "status", hidden: "" });
  const help = add(overlay, HTML, "div", { id: "help", hidden: "" });
  for (const [key, meaning] of KEYS) {
    add(help, HTML, "kbd", {}, key);
    add(help, HTML, "span", {}, meaning);
  }

  function add(parent, namespace, tag, attributes, text = "") {
    const element = parent.appendChild(document.createElementNS(namespace, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  }

  function readBoxes() {
    const path = [];
    return Array.from(area.querySelectorAll("g"), (element, index) => {
      const [title, rect, text] = element.children;
      const depth = Number(rect.getAttribute("y")) / row;
      const box = {
        element, rect, text, index, depth,
        lines: title.textContent.split("\n"),
        start: parseFloat(rect.getAttribute("x")) / 100,
        share: parseFloat(rect.getAttribute("width")) / 100,
        parent: path[depth - 1],
        children: [],
      };
      title.remove(); // our tooltip takes the place of the browser's
      box.parent?.children.push(box);
      path[depth] = box;
      boxOf.set(element, box);
      return box;
    });
  }

  function measureCharacter() {
    const probe = add(area, SVG, "text", {}, "m".repeat(20));
    const width = probe.getComputedTextLength() / 20;
    probe.remove();
    return width || 6.7;
  }

  // Drawing

  const columns = (text) => text.length + (text.match(/[\u1100-\u115f\u2e80-\ud7a3\uff00-\uff60]/g)?.length ?? 0);

  function fit(name, room) {
    if (room < 3) return "";
    if (columns(name) > room) name = name.replace(/\b(?:\w+::)+(?=\w)/g, "");
    if (columns(name) <= room) return name;
    const kept = Array.from(name).slice(0, room - 1);
    while (columns(kept.join("")) >= room) kept.pop();
    return kept.join("") + "…";
  }

  function drawBox(box, start, share) {
    const x = `${100 * start}%`;
    box.rect.setAttribute("x", x);
    box.rect.setAttribute("width", `${100 * share}%`);
    const [name, place] = box.lines;
    const room = Math.floor((share * areaWidth - 1.5 * padding) / characterWidth);
    const label = fit(name, room);
    if (label) box.text ??= add(box.element, SVG, "text", { dx: padding, y: (box.depth + 1) * row - 5 });
    if (!box.text) return;
    box.text.setAttribute("x", x);
    box.text.textContent = label;
    if (place && columns(name + place) + 2 <= room) add(box.text, SVG, "tspan", { dx: 2 * characterWidth }, place);
  }

  function draw() {
    const callers = new Set();
    for (let box = zoomed.parent; box; box = box.parent) callers.add(box);
    for (const box of boxes) {
      box.isInside = box === zoomed || Boolean(box.parent?.isInside);
      box.isShown = box.isInside || callers.has(box);
      box.element.classList.toggle("outside", !box.isShown);
      box.element.classList.toggle("caller", callers.has(box));
      if (box.isInside) drawBox(box, (box.start - zoomed.start) / zoomed.share, box.share / zoomed.share);
      else if (box.isShown) drawBox(box, 0, 1);
    }
    resetButton.disabled = zoomed === root;
    point(null);
  }

  function resize() {
    areaWidth = Math.max(1, picture.getBoundingClientRect().width - 2 * margin);
    area.setAttribute("width", areaWidth);
    picture.setAttribute("height", Math.max(fullHeight, innerHeight));
    overlay.setAttribute("height", innerHeight);
    draw();
  }

  // Mark `box` and describe it, beside the pointer if there is one.
  function point(box, pointer) {
    cursor.setAttribute("display", box ? "inline" : "none");
    tooltip.hidden = !box;
    if (box && box !== current) {
      tooltip.replaceChildren();
      for (const line of box.lines) add(tooltip, HTML, "div", {}, line);
    }
    current = box;
    if (!box) return;
    for (const name of ["x", "y", "width"]) cursor.setAttribute(name, box.rect.getAttribute(name));
    const edges = box.rect.getBoundingClientRect();
    const x = Math.min((pointer?.clientX ?? edges.left) + 10, areaWidth + margin - tooltip.offsetWidth);
    const fitsBelow = edges.bottom + 14 + tooltip.offsetHeight < innerHeight;
    tooltip.style.left = `${Math.max(0, x)}px`;
    tooltip.style.top = `${fitsBelow ? edges.bottom + 10 : edges.top - 6 - tooltip.offsetHeight}px`;
  }

  function reveal(box) {
    const edges = box.rect.getBoundingClientRect();
    if (edges.top < top || edges.bottom > innerHeight) scrollBy(0, edges.top - innerHeight / 3);
  }

  // Zoom and search

  function zoom(box) {
    if (box !== zoomed) zoomHistory.push(zoomed);
    zoomed = box;
    draw();
    remember();
  }

  function zoomBack() {
    zoomed = zoomHistory.pop() ?? root;
    draw();
    remember();
  }

  function resetZoom() {
    zoom(root);
    zoomHistory.length = 0;
  }

  function matcher(query) {
    // As in an editor: case matters only once the query has a capital. `a[]` is no pattern, but is a name.
    const isExact = query !== query.toLowerCase();
    const literal = (text) => (isExact ? text : text.toLowerCase()).includes(query);
    try {
      const pattern = new RegExp(query, isExact ? "" : "i");
      return (text) => literal(text) || pattern.test(text);
    } catch {
      return literal;
    }
  }

  function search(query) {
    const test = matcher(query);
    let share = 0;
    matches = [];
    for (const box of boxes) {
      const isMatch = query !== "" && box !== root && box.lines.slice(0, 2).some((line) => line && test(line));
      box.element.classList.toggle("match", isMatch);
      box.isCounted = isMatch || Boolean(box.parent?.isCounted);
      if (!isMatch || box.parent.isCounted) continue;
      share += box.share;
      matches.push(box);
    }
    matches.sort((a, b) => b.share - a.share);
    area.classList.toggle("searching", query !== "");
    // Boxes that were too narrow to draw may match as well.
    const bound = area.dataset.complete === "1" ? "" : "at least ";
    found.textContent = !query ? "" : matches.length ? `${bound}${(100 * share).toFixed(1)}% matches` : "no box matches";
    input.value = query;
    remember();
  }

  function goTo(box) {
    if (!box) return;
    if (!box.isShown) zoom(root);
    reveal(box);
    point(box);
  }

  function nextMatch(step) {
    const at = matches.indexOf(current);
    goTo(matches.at(at < 0 ? Math.min(0, step) : (at + step) % matches.length));
  }

  function beside(box, step) {
    const level = boxes.filter((other) => other.depth === box.depth && other.isShown);
    return level[level.indexOf(box) + step];
  }

  // The address holds the view, so that it survives a reload and can be sent to someone.
  function remember() {
    const view = new URLSearchParams();
    if (zoomed !== root) view.set("zoom", zoomed.index);
    if (input.value) view.set("search", input.value);
    try {
      history.replaceState(null, "", String(view) ? `#${view}` : location.href.split("#")[0]);
    } catch {
      // A sandboxed frame has no address to change.
    }
  }

  function restore() {
    const view = new URLSearchParams(location.hash.slice(1));
    zoomed = boxes[Number(view.get("zoom"))] ?? root;
    resize();
    search(view.get("search") ?? "");
    if (zoomed !== root) reveal(zoomed);
  }

  // Events

  const move = (choose) => () => goTo(current ? choose(current) : zoomed);
  const actions = {
    ArrowUp: move((box) => box.parent),
    ArrowDown: move((box) => box.children.find((child) => child.isShown)),
    ArrowLeft: move((box) => beside(box, -1)),
    ArrowRight: move((box) => beside(box, 1)),
    Enter: () => {
      const box = current;
      if (box) zoom(box);
      goTo(box);
    },
    Backspace: zoomBack,
    Escape: () => {
      if (!help.hidden) help.hidden = true;
      else if (input.value) search("");
      else resetZoom();
    },
    "/": () => {
      input.focus({ preventScroll: true });
      input.select();
    },
    n: () => nextMatch(1),
    N: () => nextMatch(-1),
    "?": () => (help.hidden = !help.hidden),
  };

  function actionFor(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return event.key === "f" && !event.altKey ? actions["/"] : null;
    if (event.target.localName === "button" && event.key === "Enter") return null;
    if (event.target !== input) return actions[event.key];
    const action = { Enter: actions.n, Escape: actions.Escape }[event.key];
    if (action) input.blur();
    return action;
  }

  addEventListener("keydown", (event) => {
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  const boxAt = (event) => boxOf.get(event.target.parentNode) ?? null;
  addEventListener("mousemove", (event) => point(boxAt(event), event));
  picture.addEventListener("mouseleave", () => point(null));
  area.addEventListener("click", (event) => boxAt(event) && zoom(boxAt(event)));
  input.addEventListener("input", () => search(input.value));
  for (const [button, action] of [[resetButton, resetZoom], [helpButton, actions["?"]]]) {
    button.addEventListener("click", () => {
      button.blur();
      action();
    });
  }
  addEventListener("scroll", () => header.setAttribute("transform", `translate(0 ${scrollY})`));
  addEventListener("resize", resize);
  addEventListener("hashchange", restore);
  restore();
})();
