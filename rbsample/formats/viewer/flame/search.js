// What a search means, and the field that it is typed in.

// Ruby's names are full of regular expression syntax (`Hash#[]`, `Integer#+`), so the text itself matches too.
// As in an editor, case matters only once the query has a capital.
class Query {
  constructor(text) {
    this.text = text;
    this.heedsCase = text !== text.toLowerCase();
    this.endsInLine = /:\d+$/.test(text);
    try {
      this.pattern = new RegExp(text + (this.endsInLine ? "$" : ""), this.heedsCase ? "" : "i");
    } catch {
      this.pattern = null;
    }
  }

  matches(candidate) {
    if (!candidate) return false;
    const text = this.heedsCase ? candidate : candidate.toLowerCase();
    const isLiteral = this.endsInLine ? text.endsWith(this.text) : text.includes(this.text);
    return isLiteral || Boolean(this.pattern?.test(candidate));
  }

  // Also in the longer forms that one copies from a backtrace or a table: a full path, or `name - file:line`.
  matchesLine(file, line) {
    if (!file || !line) return false;
    const place = `${file}:${line}`;
    return this.matches(place) || this.text.endsWith(`/${place}`) || this.text.endsWith(` ${place}`);
  }
}

class SearchField {
  // `goToMatch` is called for Enter, with 1, or -1 if Shift is down.
  constructor(address, goToMatch) {
    this.address = address;
    this.status = element("span", { id: "matched", role: "status" });
    this.input = element("input", {
      id: "search", type: "search", placeholder: "Search: text or regex ( / )", ariaLabel: "Search",
      spellcheck: false, autocomplete: "off",
    });
    this.input.addEventListener("input", () => address.set({ search: this.input.value }, "typing"));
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
    if (text !== this.latest?.text) this.latest = text ? new Query(text) : null;
    return this.latest;
  }

  clear() {
    this.address.set({ search: "" });
  }

  // `share` says how much matches, and is empty if nothing does.
  show(share) {
    const { query, input, status } = this;
    if (input.value !== this.address.get("search")) input.value = this.address.get("search");
    const isInvalid = Boolean(query && !share && !query.pattern);
    input.ariaInvalid = String(isInvalid);
    status.textContent = !query ? "" : share || (isInvalid ? "Not a valid pattern, and no name has this text" : "No match");
  }
}
