// One feature over time: its PSI, and the share of rows in each of its bins.

const CHART_HEIGHT = 140;
const MAX_TOOLTIP_BINS = 16;
const SPECIAL_BIN_COLORS = { "(missing)": "var(--text)", "(other)": "#aab1bd" };

/** Numeric bins get an ordered ramp, and levels get distinct hues. */
function getBinColors(binning) {
  const ordinaryLabels = binning.labels.filter(
    (label) => !Object.hasOwn(SPECIAL_BIN_COLORS, label),
  );
  const colors = ordinaryLabels.map((label, index) => {
    const fraction = index / Math.max(ordinaryLabels.length - 1, 1);
    const color = binning.is_numeric
      ? `oklch(${0.48 + 0.42 * fraction} 0.115 ${275 - 180 * fraction})`
      : `oklch(${[0.62, 0.8, 0.7][index % 3]} 0.11 ${(255 + 137.5 * index) % 360})`;
    return [label, color];
  });
  return new Map([...colors, ...Object.entries(SPECIAL_BIN_COLORS)]);
}

function createSwatch(color) {
  return createElement("span", { class: "swatch", style: { background: color } });
}

/** The scale is the square root of PSI, so that a threshold of 0.1 is visible beside a PSI of 3. */
function createPsiChart(view, points) {
  const { feature, range } = view;
  const getPsi = (index) => Number(feature.psi[index]) || 0;
  const indices = range.indices.filter((index) => points[index]);
  const lastPoint = points[indices.at(-1)] ?? { warn: 0.1, page: 0.25 };
  const peak = Math.max(0, ...indices.map(getPsi));
  const max = Math.max(peak, 1.5 * lastPoint.page);
  const getY = (psi) => 8 + (CHART_HEIGHT - 8) * (1 - Math.sqrt(Math.min(psi / max, 1)));
  const bars = new PathBuilder();
  const lines = new PathBuilder();
  for (const index of indices) {
    const top = Math.min(getY(getPsi(index)), CHART_HEIGHT - 1);
    bars.addBar(feature.status[index], index, top, CHART_HEIGHT - top, getBarGap(view));
    if (feature.raised_level[index] === 2) lines.addDot("crossing", index, top - 5);
    for (const name of ["warn", "page", "ceiling"]) {
      const value = points[index][name];
      const isContinued = range.includes(index - 1) && points[index - 1]?.[name];
      const y = getY(value);
      if (value) lines.add(`${name}-line`, isContinued ? `V${y}h1` : `M${index} ${y}h1`);
    }
  }
  // Extend the thresholds across the empty slots of a short history, up to their labels.
  for (const name of ["warn", "page"]) {
    const y = getY(lastPoint[name]);
    lines.add(`${name}-line`, `M${range.end} ${y}h${range.slotCount - range.length}`);
  }
  const plot = createPlot(view, CHART_HEIGHT, [bars.createPaths(), lines.createPaths()], {
    label: `PSI of ${feature.name} by window`,
    getWeight: (index) => getSeverity(feature, index),
    describe: (index) => [
      ...describeCell(feature, index),
      points[index]?.ceiling && `Noise ceiling ${points[index].ceiling.toFixed(3)}`,
    ],
  });
  const ticks = [];
  for (const [value, text] of [
    [lastPoint.page, `page ${lastPoint.page}`],
    [lastPoint.warn, `warn ${lastPoint.warn}`],
    [peak, `${Number(peak.toPrecision(3))}`],
    [0, "0"],
    ...[1, 4].filter((value) => value < peak).map((value) => [value, `${value}`]),
  ]) {
    const y = getY(value);
    if (ticks.every((tick) => Math.abs(tick.y - y) >= 12)) ticks.push({ y, text });
  }
  const labels = ticks.map(({ y, text }) =>
    createElement("span", { class: "y-label", style: { top: `${y}px` } }, text),
  );
  const name = [
    "PSI ",
    createElement("small", {}, "square-root scale"),
    createElement("small", {}, createElement("span", { class: "key ceiling" }), "noise ceiling"),
  ];
  return createPlotRow(name, [plot, labels], null, "chart");
}

function addStack(paths, index, counts, labels, colors, gap) {
  const unit = CHART_HEIGHT / computeSum(counts);
  let top = CHART_HEIGHT;
  counts.forEach((count, binIndex) => {
    if (!count) return;
    top -= unit * count;
    paths.addBar(colors.get(labels[binIndex]), index, top, unit * count, gap);
  });
}

function createDistributionChart(view, points, binnings) {
  const colors = Object.fromEntries(
    Object.entries(binnings).map(([id, binning]) => [id, getBinColors(binning)]),
  );
  const paths = new PathBuilder();
  for (const index of view.range.indices.filter((index) => points[index])) {
    const { counts, baseline } = points[index];
    addStack(paths, index, counts, binnings[baseline].labels, colors[baseline], getBarGap(view));
  }
  const describe = (index) => {
    if (!points[index]) return [];
    const { counts, baseline } = points[index];
    const total = computeSum(counts);
    const minCount = Math.max(counts.toSorted((a, b) => b - a)[MAX_TOOLTIP_BINS - 1] ?? 1, 1);
    const lines = binnings[baseline].labels.map((label, binIndex) => {
      const share = formatPercent(counts[binIndex] / total);
      const swatch = createSwatch(colors[baseline].get(label));
      return counts[binIndex] >= minCount && [swatch, createName(label), ` ${share}`];
    });
    return lines.reverse();
  };
  const plot = createPlot(view, CHART_HEIGHT, paths.createPaths("fill"), {
    label: `Share of rows in each bin of ${view.feature.name} by window`,
    describe,
  });
  plot.classList.add("stacked");
  const baseline = points[view.index]?.baseline ?? Object.keys(binnings)[0];
  const { baseline_counts: baselineCounts, labels } = binnings[baseline];
  const baselinePaths = new PathBuilder();
  addStack(baselinePaths, 0, baselineCounts, labels, colors[baseline], 0);
  const baselineStack = createSvgElement(
    "svg",
    { class: "baseline-stack", viewBox: `0 0 1 ${CHART_HEIGHT}`, preserveAspectRatio: "none" },
    baselinePaths.createPaths("fill"),
  );
  const caption = createElement("span", { class: "baseline-caption" }, "baseline");
  const name = ["Distribution ", createElement("small", {}, "share of rows in each bin")];
  return createPlotRow(name, [plot, baselineStack, caption], null, "chart");
}

function renderCharts(view, series) {
  const getKey = ({ period, end }) => `${end} ${period}`;
  const pointsByKey = new Map(series.points.map((point) => [getKey(point), point]));
  const points = view.timeline.columns.map((column) => pointsByKey.get(getKey(column)));
  const hasHistory = view.timeline.columns.length > 1 && series.points.length > 0;
  // The y labels beside the charts take width from them on a phone.
  const chartView = { ...view, plotWidth: view.chartWidth };
  setSection(
    "history",
    [createName(view.feature.name), " over time"],
    hasHistory && [
      createPsiChart(chartView, points),
      createTimeAxis(chartView),
      createDistributionChart(chartView, points, series.binnings),
    ],
  );
}
