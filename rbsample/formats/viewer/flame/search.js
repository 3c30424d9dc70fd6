// The field that a search is typed in.

class SearchField {
  // `goToMatch` is called for Enter, with 1, or -1 if Shift is down.
  // `listTexts` gives what a Query needs. `picks` are the names in the address that a new search drops.
  constructor(address, goToMatch, listTexts, picks) {
    Object.assign(this, { address, listTexts });
    this.noPicks = Object.fromEntries(picks.map((name) => [name, ""]));
    this.status = element("span", { id: "matched", role: "status" });
    this.input = element("input", {
      id: "search", type: "search", placeholder: "Search: text or regex ( / )", ariaLabel: "Search",
      spellcheck: false, autocomplete: "off",
    });
    this.input.addEventListener("input", () => address.set({ search: this.input.value, ...this.noPicks }, "typing"));
    this.input.addEventListener("keydown", (event) =>
      handleKey(event, {
        Enter: () => goToMatch(event.shiftKey ? -1 : 1),
        Escape: () => {
          this.input.blur();
          this.clear();
        },
      }));
    addEventListener("keydown", (event) => {
      const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
      if (event.target === this.input || !(isFind || event.key === "/")) return;
      event.preventDefault();
      this.input.focus();
      this.input.select();
    });
  }

  // The search in the address, or null. It stays the same object for as long as its text does.
  get query() {
    const text = this.address.get("search").trim();
    if (text !== this.latest?.text) this.latest = text ? new Query(text, (this.texts ??= this.listTexts())) : null;
    return this.latest;
  }

  clear() {
    this.address.set({ search: "" });
  }

  // `share` says how much matches, and is empty if nothing does.
  show(share, nothing = "No match") {
    const { query, input, status } = this;
    if (input.value !== this.address.get("search")) input.value = this.address.get("search");
    const isInvalid = Boolean(query?.problem && !share);
    input.ariaInvalid = String(isInvalid);
    status.textContent = !query ? "" : share || query.problem || nothing;
  }
}
