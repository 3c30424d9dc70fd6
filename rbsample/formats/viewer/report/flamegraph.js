// The flamegraph and its inverse: drawing, hover and zoom.

const BOX_HEIGHT = 18;
const NARROWEST_BOX = 0.75; // pixels
const ROWS_ABOVE_ZOOM = 3;

class Flamegraph {
  constructor(profile, showSource) {
    this.profile = profile;
    this.surface = new Surface(byId("flame"), () => this.draw());
    this.zoomPaths = new Map(); // by kind of box; kept as methods, so that a zoom outlives its tree
    this.rows = [];

    const { canvas } = this.surface;
    canvas.addEventListener("pointermove", (event) => this.hover(event));
    canvas.addEventListener("click", (event) => this.zoomTo(this.boxAt(event)));
    byId("zoom-reset").addEventListener("click", () => this.zoomTo(this.root));
    byId("zoom-source").addEventListener("click", () => showSource(this.zoomed.method));
    const used = new Set(profile.methods.map((method) => method.origin));
    fillLegend(byId("origin-legend"), profile.origins.filter((_, origin) => used.has(origin)));
  }

  show(totals, boxKind, matches) {
    const switched = boxKind !== this.boxKind;
    if (switched || totals !== this.totals) this.root = boxKind.root(totals);
    Object.assign(this, { totals, boxKind, matches });
    this.zoomed = this.root.follow(this.zoomPaths.get(boxKind) ?? []);
    this.arrange();
    if (switched) this.scrollToZoom();
    this.draw();
  }

  zoomTo(box) {
    if (box instanceof Remainder) box = box.parent;
    if (!box) return;
    this.zoomPaths.set(this.boxKind, box.path);
    this.zoomed = box;
    this.arrange();
    this.scrollToZoom();
    this.draw();
    hideTooltip();
  }

  scrollToZoom() {
    this.surface.scroller.scrollTop = (this.zoomed.depth - ROWS_ABOVE_ZOOM) * BOX_HEIGHT;
  }

  // Fills `rows` with {box, x, width}, by depth.
  arrange() {
    const width = (this.arrangedWidth = this.surface.width);
    const scale = width / this.zoomed.total;
    this.rows = [];
    for (let box = this.zoomed; box; box = box.parent) this.rows[box.depth] = [{ box, x: 0, width }];
    for (;;) {
      const row = [];
      for (let { box: parent, x } of this.rows.at(-1)) {
        for (const box of parent.childrenOfAtLeast(NARROWEST_BOX / scale)) {
          row.push({ box, x, width: box.total * scale });
          x += box.total * scale;
        }
      }
      if (!row.length) break;
      this.rows.push(row);
    }
    this.surface.setHeight(this.rows.length * BOX_HEIGHT);

    const isZoomed = this.zoomed !== this.root;
    byId("zoom-reset").hidden = byId("zoom-source").hidden = !isZoomed;
    byId("flame-hint").textContent = isZoomed
      ? `${fitText(this.nameOf(this.zoomed), 70, 1)}: ${this.totals.describe(this.zoomed.total)}`
      : `${this.boxKind === CallBox ? "Callers above" : "Where samples ended, callers below"}. Click a box to zoom.`;
  }

  draw() {
    if (!this.root || !this.surface.width) return;
    if (this.arrangedWidth !== this.surface.width) this.arrange();
    const { context, top, bottom } = this.surface.begin();
    const letterWidth = useMonospace(context, 11.5);
    const [matchColour, textColour] = ["match", "box-text"].map(themeColour);
    for (const row of this.rows.slice(Math.floor(top / BOX_HEIGHT), Math.ceil(bottom / BOX_HEIGHT))) {
      for (const { box, x, width } of row) {
        const y = box.depth * BOX_HEIGHT;
        const matched = this.matches?.[box.method];
        const faded = box.depth < this.zoomed.depth || (this.matches && !matched);
        context.globalAlpha = faded ? 0.6 : 1;
        context.fillStyle = matched ? matchColour : (this.profile.methods[box.method]?.colour ?? "#c9ced6");
        context.fillRect(x, y, width - Math.min(1, width / 4), BOX_HEIGHT - 1);
        context.globalAlpha = 1;
        context.fillStyle = textColour;
        context.fillText(fitName(this.nameOf(box), width - 6, letterWidth), x + 3, y + BOX_HEIGHT / 2);
      }
    }
  }

  nameOf(box) {
    if (box instanceof Remainder) return `${formatCount(box.count)} narrow boxes`;
    return box.parent ? this.profile.methods[box.method].name : "all";
  }

  boxAt(event) {
    const { x, y } = this.surface.pointOf(event);
    return this.rows[Math.floor(y / BOX_HEIGHT)]?.find((at) => at.x <= x && x < at.x + at.width)?.box;
  }

  hover(event) {
    const box = this.boxAt(event);
    if (!box) return hideTooltip();
    const { totals, profile } = this;
    showTooltip(event, [
      this.nameOf(box),
      box.method !== NONE && placeOfMethod(profile, profile.methods[box.method]),
      `${totals.describe(box.total)}${box.self ? `, self ${totals.describe(box.self)}` : ""}`,
    ]);
  }
}

// A long name gives up its modules first, since its class and method tell more.
function fitName(name, width, letterWidth) {
  const fits = name.length * letterWidth <= width;
  return fitText(fits ? name : name.replace(/\b(?:[A-Z]\w*::)+/, "…"), width, letterWidth);
}
