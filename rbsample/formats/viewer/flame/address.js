// The view, kept in the page's address after the #, so that Back, a reload and a link all return to it.

class Address {
  constructor(onChange) {
    this.onChange = onChange;
    this.read();
    addEventListener("hashchange", () => {
      this.read();
      onChange();
    });
  }

  read() {
    this.values = new URLSearchParams(location.hash.slice(1));
    this.trails = history.state ?? {};
    this.gesture = null;
  }

  // As `set`, and remembers the value for `stepBack`. A trail belongs to its step of the browser's history, so
  // Back rewinds it too.
  stepTo(name, value) {
    if (value !== this.get(name)) this.trails = { ...this.trails, [name]: [...(this.trails[name] ?? []), this.get(name)] };
    this.set({ [name]: value });
  }

  stepBack(name) {
    const trail = this.trails[name] ?? [];
    this.trails = { ...this.trails, [name]: trail.slice(0, -1) };
    this.set({ [name]: trail.at(-1) ?? "" });
  }

  get(name) {
    return this.values.get(name) ?? "";
  }

  // An empty value removes its name. Changes in a row with the same `gesture`, such as the letters of one
  // search, make one step of the browser's history.
  set(changes, gesture = null) {
    const before = String(this.values);
    for (const [name, value] of Object.entries(changes)) {
      if (value === "" || value === null) this.values.delete(name);
      else this.values.set(name, value);
    }
    const after = String(this.values);
    if (after === before) return;
    const address = location.href.split("#")[0] + (after && `#${after.replaceAll("%2C", ",")}`);
    try {
      history[gesture && gesture === this.gesture ? "replaceState" : "pushState"](this.trails, "", address);
    } catch {
      // A sandboxed frame has no address to change, and browsers limit how often it may. The view still follows.
    }
    this.gesture = gesture;
    this.onChange();
  }
}

// Whole numbers as short text: 3, 4, 5, 6, 9 is "3-6.9".
function encodeNumbers(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(".");
}

// Lazy, since an address may be anything: the reader stops at the first number that it does not know.
function* decodeNumbers(text) {
  for (const [, first, last = first] of text.matchAll(/(\d{1,9})(?:-(\d{1,9}))?/g)) {
    for (let number = Number(first); number <= Number(last); number++) yield number;
  }
}
