// What the heat map and the charts share: one x axis of result columns, tooltips and selection.
// A plot's viewBox is one unit wide for each column, so it stretches to any width.

const MIN_SLOT_COUNT = 10; // A short history would otherwise be drawn as a few wide blocks.
const SNAP_DISTANCE_PX = 3;
const MIN_SELECTION_WIDTH_PX = 7;
const MONTH_NAMES = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
// Lengths of the prefixes of "2013-02-08T06:30" that identify a year, month, day, hour and minute.
const TICK_PREFIX_LENGTHS = [4, 7, 10, 13, 16];

/** The visible columns, from `start` up to but not including `end`. */
class ColumnRange {
  constructor(start, length, totalCount) {
    this.length = clamp(Math.round(length), Math.min(MIN_SLOT_COUNT, totalCount), totalCount);
    this.start = clamp(Math.round(start), 0, totalCount - this.length);
    this.end = this.start + this.length;
    this.totalCount = totalCount;
    this.slotCount = Math.max(this.length, MIN_SLOT_COUNT);
    this.indices = Array.from({ length: this.length }, (_, offset) => this.start + offset);
  }

  static centerOn(index, length, totalCount) {
    return new ColumnRange(index + 0.5 - length / 2, length, totalCount);
  }

  includes(index) {
    return index >= this.start && index < this.end;
  }
}

/** Collects path data by key, so that a plot has one SVG path for each colour. */
class PathBuilder {
  #paths = new Map();

  add(key, data) {
    this.#paths.set(key, (this.#paths.get(key) ?? "") + data);
  }

  addBar(key, index, top, height, gap = 0) {
    this.add(key, `M${index + gap / 2} ${top}h${1 - gap}v${height}h${gap - 1}z`);
  }

  /** With a round line cap, a line of length 0 is a dot that the viewBox does not stretch. */
  addDot(key, index, y) {
    this.add(key, `M${index + 0.5} ${y}h0`);
  }

  createPaths(attributeName = "class") {
    return [...this.#paths].map(([key, d]) =>
      createSvgElement("path", { [attributeName]: key, d }),
    );
  }
}

/**
 * Create a plot whose columns have tooltips and can be clicked.
 *
 * `options.describe(index)` returns the tooltip's lines, and `options.select(index)` handles a
 * click. Where columns are too narrow to point at, the pointer snaps to the nearby column with the
 * greatest `options.getWeight(index)`.
 */
function createPlot(view, height, shapes, options) {
  const { range, timeline } = view;
  const { describe, select = view.selectColumn, getWeight = () => 0, label } = options;
  const overlay = new PathBuilder();
  for (const index of range.indices.slice(1)) {
    const isNewBaseline = timeline.columns[index].baseline !== timeline.columns[index - 1].baseline;
    if (isNewBaseline) overlay.add("baseline-change", `M${index} 0v${height}`);
  }
  // The outline is wider than a narrow column, so that it does not hide it.
  const margin = Math.min(1 - (MIN_SELECTION_WIDTH_PX * range.slotCount) / view.plotWidth, 0);
  if (range.includes(view.index)) overlay.addBar("selection", view.index, 0, height, margin);
  const findColumn = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const columnWidth = box.width / range.slotCount;
    const index = range.start + Math.floor((event.clientX - box.left) / columnWidth);
    if (!range.includes(index)) return null;
    const radius = Math.floor(SNAP_DISTANCE_PX / columnWidth);
    return range.indices
      .filter((other) => Math.abs(other - index) <= radius)
      .reduce((best, other) => (getWeight(other) > getWeight(best) ? other : best), index);
  };
  const attributes = {
    class: "plot",
    role: "img",
    "aria-label": label,
    viewBox: `${range.start} 0 ${range.slotCount} ${height}`,
    preserveAspectRatio: "none",
    style: { height: `${height}px` },
    onpointermove(event) {
      const index = findColumn(event);
      if (index === null || event.pointerType === "touch") return hideTooltip();
      showTooltip(event, timeline.columns[index].label, describe(index));
    },
    onpointerleave: hideTooltip,
    onclick(event) {
      const index = findColumn(event);
      if (index !== null) select(index);
    },
  };
  return createSvgElement("svg", attributes, shapes, overlay.createPaths());
}

/** Lay out a plot between its name and its value, aligned with every other plot. */
function createPlotRow(name, plot, value, className = "") {
  return createElement(
    "div",
    { class: `row ${className}` },
    createElement("div", { class: "name" }, name),
    createElement("div", { class: "track" }, plot),
    createElement("div", { class: "value" }, value),
  );
}

function getBarGap(view) {
  return view.plotWidth / view.range.slotCount >= 5 ? 0.12 : 0;
}

/** Label the columns where a year, month, day or hour begins, coarsest first, as space allows. */
function createTimeAxis(view) {
  const { range, timeline } = view;
  const columnWidth = view.plotWidth / range.slotCount;
  const ticks = [];
  const addTick = (index, text) => {
    const left = (index - range.start) * columnWidth;
    const right = left + 6.5 * text.length + 12;
    const isFree = ticks.every((tick) => right <= tick.left || left >= tick.right);
    if (isFree && right <= view.plotWidth + 12) ticks.push({ left, right, text });
  };
  const times = timeline.columns.map((column) => column.local_time);
  if (timeline.is_chronological) {
    for (const length of TICK_PREFIX_LENGTHS) {
      const starts = range.indices.filter(
        (index) => index && times[index].slice(0, length) !== times[index - 1].slice(0, length),
      );
      for (const index of starts) addTick(index, formatTick(times[index], length));
      if (ticks.length * 150 > view.plotWidth) break;
    }
    for (const length of [10, 7]) addTick(range.start, formatTick(times[range.start], length));
  } else {
    for (const index of range.indices) addTick(index, timeline.columns[index].label.slice(0, 16));
  }
  const labels = ticks.map(({ left, text }) =>
    createElement("span", { style: { left: `${(100 * left) / view.plotWidth}%` } }, text),
  );
  return createPlotRow(null, createElement("div", { class: "axis" }, labels), null, "axis-row");
}

function formatTick(localTime, prefixLength) {
  const month = MONTH_NAMES[localTime.slice(5, 7) - 1];
  const day = `${Number(localTime.slice(8, 10))} ${month}`;
  const clock = localTime.slice(11);
  return { 4: localTime.slice(0, 4), 7: month, 10: day }[prefixLength] ?? clock;
}

function showTooltip(event, title, lines) {
  const tooltip = getElement("tooltip");
  const rows = lines.filter(Boolean).map((line) => createElement("div", {}, line));
  setChildren(tooltip, createElement("b", {}, title), rows).hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsRight = event.clientX + width + 32 < innerWidth;
  const left = fitsRight ? event.clientX + 14 : Math.max(event.clientX - width - 14, 0);
  tooltip.style.left = `${left}px`;
  tooltip.style.top = `${clamp(event.clientY + 14, 0, innerHeight - height - 4)}px`;
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}
