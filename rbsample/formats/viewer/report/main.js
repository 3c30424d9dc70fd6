// Keeps every part of the page in step with the address, which holds all that the reader has chosen.

// An instance is shown whole. The other choices wait in the address until it is cleared, and it has menus of its own.
const MENUS = ["mode", "state", "tag"];
const INSTANCE_MENUS = MENUS.map((name) => `instance-${name}`);
const CHOICES = [...MENUS, ...INSTANCE_MENUS, "threads", "range", "frames", "operation", "instance"];
const ROW_PICKS = ["method", "line", "match", "inverted-match"];
const PAGE_KEYS = [["1 to 6", "go to a tab"], ["a, b", "switch App only or Blame"], ["t", "go to the timeline"], ...SEARCH_KEYS];

class Report {
  constructor(profile) {
    this.profile = profile;
    const address = (this.address = new Address(() => this.show()));
    const selectInstance = (instance) => this.selectInstance(instance);
    this.search = new SearchField(address, (step) => this.pane?.goToMatch(step), () => textsOf(profile), ROW_PICKS);
    this.timeline = profile.hasTimeline ? new Timeline(profile, address, selectInstance) : null;
    this.panes = {
      flame: new FlamePane(profile, byId("flame-pane"), address, CallBox, { hint: "Callers above. Click a box to zoom." }),
      inverted: new FlamePane(profile, byId("inverted-pane"), address, InvertedBox, {
        hint: "Where samples ended, callers below. Click a box to zoom.", prefix: "inverted-",
      }),
      methods: new MethodsPane(profile, byId("methods"), byId("method-detail"), address, "method"),
      lines: new LinesPane(profile, byId("lines"), byId("line-detail"), address, "line"),
    };
    if (profile.instances.length) this.panes.operations = new OperationsPane(profile, address, selectInstance);
    if (profile.waits.length) this.panes.waits = new WaitsPane(profile, address);
    for (const tab of [...byId("tabs").children]) if (!this.panes[tab.dataset.tab]) tab.remove();
    const hiding = [...CHOICES, ...ROW_PICKS, "tab", "name", "wait", "search", "window", "zoom", "timeline"];
    this.findings = new FindingsList(profile, address, Object.fromEntries(hiding.map((name) => [name, ""])));
    this.fillHeader();
    this.fillMenus();
    this.listen();
    this.show();
  }

  fillHeader() {
    const { title, filters, facts, notes, timed, hasTimeline, hasModes } = this.profile;
    document.title = `${title}${filters && ` [${filters}]`} - rbsample`;
    byId("command").textContent = byId("command").title = title;
    for (const [name, value] of facts) {
      byId("facts").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
    }
    Object.assign(byId("filters"), { textContent: `Filtered: ${filters}`, hidden: !filters });
    Object.assign(byId("notes"), { textContent: notes.join("\n"), hidden: !notes.length });
    byId("timeline").hidden = !hasTimeline;
    byId("mode-choice").hidden = !hasModes;
    byId("state-choice").hidden = !timed;
    byId("tab-bar").append(this.search.status, this.search.input);
    document.body.append(helpPanel({ Anywhere: PAGE_KEYS, Flamegraphs: FLAME_KEYS, Timeline: TIMELINE_KEYS, Tables: TABLE_KEYS }));
  }

  fillMenus() {
    const { profile } = this;
    for (const name of Object.keys(profile.modes)) byId("mode").add(new Option(name));
    for (const menu of ["state", "tag"]) byId(menu).add(new Option("any", ""));
    for (const state of statesIn(profile)) byId("state").add(new Option(labelOfState(profile, state), state.name));
    for (const tag of profile.tags) byId("tag").add(new Option(nameOfTag(tag), nameOfTag(tag)));
    byId("tag-choice").hidden = !profile.tags.length;
  }

  listen() {
    const { address } = this;
    const onChange = (id, action) => byId(id).addEventListener("change", ({ target }) => action(target.value));
    const onClick = (id, action) => byId(id).addEventListener("click", action);
    const nameOf = (menu) => (this.choice.instance ? `instance-${menu}` : menu);
    onChange("mode", (mode) => address.set({ [nameOf("mode")]: mode }));
    // A state is chosen to see its waits, which most modes leave out.
    const withWaits = () => address.get(nameOf("mode")) !== "wall" && { [nameOf("mode")]: "" };
    onChange("state", (state) => address.set({ [nameOf("state")]: state, ...(state && withWaits()) }));
    onChange("tag", (tag) => address.set({ [nameOf("tag")]: tag }));
    onChange("app-only", () => this.switchFrames("app"));
    onChange("blame", () => this.switchFrames("blame"));
    onClick("threads-clear", () => address.set({ threads: "" }));
    onClick("operation-clear", () => address.set({ [this.choice.instance ? "instance" : "operation"]: "" }));
    onClick("keys", toggleHelp);
    onClick("theme", () => {
      const isDark = this.theme ? this.theme === "dark" : PREFERS_DARK.matches;
      address.set({ theme: isDark ? "light" : "dark" });
    });
    PREFERS_DARK.addEventListener("change", () => this.timeline?.draw());

    const tabs = [...byId("tabs").children];
    const goToTab = (tab) => () => {
      tab.click();
      tab.focus();
    };
    tabs.forEach((tab, index) => {
      tab.addEventListener("click", () => address.set({ tab: index ? tab.dataset.tab : "" }));
      const beside = { ArrowLeft: goToTab(tabs.at(index - 1)), ArrowRight: goToTab(tabs[index + 1] ?? tabs[0]) };
      tab.addEventListener("keydown", (event) => handleKey(event, beside));
    });
    const actions = {
      ...Object.fromEntries(tabs.map((tab, index) => [index + 1, goToTab(tab)])),
      a: () => this.switchFrames("app"),
      b: () => this.switchFrames("blame"),
      t: () => {
        address.set({ timeline: "" });
        byId("tracks").focus();
      },
    };
    addEventListener("keydown", (event) => {
      if (!pressCommonKey(event, this.search)) return;
      handleKey(event, actions);
      this.pane?.press?.(event);
    });
  }

