// Pointing, selecting and zooming. matplotlib has drawn every plot, and `interactive.py` says what lies where.
// An item is a layer or a sweep's point: a table row has its caption, and marks in the plots refer to it.
const MOST_ZOOM = 2000, FINE_FROM = 3, DOT_REACH = 9, EDGE_REACH = 1.5, LEAST_DRAG = 5;
const tip = document.getElementById("tip"), selection = document.getElementById("selection");

function draw(parent, name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function showTip(event, paragraphs) {
  tip.replaceChildren(...paragraphs.filter(Boolean).map(text => {
    const [first, ...rest] = text.split("\n"), paragraph = document.createElement("p");
    paragraph.append(Object.assign(document.createElement("b"), { textContent: first }), rest.join("\n"));
    return paragraph;
  }));
  tip.hidden = !tip.firstChild;
  tip.shownAt = scrollY;
  const { clientWidth, clientHeight } = document.documentElement, below = event.clientY + 18;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${below + tip.offsetHeight < clientHeight ? below : Math.max(4, event.clientY - 12 - tip.offsetHeight)}px`;
}

// The plots and tables of one timing or sweep, which share a selection and a window of time.
class Scope {
  static all = new Map();

  static of(element) {
    let root = element;
    while (root.tagName !== "MAIN" && !(root.querySelector("tr[data-item]") && root.querySelector("figure"))) root = root.parentElement;
    if (!Scope.all.has(root)) Scope.all.set(root, new Scope(root));
    return Scope.all.get(root);
  }

  constructor(root) {
    Object.assign(this, { root, plots: [], item: null, from: 0, to: 1 });
    this.rows = new Map([...root.querySelectorAll("tr[data-item]")].map(row => [+row.dataset.item, row]));
  }

  select(item) {
    for (const scope of Scope.all.values()) scope.mark(scope === this && item !== scope.item ? item : null);
    const row = this.rows.get(this.item);
    const [caption, command, zoom, clear] = selection.children;
    selection.hidden = !row;
    caption.textContent = row?.dataset.tip.split("\n").slice(0, 2).join(" \u2014 ");
    command.textContent = row?.dataset.command ?? "";
    const turns = this.plots.find(plot => plot.time)?.turns(this.item) ?? [];
    zoom.hidden = !turns.length;
    zoom.onclick = () => {
      const from = turns[0][0], to = turns.at(-1)[1];
      this.zoom(from - (to - from) / 4, to + (to - from) / 4);
      if (!this.plots.some(plot => plot.time && plot.isInView)) this.plots.find(plot => plot.time).svg.scrollIntoView({ block: "center" });
    };
    clear.onclick = () => this.select(null);
  }

  mark(item) {
    this.item = item;
    for (const row of this.root.querySelectorAll("tr.selected")) row.classList.remove("selected");
    for (const row of this.root.querySelectorAll(`tr[data-item="${item}"], tr[data-of="${item}"]`)) row.classList.add("selected");
    for (const plot of this.plots) plot.drawSelection();
  }

  // The window is in shares of the whole inference.
  zoom(from, to) {
    const width = Math.min(Math.max(to - from, 1 / MOST_ZOOM), 1);
    this.from = Math.min(Math.max((from + to - width) / 2, 0), 1 - width);
    this.to = this.from + width;
    for (const plot of this.plots) if (plot.time) plot.drawWindow();
  }

  scale(factor, about = (this.from + this.to) / 2) {
    this.zoom(about - (about - this.from) / factor, about + (this.to - about) / factor);
  }

  pan(windows) {
    const shift = windows * (this.to - this.from);
    this.zoom(this.from + shift, this.to + shift);
  }
}

class Plot {
  constructor(figure) {
    const data = JSON.parse(figure.dataset.plot);
    Object.assign(this, data, { figure, svg: figure.querySelector("svg"), scope: Scope.of(figure) });
    this.marks = data.marks.map(([left, right, top, bottom, item, text, label]) => ({ left, right, top, bottom, item, text, label }));
    this.scope.plots.push(this);
    [this.labels, this.selected, this.pointed] = ["labels", "selected", "pointed"].map(name => draw(this.svg, "g", { class: name }));
    this.labels.style.fill = data.ink;
    if (this.time) this.makeZoomable();
    this.svg.addEventListener("pointermove", event => this.point(event));
    this.svg.addEventListener("pointerleave", event => { if (event.pointerType !== "touch") this.pointed.replaceChildren(); });
    this.svg.addEventListener("pointerdown", event => {
      if (event.button) return;
      this.pressed = event;
      this.svg.setPointerCapture(event.pointerId);
      this.point(event);
    });
    this.svg.addEventListener("pointerup", event => this.release(event));
    this.svg.addEventListener("pointercancel", () => { this.pressed = null; });
  }

  // Each shape goes into a viewport of its own, which zooming then narrows.
  makeZoomable() {
    const [left, right, top, bottom] = this.time.box, height = this.svg.viewBox.baseVal.height, scope = this.scope;
    Object.assign(this, { left, right, top, bottom, width: right - left, height });
    this.stretches = this.stretches.map(([left, right, item, text]) => ({ left, right, top, bottom, item, text }));
    this.viewports = [...this.svg.querySelectorAll(".shape")].map(shape => {
      const viewport = draw(this.svg, "svg", { x: left, width: this.width, height, preserveAspectRatio: "none" });
      shape.replaceWith(viewport);
      viewport.append(shape);
      return viewport;
    });
    const controls = Object.assign(document.createElement("div"), { className: "zoom" });
    const actions = {
      "Zoom in": () => scope.scale(2), "Zoom out": () => scope.scale(0.5),
      "Earlier": () => scope.pan(-0.5), "Later": () => scope.pan(0.5), "Show all": () => scope.zoom(0, 1),
    };
    controls.append(this.window = document.createElement("output"));
    this.buttons = Object.entries(actions).map(([textContent, onclick]) =>
      controls.appendChild(Object.assign(document.createElement("button"), { textContent, onclick })));
    this.figure.after(controls);
    this.svg.addEventListener("dblclick", actions["Show all"]);
    this.svg.addEventListener("wheel", event => {  // a pinch on a touchpad comes with Ctrl
      if (event.ctrlKey || event.metaKey) scope.scale(Math.exp(-Math.max(-40, Math.min(event.deltaY, 40)) / 80), this.share(this.place(event).x));
      else if (this.factor > 1 && Math.abs(event.deltaX) > Math.abs(event.deltaY)) scope.pan(event.deltaX / 500);
      else return;
      event.preventDefault();
    }, { passive: false });
    this.drawWindow();
  }

  get factor() { return this.time ? 1 / (this.scope.to - this.scope.from) : 1; }
  get isInView() { const { top, bottom } = this.svg.getBoundingClientRect(); return top >= 0 && bottom <= innerHeight; }

  // Between x as it was drawn, x as it is shown, and a share of the inference.
  shown(x) { return this.time ? this.left + (x - this.left - this.scope.from * this.width) * this.factor : x; }
  share(shown) { return this.scope.from + (shown - this.left) / this.width / this.factor; }
  place(event) { return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse()); }
  extent({ left, right }) {
    return this.time ? [Math.max(this.shown(left), this.left), Math.min(this.shown(right), this.right)] : [left, right];
  }

  turns(item) {
    return this.stretches.filter(each => each.item === item).map(each => [each.left, each.right].map(x => (x - this.left) / this.width));
  }

  // As many decimals as tell two times apart that are `step` from each other.
  clock(share, step) {
    const [scale, unit] = this.time.milliseconds < 0.1 ? [1000, "\u00b5s"] : [1, "ms"], whole = this.time.milliseconds * scale;
    return [(share * whole).toFixed(Math.max(0, Math.ceil(-Math.log10(step * whole) - 1e-9))), unit];
  }

  drawWindow() {
    const { from, to } = this.scope, isZoomed = this.factor > 1.001, step = (to - from) / 200;
    for (const viewport of this.viewports) viewport.setAttribute("viewBox", `${this.left + from * this.width} 0 ${this.width / this.factor} ${this.height}`);
    this.figure.classList.toggle("zoomed", isZoomed);
    this.figure.classList.toggle("closely", this.factor >= FINE_FROM);
    this.window.value = isZoomed ? `${this.clock(from, step)[0]} to ${this.clock(to, step).join(" ")}` : "";
    for (const button of this.buttons.slice(1)) button.disabled = !isZoomed;
    for (const pin of this.svg.querySelectorAll(".pin")) {
      const x = pin.querySelector("use").x.baseVal.value, shown = this.shown(x);
      pin.setAttribute("transform", `translate(${shown - x})`);
      pin.style.display = shown < this.left - 1 || shown > this.right + 1 ? "none" : "";
    }
    this.labels.replaceChildren();
    this.pointed.replaceChildren();
    if (isZoomed) { this.drawTicks(); this.drawLabels(); }
    this.drawSelection();
  }

  drawTicks() {
    const { from, to } = this.scope, whole = this.time.milliseconds, least = (to - from) * whole / 9;
    const step = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(least))).find(n => n >= least) / whole;
    for (let n = Math.ceil(from / step); n * step <= to; n++) {
      const x = this.shown(this.left + n * step * this.width);
      draw(this.labels, "path", { d: `M${x} ${this.bottom}v3.5` });
      draw(this.labels, "text", { x, y: this.bottom + 11, class: "tick" }, this.clock(n * step, step)[0]);
    }
    draw(this.labels, "text", { x: this.left + this.width / 2, y: this.bottom + 24, class: "tick" }, `time (${this.clock(0, 1)[1]})`);
  }

  drawLabels() {
    const taken = [];
    for (const mark of this.marks) {
      const [left, right] = this.extent(mark), x = (left + right) / 2, y = (mark.top + mark.bottom) / 2, half = 2.4 * mark.label.length + 1;
      if (!mark.label || right - left < 2 * half || mark.bottom - mark.top < 9) continue;
      if (taken.some(other => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 9)) continue;
      taken.push({ x, y, half });
      draw(this.labels, "text", { x, y }, mark.label);
    }
  }

  outline(layer, mark, kind = "") {
    const [left, right] = this.extent(mark), height = mark.bottom - mark.top;
    if (!height && left === right) draw(layer, "circle", { cx: left, cy: mark.top, r: 8 });
    else if (left <= right) draw(layer, "rect", { x: left, y: mark.top, width: Math.max(right - left, 0.6), height: Math.max(height, 0.6), class: kind });
  }

  drawSelection() {
    const item = this.scope.item;
    this.selected.replaceChildren();
    if (item === null) return;
    for (const stretch of this.stretches ?? []) if (stretch.item === item) this.outline(this.selected, stretch, "stretch");
    for (const mark of this.marks) if (mark.item === item) this.outline(this.selected, mark);
  }

  // The nearest mark, and of those that the pointer is in, the smallest.
  markAt({ x, y }, marks) {
    let best = null, least = [Infinity];
    for (const mark of marks) {
      const [left, right] = this.extent(mark), area = (right - left) * (mark.bottom - mark.top);
      const distance = Math.hypot(Math.max(left - x, x - right, 0), Math.max(mark.top - y, y - mark.bottom, 0));
      if (left > right || distance > (left === right && mark.top === mark.bottom ? DOT_REACH : EDGE_REACH)) continue;
      if (distance < least[0] || (distance === least[0] && area < least[1])) [best, least] = [mark, [distance, area]];
    }
    return best;
  }

  // Averaged over about as much as one step of the plot shows.
  readout({ x, y }) {
    const readout = this.readouts.find(({ band }) => band[0] <= y && y < band[1]);
    if (!readout) return "";
    const [low, high] = [x - 1, x + 1].map(each => this.left + this.share(each) * this.width);
    const weights = this.edges.slice(1).map((end, bin) => Math.max(Math.min(end, high) - Math.max(this.edges[bin], low), 0));
    const total = weights.reduce((sum, weight) => sum + weight), isShare = readout.unit.startsWith("%");
    const means = Object.entries(readout.values).map(([name, values]) => [name, values.reduce((sum, value, bin) => sum + value * weights[bin], 0) / total]);
    return means.filter(([, mean]) => mean >= 0.5 || means.length === 1).sort((a, b) => b[1] - a[1])
      .map(([name, mean]) => `\n${name} ${isShare ? mean.toFixed(0) : (mean / 100).toFixed(2)}${readout.unit}`).join("");
  }

  isDrag(event) { return this.time && this.pressed && Math.abs(event.clientX - this.pressed.clientX) >= LEAST_DRAG; }

  point(event) {
    const at = this.place(event), mark = this.markAt(at, this.marks), stretch = this.markAt(at, this.stretches ?? []);
    this.pointed.replaceChildren();
    if (this.isDrag(event)) {
      const [left, right] = [this.place(this.pressed).x, at.x].map(x => Math.min(Math.max(x, this.left), this.right)).sort((a, b) => a - b);
      draw(this.pointed, "rect", { x: left, y: this.top, width: right - left, height: this.bottom - this.top, class: "stretch" });
      return showTip(event, []);
    }
    if (mark ?? stretch) this.outline(this.pointed, mark ?? stretch);
    const subject = mark?.item != null || !stretch ? mark : stretch;
    const now = stretch && `At ${this.clock(this.share(at.x), 1 / this.factor / 500).join(" ")}${this.readout(at)}`;
    showTip(event, [...new Set([mark?.text, now, subject?.text, this.scope.rows.get(subject?.item)?.dataset.tip])]);
  }

  release(event) {
    if (!this.pressed) return;
    const at = this.place(event);
    if (this.isDrag(event)) {
      this.scope.zoom(...[this.place(this.pressed).x, at.x].map(x => this.share(Math.min(Math.max(x, this.left), this.right))).sort((a, b) => a - b));
    } else {
      this.scope.select(this.markAt(at, this.marks)?.item ?? this.markAt(at, this.stretches ?? [])?.item ?? null);
    }
    this.pressed = null;
  }
}

for (const figure of document.querySelectorAll("figure[data-plot]")) new Plot(figure);

document.addEventListener("pointermove", event => {
  if (!event.target.closest("figure svg")) showTip(event, [event.target.closest("[data-tip]")?.dataset.tip]);
});
document.addEventListener("scroll", () => { tip.hidden ||= scrollY !== tip.shownAt; });
document.documentElement.addEventListener("mouseleave", () => { tip.hidden = true; });
document.addEventListener("click", event => {
  const row = event.target.closest("tr[data-item], tr[data-of]");
  const isCopying = !getSelection().isCollapsed && row?.contains(getSelection().anchorNode);
  if (row && !isCopying) Scope.of(row).select(+(row.dataset.item ?? row.dataset.of));
});
document.addEventListener("keydown", event => {
  if (event.key === "Escape") [...Scope.all.values()][0]?.select(null);
});
