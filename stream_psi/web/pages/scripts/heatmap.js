// Every feature by result column, the strip that zooms into them, and the incident table.

const ROW_HEIGHT = 26;
// A status has a shape as well as a colour: the top and height of each of its bands.
const STATUS_BANDS = {
  stable: [[23, 3]],
  warn: [[16, 10]],
  page: [[7, 19]],
  inconclusive: [
    [7, 2],
    [12.7, 2],
    [18.3, 2],
    [24, 2],
  ],
  withheld: [[16, 1]],
};
const STATUS_WEIGHTS = { page: 4, warn: 3, inconclusive: 2, stable: 1 };
const LEVEL_NAMES = [null, "warn", "page"];
const FOLDED_INCIDENT_COUNT = 8;

/** Orders cells by status, then by PSI. */
function getSeverity(feature, index) {
  const psi = Number(feature.psi[index]) || 0;
  return (STATUS_WEIGHTS[feature.status[index]] ?? 0) + psi / (1 + psi);
}

function getTotalDrift(feature) {
  const weights = feature.status.map((status) => ({ page: 1, warn: 0.25 })[status] ?? 0);
  return computeSum(weights);
}

function sortFeatures(features, order, index) {
  const getSortKey = {
    total(feature) {
      const lastIndex = feature.status.length - 1;
      const isPaging = feature.status[lastIndex] === "page";
      return 1e6 * isPaging + getTotalDrift(feature) + getSeverity(feature, lastIndex) / 100;
    },
    psi: (feature) => getSeverity(feature, index),
    importance: (feature) => -(feature.rank ?? features.length),
    name: () => 0,
  }[order];
  const keys = new Map(features.map((feature) => [feature, getSortKey(feature)]));
  return features.toSorted(
    (a, b) => keys.get(b) - keys.get(a) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
}

function describeCell(feature, index) {
  const status = feature.status[index];
  if (!status) return [`${feature.name} is not in this baseline`];
  const level = LEVEL_NAMES[feature.raised_level[index]];
  const score = status !== "withheld" && `PSI ${feature.psi[index]} `;
  return [
    [createName(feature.name), ": ", score, createBadge(status)],
    level && `Raised the alert to ${level}`,
  ];
}

function createFeatureRow(view, feature) {
  const paths = new PathBuilder();
  const gap = getBarGap(view);
  paths.add("tile", `M${view.range.start} 7h${view.range.length}v19H${view.range.start}z`);
  for (const status of ["withheld", "stable", "inconclusive", "warn", "page"]) {
    for (const index of view.range.indices.filter((index) => feature.status[index] === status)) {
      for (const band of STATUS_BANDS[status]) paths.addBar(status, index, ...band, gap);
      if (feature.raised_level[index] === 2) paths.addDot("crossing", index, 3.5);
    }
  }
  const plot = createPlot(view, ROW_HEIGHT, paths.createPaths(), {
    label: `${feature.name} by window`,
    describe: (index) => describeCell(feature, index),
    getWeight: (index) => getSeverity(feature, index),
    select: (index) => view.selectColumn(index, { feature: feature.name }),
  });
  const detail = view.report.features[feature.name];
  const name = [
    view.createLink({ feature: feature.name }, createName(feature.name)),
    detail?.tags.map((tag) => [" ", createBadge("tag", tag)]),
    detail?.summary && createElement("small", { title: detail.summary }, detail.summary),
  ];
  const value = detail && [
    createElement("span", { class: "psi" }, detail.psi),
    createBadge(detail.status),
  ];
  return createPlotRow(
    name,
    plot,
    value,
    feature === view.feature ? "feature selected" : "feature",
  );
}

function createVolumeRow(view) {
  const { columns } = view.timeline;
  const maxRowCount = Math.max(1, ...view.range.indices.map((index) => columns[index].row_count));
  const paths = new PathBuilder();
  for (const index of view.range.indices) {
    const height = (22 * columns[index].row_count) / maxRowCount;
    paths.addBar("volume", index, ROW_HEIGHT - height, height, getBarGap(view));
  }
  const plot = createPlot(view, ROW_HEIGHT, paths.createPaths(), {
    label: "Rows by window",
    describe: (index) => [`Rows: ${formatInteger(columns[index].row_count)}`],
  });
  return createPlotRow("Rows", plot, formatInteger(columns[view.index].row_count), "secondary");
}

/** The whole history at a glance. Dragging selects the visible range, and a click moves it. */
function createRangeSelector(view) {
  const { features, columns } = view.timeline;
  const paths = new PathBuilder();
  const countStatus = (status, index) =>
    computeSum(features.map((feature) => Number(feature.status[index] === status)));
  const counts = columns.map((_, index) => [
    countStatus("page", index),
    countStatus("warn", index),
  ]);
  const unit = 26 / Math.max(1, ...counts.map(computeSum));
  counts.forEach(([pageCount, warnCount], index) => {
    paths.addBar("warn", index, 28 - unit * (pageCount + warnCount), unit * warnCount);
    paths.addBar("page", index, 28 - unit * pageCount, unit * pageCount);
  });
  const brush = createSvgElement("rect", { class: "brush", y: 0.5, height: 27 });
  const moveBrush = (x, width) => initializeElement(brush, { x, width }, []);
  moveBrush(view.range.start, view.range.length);
  let dragStart = null;
  const getDraggedRange = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const x = clamp((event.clientX - box.left) / box.width, 0, 1) * columns.length;
    dragStart ??= x;
    return [Math.min(x, dragStart), Math.abs(x - dragStart)];
  };
  const attributes = {
    class: "range-selector",
    role: "img",
    "aria-label": "Drifting features over the whole history",
    viewBox: `0 0 ${columns.length} 28`,
    preserveAspectRatio: "none",
    onpointerdown(event) {
      event.currentTarget.setPointerCapture(event.pointerId);
      dragStart = null;
      getDraggedRange(event);
    },
    onpointermove: (event) => dragStart !== null && moveBrush(...getDraggedRange(event)),
    onpointerup(event) {
      const [start, length] = getDraggedRange(event);
      const isClick = length < columns.length / 80;
      view.setRange(
        isClick
          ? ColumnRange.centerOn(start, view.range.length, columns.length)
          : new ColumnRange(start, length, columns.length),
      );
    },
  };
  const svg = createSvgElement("svg", attributes, paths.createPaths(), brush);
  const span = `${columns[view.range.start].label} – ${columns[view.range.end - 1].label}`;
  const hint = view.range.length === columns.length ? " Drag to zoom." : "";
  return [svg, createElement("small", {}, `${span}.${hint}`)];
}