  switchFrames(frames) {
    this.address.set({ frames: this.choice.frames === frames ? "" : frames });
  }

  selectInstance(instance) {
    if (!instance) return this.address.set({ instance: "" });
    const [from, to] = decodeRange(this.profile, this.address.get("window")) ?? this.profile.span;
    this.address.set({
      instance: instance.key, name: instance.operation.id,
      ...Object.fromEntries(INSTANCE_MENUS.map((name) => [name, ""])),
      ...((instance.start >= to || instance.start + instance.duration <= from) && { window: "" }),
    });
  }

  // An address may come from another report or from a slip of the hand, so what this one lacks is ignored.
  readChoice() {
    const { profile, address } = this;
    const threads = new Set();
    for (const thread of decodeNumbers(address.get("threads"))) {
      if (thread >= profile.threads.length) break;
      threads.add(thread);
    }
    const operation = profile.operations[parseInt(address.get("operation"))] ?? null;
    const key = parseInt(address.get("instance"));
    const instance = profile.instances.find((each) => each.key === key) ?? null;
    const frames = ["app", "blame"].find((name) => name === address.get("frames"));
    const range = decodeRange(profile, address.get("range"));
    const general = { ...this.readMenus(MENUS, operation), threads, operation, range, frames, instance: null };
    if (!instance) return { ...general, general };
    return { ...this.readMenus(INSTANCE_MENUS, true), threads: new Set(), operation: null, range: null, frames, instance, general };
  }

  readMenus(names, wantsWaits) {
    const { profile, address } = this;
    const [modeName, stateName, tagName] = names.map((name) => address.get(name));
    const state = STATES.find(({ name }) => name === stateName)?.name ?? "";
    return {
      state,
      mode: Object.hasOwn(profile.modes, modeName) ? modeName : state || wantsWaits ? "wall" : profile.mode,
      tag: profile.tags.find((tag) => nameOfTag(tag) === tagName) ?? null,
    };
  }

  showTheme() {
    const theme = ["light", "dark"].find((name) => name === this.address.get("theme")) ?? "";
    if (theme === this.theme) return;
    this.theme = document.documentElement.style.colorScheme = theme;
    this.timeline?.draw();
  }

  // A step may hide or remove what has the focus, and the browser would then drop it.
  show() {
    const focused = document.activeElement;
    this.showTheme();
    this.findings.show();
    this.showView();
    const isLost = (each) => each === document.body || !each.checkVisibility({ checkVisibilityCSS: true });
    if (focused === document.body || !isLost(document.activeElement)) return;
    this.pane?.focus();
    if (isLost(document.activeElement)) document.querySelector("#tabs [aria-selected=true]").focus();
  }

  showView() {
    const { profile, address, panes } = this;
    const chosen = CHOICES.map((name) => address.get(name)).join("\n");
    if (chosen !== this.chosen) {
      this.chosen = chosen;
      this.choice = this.readChoice();
      this.totals = new Totals(profile, this.choice);
      this.showChoice();
    }
    const { totals, search: { query } } = this;
    if (query !== this.matches?.query || totals !== this.matches?.totals) this.matches = query && new Matches(totals, query);

    const tab = Object.hasOwn(panes, address.get("tab")) ? address.get("tab") : "flame";
    if (panes[tab] !== this.pane) hideTooltip();
    const ignoresMode = tab === "operations" || tab === "waits";
    this.pane = totals.whole || ignoresMode ? panes[tab] : null;
    for (const each of byId("tabs").children) {
      each.ariaSelected = String(each.dataset.tab === tab);
      each.tabIndex = each.dataset.tab === tab ? 0 : -1;
    }
    for (const name in panes) byId(`${name}-pane`).classList.toggle("shown", panes[name] === this.pane);
    byId("empty").hidden = Boolean(this.pane);
    this.timeline?.show(this.choice);
    if (ignoresMode) this.pane.show(this.choice, query);
    else this.pane?.show(totals, this.matches);
    this.search.show(this.pane?.matchedShare);
  }

  showChoice() {
    const { profile, totals, choice: { mode, state, tag, frames, threads, operation, instance } } = this;
    byId("mode").value = mode;
    byId("state").value = state;
    byId("tag").value = tag ? nameOfTag(tag) : "";
    byId("app-only").checked = frames === "app";
    byId("blame").checked = frames === "blame";
    const showChip = (id, text) => Object.assign(byId(id), { textContent: text ?? "", hidden: !text });
    showChip("threads-clear", threads.size === 1 ? profile.threads[[...threads][0]].name : threads.size && `${threads.size} threads`);
    showChip("operation-clear", instance ? `#${instance.key} ${instance.operation.name}, ${durationOf(profile, instance)}` : operation?.name);
    const time = profile.timed ? `, ${totals.amount(totals.whole)} of thread time` : "";
    byId("status").textContent = `${formatCount(totals.samples)} samples${time}`;
  }
}

const nameOfTag = ({ key, value }) => `${key}=${value}`;

const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

try {
  new Report(await loadProfile(byId("profile").textContent));
} catch (error) {
  byId("status").textContent = `This report could not be shown: ${error}`;
  throw error;
}
