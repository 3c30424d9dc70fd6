// The list that a click on narrow boxes opens. There may be more of them than pixels, so no zoom would do.

const MOST_LISTED = 2000;

class Listing {
  // `pick` gets the chosen node. `home` gets the focus back.
  constructor(home, pick) {
    Object.assign(this, { home, pick });
    this.panel = element("div", { className: "listing", role: "menu", tabIndex: -1, hidden: true });
    this.panel.addEventListener("keydown", (event) => this.press(event));
    this.panel.addEventListener("focusout", ({ relatedTarget }) => this.panel.contains(relatedTarget) || (this.panel.hidden = true));
    home.before(this.panel);
  }

  // `describe` gives a node's amount in words.
  open(nodes, describe) {
    const items = nodes.slice(0, MOST_LISTED).map((node) => {
      const choose = () => {
        this.close();
        this.pick(node);
      };
      const parts = [element("b", {}, describe(node)), swatch(node.colour), node.name, element("i", {}, node.place)];
      return element("button", { role: "menuitem", tabIndex: -1, onclick: choose }, ...parts);
    });
    const rest = nodes.length - items.length;
    this.panel.replaceChildren(...items, rest ? element("p", {}, `And ${formatCount(rest)} narrower, which a search finds.`) : "");
    this.panel.hidden = false;
    items[0].focus();
  }

  get isOpen() {
    return !this.panel.hidden;
  }

  close() {
    if (this.isOpen) this.home.focus();
    this.panel.hidden = true;
  }

  press(event) {
    const items = [...this.panel.querySelectorAll("button")];
    const at = items.indexOf(event.target);
    const moveTo = (index) => () => items[Math.max(0, Math.min(index, items.length - 1))].focus();
    handleKey(event, {
      ArrowDown: moveTo(at + 1),
      ArrowUp: moveTo(at - 1),
      PageDown: moveTo(at + 10),
      PageUp: moveTo(at - 10),
      Home: moveTo(0),
      End: moveTo(Infinity),
      Escape: () => this.close(),
    });
  }
}