function renderHeatmap(view, features) {
  const isSingleColumn = view.timeline.columns.length === 1;
  getElement("explorer").classList.toggle("single-column", isSingleColumn);
  setChildren(getElement("heatmap-head"), createTimeAxis(view), createVolumeRow(view));
  const rows = features.map((feature) => createFeatureRow(view, feature));
  setChildren(getElement("heatmap-rows"), rows.length ? rows : "No feature matches the filter.");
}

function renderIncidents(view) {
  const { incidents, incident_summary: summary } = view.timeline;
  const createIncidentTable = (subset) =>
    createTable(
      ["Paged at", "Duration", "Features", ">Peak PSI"],
      subset.map(({ query, label, duration, features, peak_psi }) => [
        view.createLink(query, createName(label)),
        duration,
        features,
        peak_psi,
      ]),
    );
  const scope = view.isLive && ` in the ${view.state.window} window`;
  const folded = incidents.slice(FOLDED_INCIDENT_COUNT);
  // Rendering again would close the folded part and lose the reader's position in it.
  const wasOpen = getElement("incidents").querySelector("details")?.open;
  setSection(
    "incidents",
    ["Incidents ", createElement("small", {}, summary, scope)],
    summary && !incidents.length && createElement("p", {}, "No alert reached the page level."),
    incidents.length > 0 && createIncidentTable(incidents.slice(0, FOLDED_INCIDENT_COUNT)),
    folded.length > 0 &&
      createElement(
        "details",
        { open: wasOpen && "" },
        createElement("summary", {}, `${formatInteger(folded.length)} earlier`),
        createIncidentTable(folded),
      ),
  );
}
