// What a capture asks of a document. It runs once in every frame, and never clicks, types or submits.
(() => {
  const KINDS = [
    ["tab", "[role=tab], [data-toggle=tab], [data-toggle=pill], [data-bs-toggle=tab], [data-bs-toggle=pill]"],
    ["button", "button, summary, [role=button], a.btn, input:is([type=button], [type=submit], [type=reset])"],
    ["input", "input, select, textarea, [role=textbox], [role=checkbox], [role=radio], [role=switch]"],
    ["link", "a[href], [role=link], [role=menuitem]"],
  ];
  const CONTROL = KINDS.map(([, selector]) => selector).join(", ");
  const numbers = new Map(); // an element keeps its number wherever it moves
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  let groups = [];

  function* everything(root = document) {
    for (const element of root.querySelectorAll("*")) {
      yield element;
      if (element.shadowRoot) yield* everything(element.shadowRoot);
    }
  }

  const parentOf = (node) => node.assignedSlot || node.parentElement || node.getRootNode().host;
  const isDrawn = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const tidy = (text) => (text || "").replace(/\s+/g, " ").trim();

  function isOnTop(element, x, y) {
    let hit = document.elementFromPoint(x, y);
    while (hit?.shadowRoot) {
      const inner = hit.shadowRoot.elementFromPoint(x, y);
      if (!inner || inner === hit) break;
      hit = inner;
    }
    // A point on slotted text is reported as the host, so ask the element's own tree too.
    if (hit?.shadowRoot === element.getRootNode()) return hit.shadowRoot.elementsFromPoint(x, y).includes(element);
    while (hit && hit !== element) hit = parentOf(hit);
    return hit === element;
  }

  function drawnText(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches("select, textarea, script, style, svg")) return "";
    if (node.matches("br")) return " ";
    const { display } = getComputedStyle(node);
    const isHidden = !isDrawn(node) || node.getBoundingClientRect().width <= 1; // or only for screen readers
    if (display !== "contents" && isHidden) return "";
    const children = node.matches("slot") ? node.assignedNodes({ flatten: true }) : (node.shadowRoot || node).childNodes;
    const text = [...children].map(drawnText).join("");
    return display === "inline" && !node.children.length && !node.className ? text : ` ${text} `;
  }

  // What a user typed is never a name: it may be a password.
  function writtenName(element) {
    if (element.matches("input:is([type=button], [type=submit], [type=reset])")) return tidy(element.value);
    if (!element.matches("input, select, textarea")) return tidy(drawnText(element));
    const label = tidy([...(element.labels || [])].map(drawnText).join(" "));
    return label || (element.value ? "" : tidy(element.placeholder));
  }

  function spokenName(element) {
    const ids = (element.getAttribute("aria-labelledby") || "").split(/\s+/);
    const labelled = ids.map((id) => element.getRootNode().getElementById(id)?.textContent).join(" ");
    const names = [labelled, element.ariaLabel, element.querySelector("img")?.alt, element.title, element.placeholder];
    return names.map(tidy).find(Boolean) || "";
  }

  // Around its written name, or else around itself. A mark is drawn beside that.
  function textBox(element) {
    const own = element.getBoundingClientRect();
    const isField = element.matches("input, select, textarea");
    const rects = [];
    for (const holder of isField ? element.labels || [] : [element]) {
      const walker = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT);
      while (walker.nextNode()) {
        if (!tidy(walker.currentNode.data) || !tidy(drawnText(walker.currentNode.parentElement))) continue;
        const range = document.createRange();
        range.selectNode(walker.currentNode);
        rects.push(...range.getClientRects());
      }
    }
    if (rects.length) {
      const [lefts, tops, rights, bottoms] = ["left", "top", "right", "bottom"].map((side) => rects.map((rect) => rect[side]));
      return [Math.min(...lefts), Math.min(...tops), Math.max(...rights), Math.max(...bottoms)];
    }
    if (!element.placeholder || element.value) return [own.left, own.top, own.right, own.bottom];
    const style = getComputedStyle(element);
    const left = own.left + element.clientLeft + parseFloat(style.paddingLeft);
    pen.font = style.font;
    const right = Math.min(left + pen.measureText(element.placeholder).width, own.right);
    return [left, own.top, right, Math.min(own.bottom, own.top + 3 * parseFloat(style.fontSize))];
  }

  function describe(element) {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const written = writtenName(element);
    const isWritten = /[\p{L}\p{N}]/u.test(written);
    if (!numbers.has(element)) numbers.set(element, numbers.size);
    return {
      element: String(numbers.get(element)),
      name: isWritten ? written : spokenName(element),
      written: isWritten,
      kind: KINDS.find(([, selector]) => element.matches(selector))[0],
      box: [left, top, right, bottom],
      text_box: isWritten ? textBox(element) : [left, top, right, bottom],
      uncovered: isOnTop(element, (left + right) / 2, (top + bottom) / 2),
    };
  }

  function drawnControls() {
    const hasArea = (element) => {
      const { width, height } = element.getBoundingClientRect();
      return width >= 4 && height >= 4;
    };
    return [...everything()].filter((element) => element.matches(CONTROL) && isDrawn(element) && hasArea(element));
  }

  // The document, or the pane that scrolls in its place in an application with a fixed shell.
  function scroller() {
    const overflow = (element) => element.scrollHeight - element.clientHeight;
    const scrolls = (element) => overflow(element) > 0 && /auto|scroll/.test(getComputedStyle(element).overflowY);
    const reach = (element) => overflow(element) * element.clientWidth * element.clientHeight;
    const panes = [document.scrollingElement || document.documentElement, ...[...everything()].filter(scrolls)];
    return panes.reduce((best, pane) => (reach(pane) > reach(best) ? pane : best));
  }

  window.__lockin = {
    controls: () => drawnControls().map(describe),

    // The innermost control that a click at this point would reach, or null.
    controlAt([x, y]) {
      const reached = (control) => [control, ...(control.labels || [])].some((part) => isOnTop(part, x, y));
      const control = drawnControls().findLast(reached);
      return control ? describe(control) : null;
    },

    // The controls that seem to open something: those that say so, and those that stand before hidden controls.
    openers() {
      const hides = (next) => next && [...next.querySelectorAll(CONTROL)].some((inner) => !isDrawn(inner) || !next.clientHeight);
      const opens = (control) => control.matches("summary, [aria-expanded=false]") || hides(control.nextElementSibling);
      return drawnControls().filter(opens).map((control) => describe(control).element);
    },

    focus(number) {
      [...numbers.keys()][number].focus({ focusVisible: true, preventScroll: true });
    },

    // Controls of a frame's document, as they lie in this one.
    throughFrame(frame, controls) {
      if (!isDrawn(frame) || !frame.offsetWidth) return [];
      const rect = frame.getBoundingClientRect();
      const style = getComputedStyle(frame);
      const zoom = rect.width / frame.offsetWidth;
      const x = rect.left + (frame.clientLeft + parseFloat(style.paddingLeft)) * zoom;
      const y = rect.top + (frame.clientTop + parseFloat(style.paddingTop)) * zoom;
      return controls.map((control) => {
        const [box, text_box] = [control.box, control.text_box].map((own) => own.map((value, index) => value * zoom + (index % 2 ? y : x)));
        const uncovered = control.uncovered && isOnTop(frame, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2);
        return { ...control, box, text_box, uncovered };
      });
    },

    // Returns the offset that was reached.
    scrollTo(top) {
      const pane = scroller();
      window.scrollTo({ top: 0, behavior: "instant" });
      pane.scrollTo({ top, behavior: "instant" });
      return Math.round(pane.scrollTop);
    },

    // Lists, forms and rows whose children hold controls, the fullest first. Returns the top of each.
    findGroups(count) {
      const holders = new Map();
      for (const control of drawnControls()) {
        for (let child = control; child.parentNode && child !== document.body; child = child.parentNode.host || child.parentNode) {
          holders.set(child.parentNode, (holders.get(child.parentNode) || new Set()).add(child));
        }
      }
      const fullest = [...holders].filter(([, children]) => children.size > 1).sort((a, b) => b[1].size - a[1].size);
      groups = fullest.slice(0, count).map(([group]) => group);
      return groups.map((group) => Math.round((group.host || group).getBoundingClientRect().top));
    },

    // Done twice, it changes nothing. `moveBefore` does not reload a frame, as `insertBefore` would.
    reverse(index) {
      const group = groups[index];
      const move = group.moveBefore || group.insertBefore;
      for (const child of [...group.childNodes].reverse()) move.call(group, child, null);
    },

    // Gives each control that has a written name the next of `labels`.
    relabel(labels) {
      const texts = (element) => {
        const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        const found = [];
        while (walker.nextNode()) found.push(walker.currentNode);
        return found.filter((node) => tidy(node.data));
      };
      drawnControls().filter(writtenName).forEach((control, index) => {
        const label = labels[index % labels.length];
        const holders = control.matches("input, select, textarea") ? [...control.labels] : [control];
        holders.flatMap(texts).forEach((node, position) => (node.data = position ? "" : ` ${label} `));
        if (control.placeholder) control.placeholder = holders.length ? "" : label;
      });
    },

    hidePictures() {
      for (const element of everything()) {
        if (element.matches("img, video")) element.style.setProperty("filter", "contrast(0)", "important");
        if (/url\((?!"data:image\/svg)/.test(getComputedStyle(element).backgroundImage)) {
          element.style.setProperty("background-image", "linear-gradient(grey, grey)", "important");
        }
      }
    },
  };
})();
