// Holds what the reader has chosen, and keeps every part of the page in step with it.

class Report {
  constructor(profile) {
    this.profile = profile;
    this.choice = { mode: profile.mode, tag: NONE, threads: new Set(), range: null, appOnly: false };
    this.matches = null; // by method, while there is a search
    this.tab = "flame";
    this.timeline = profile.timed ? new Timeline(profile, (change) => this.choose(change)) : null;
    this.flamegraph = new Flamegraph(profile, (method) => this.showMethod(method));
    this.methods = new MethodsPane(profile, byId("methods"), byId("method-detail"));
    this.lines = new LinesPane(profile, byId("lines"), byId("line-detail"));
    this.fillHeader();
    this.fillMenus();
    this.listen();
    this.choose({});
  }

  fillHeader() {
    const { title, facts, notes, timed } = this.profile;
    document.title = `${title} - rbsample`;
    byId("command").textContent = byId("command").title = title;
    for (const [name, value] of facts) {
      byId("facts").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
    }
    byId("notes").textContent = notes.join("\n");
    byId("notes").hidden = !notes.length;
    byId("timeline").hidden = !timed;
  }

  fillMenus() {
    const { modes, mode, tags } = this.profile;
    for (const name of Object.keys(modes)) byId("mode").add(new Option(name, name, false, name === mode));
    byId("tag").add(new Option("any", NONE));
    tags.forEach((tag, index) => byId("tag").add(new Option(tag.name, index)));
    byId("tag-choice").hidden = !tags.length;
  }

  listen() {
    byId("mode").addEventListener("change", ({ target }) => this.choose({ mode: target.value }));
    byId("tag").addEventListener("change", ({ target }) => this.choose({ tag: Number(target.value) }));
    byId("app-only").addEventListener("change", ({ target }) => this.choose({ appOnly: target.checked }));
    byId("search").addEventListener("input", () => this.search());
    for (const button of byId("tabs").children) {
      button.addEventListener("click", () => this.showTab(button.dataset.tab));
    }
    byId("theme").addEventListener("click", () => {
      setTheme(document.documentElement.dataset.theme !== "dark");
      this.draw();
    });
    PREFERS_DARK.addEventListener("change", () => {
      setTheme(PREFERS_DARK.matches);
      this.draw();
    });
    addEventListener("keydown", (event) => this.press(event));
  }

  press(event) {
    const search = byId("search");
    const wantsSearch = event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey));
    if (wantsSearch && event.target !== search) {
      event.preventDefault();
      search.select();
      search.focus();
    } else if (event.key === "Escape" && search.value) {
      search.value = "";
      this.search();
    } else if (event.key === "Escape" && !byId("flame-pane").hidden) {
      this.flamegraph.zoomTo(this.flamegraph.root);
    }
  }

  choose(change) {
    this.choice = { ...this.choice, ...change };
    this.totals = new Totals(this.profile, this.choice);
    this.draw();
  }

  search() {
    const { profile } = this;
    const text = byId("search").value;
    const test = searchTest(text);
    const matches = (method) => test(method.name) || test(profile.files[method.file].path);
    this.matches = text ? profile.methods.map(matches) : null;
    this.draw();
  }

  showTab(tab) {
    this.tab = tab;
    this.draw();
  }

  showMethod(method) {
    this.methods.picked = method;
    this.showTab("methods");
  }

  draw() {
    const { totals, matches, tab } = this;
    const pane = totals.whole ? (tab === "inverted" ? "flame" : tab) : null;
    for (const button of byId("tabs").children) button.ariaSelected = String(button.dataset.tab === tab);
    for (const name of ["flame", "methods", "lines"]) byId(`${name}-pane`).hidden = name !== pane;
    byId("empty").hidden = Boolean(pane);
    byId("matched").textContent = matches ? `Matched ${totals.share(totals.timeUnder(matches))}` : "";
    const time = this.profile.timed ? `, ${totals.amount(totals.whole)} of thread time` : "";
    byId("status").textContent = `${formatCount(totals.samples)} samples${time}`;

    this.timeline?.show(this.choice);
    if (pane === "flame") this.flamegraph.show(totals, tab === "flame" ? CallBox : InvertedBox, matches);
    else if (pane) this[pane].show(totals, matches);
  }
}

// Ruby's names are full of regex syntax (`Hash#[]`, `Integer#+`), so the text itself matches too.
function searchTest(text) {
  const contains = (candidate) => candidate.toLowerCase().includes(text.toLowerCase());
  try {
    const pattern = new RegExp(text, "i");
    return (candidate) => contains(candidate) || pattern.test(candidate);
  } catch {
    return contains;
  }
}

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

setTheme(PREFERS_DARK.matches);
try {
  new Report(await loadProfile(byId("profile").textContent));
} catch (error) {
  byId("status").textContent = `This report could not be shown: ${error}`;
  throw error;
}
