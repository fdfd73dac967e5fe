// The half of inspection.py that runs in the page.
window.inspection = {
  describe: (element) => element.outerHTML.replace(/\s+/g, " ").slice(0, 160),

  // Live parts would change under the checks, and folded parts would escape them.
  async begin() {
    this.hold = (event) => event.preventDefault();
    document.addEventListener("htmx:beforeRequest", this.hold);
    while (document.querySelector(".htmx-request")) await new Promise((resolve) => setTimeout(resolve, 20));
    this.folded = [...document.querySelectorAll("details:not([open])")];
    for (const details of this.folded) details.open = true;
  },

  // A row that is built just like an earlier one can only repeat its faults, and so can the navigation.
  hideRepeats(knowsNavigation) {
    const seen = new Set();
    const build = (row) => [row, ...row.querySelectorAll("*")].map((one) => one.tagName + (one.getAttribute("class") ?? "")).join();
    this.repeats = [...document.querySelectorAll("main :is(tbody tr, li)")].filter((row) => seen.size === seen.add(build(row)).size);
    if (knowsNavigation) this.repeats.push(...document.querySelectorAll(".side > div"));
    for (const element of this.repeats) element.hidden = true;
  },

  end() {
    for (const element of this.repeats) element.hidden = false;
    for (const details of this.folded) details.open = false;
    document.removeEventListener("htmx:beforeRequest", this.hold);
  },

  async violations(rules) {
    const { violations } = await axe.run({ resultTypes: ["violations"], selectors: false, preload: false, elementRef: true, ...(rules && { runOnly: rules }) });
    return violations
      .filter(({ impact }) => impact === "serious" || impact === "critical")
      .map(({ id, nodes }) => `${id} (${nodes.length}): ${this.describe(nodes[0].element)} ${nodes[0].any[0]?.message ?? ""}`);
  },

  overflow() {
    const { scrollWidth, clientWidth } = document.documentElement;
    return scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [];
  },

  // Text that is cut off, must be scrolled to sideways, or runs out of its box, broken numbers, and cells that are not shown at all.
  clipped() {
    dispatchEvent(new Event("resize")); // the browser's own comes only with its next frame
    const found = new Set();
    const boxes = "td, th, .card, .stat, .notice, .button, .rack";
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const range = document.createRange();
    while (texts.nextNode()) {
      const { data, parentElement: element } = texts.currentNode;
      // Code scrolls in a box of its own, and a name on the map is shortened but has a title.
      if (!data.trim() || !element.checkVisibility() || element.closest("pre, textarea, select, .unseen, .node")) continue;
      for (const { 0: number, index } of data.matchAll(/(?<!\S)\d[\d,.]*\d(?!\S)/g)) {
        range.setStart(texts.currentNode, index);
        range.setEnd(texts.currentNode, index + number.length);
        if (range.getClientRects().length > 1) found.add(`broken over two lines: “${number}” in ${this.describe(element).slice(0, 80)}`);
      }
      range.selectNode(texts.currentNode);
      const { left, right, width } = range.getBoundingClientRect();
      for (let box = element; width && box; box = box.parentElement) {
        if (!box.matches(boxes) && getComputedStyle(box).overflowX === "visible") continue;
        const edges = box.getBoundingClientRect();
        if (left < edges.left - 1 || right > edges.right + 1) found.add(`clipped: “${data.trim().slice(0, 40)}” in ${this.describe(box).slice(0, 80)}`);
      }
    }
    for (const cell of document.querySelectorAll("main tbody :is(td, th)")) {
      const isLost = cell.closest("table").checkVisibility() && !cell.checkVisibility() && cell.textContent.trim();
      if (isLost) found.add(`hidden: ${this.describe(cell)}`);
    }
    return [...found].slice(0, 5);
  },

  // Makes each name as long as a team's can be, and each figure a thousand times larger.
  enlarge() {
    const rewrite = (selector, change) => {
      for (const element of document.querySelectorAll(selector)) {
        for (const text of element.childNodes) if (text.nodeType === Node.TEXT_NODE && text.data.trim()) text.data = change(text.data);
      }
    };
    rewrite("main :is(.tenant, tbody th, tbody th > a, h2, h3, option, .crumb, .rows a:not(.button))", (name) => name.trim().padEnd(40, "w"));
    rewrite("main :is(td.num, td.num > a, .stat dd)", (figure) => figure.replace(/\d+/, "$&,888"));
  },

  // Notes each control as it gets the focus, and goes to the top of the page. Returns how many there are.
  watchFocus() {
    const controls = "a[href], button, input, select, textarea, summary, [tabindex='0'], [role=button], [role=link]";
    const isOffered = (control) => !control.disabled && control.ariaHidden !== "true" && control.checkVisibility({ visibilityProperty: true });
    const isLeftToArrows = (control) => control.type === "radio" && !control.checked;
    this.unreached = new Set([...document.querySelectorAll(controls)].filter((one) => isOffered(one) && !isLeftToArrows(one)));
    this.unmarked = [];
    document.addEventListener("focusin", ({ target }) => {
      const { outlineStyle, outlineWidth, outlineColor, opacity } = getComputedStyle(target);
      const { width, height } = target.getBoundingClientRect();
      const isRinged = outlineStyle !== "none" && parseFloat(outlineWidth) > 0 && outlineColor !== "rgba(0, 0, 0, 0)";
      if (this.unreached.delete(target) && !(isRinged && opacity > 0 && width > 1 && height > 1)) this.unmarked.push(target);
    });
    document.body.tabIndex = -1;
    document.body.focus();
    document.body.removeAttribute("tabindex");
    return this.unreached.size;
  },

  focusFaults() {
    return [
      ...[...this.unreached].map((control) => `Tab does not reach ${this.describe(control)}`),
      ...this.unmarked.map((control) => `the focus does not show on ${this.describe(control)}`),
    ];
  },
};
