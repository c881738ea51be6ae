// The selected result, and the selected feature in it. All sentences come from the server's data.

const MAX_SEGMENT_ROWS = 12;
const MAX_RELATED_FEATURES = 6;

function renderResultSummary(view) {
  const { result, report } = view;
  const statuses = Object.values(report.features).map((feature) => feature.status);
  const badges = ["page", "warn", "inconclusive", "withheld", "stable"].map((status) => {
    const count = statuses.filter((other) => other === status).length;
    const label = `${STATUS_LABELS[status] ?? status}: ${formatInteger(count)}`;
    return count > 0 && [createBadge(status, label), " "];
  });
  setChildren(
    getElement("result"),
    createElement("p", {}, badges, createElement("span", { class: "quiet" }, report.summary)),
    createNotes(view.timeline.notes),
  );
  const alternatives = result.alternatives.map(({ baseline, label }) =>
    createElement("p", {}, view.createLink({ baseline }, label)),
  );
  setSection(
    "window-detail",
    "This window",
    createDefinitionList("facts", [...report.facts, ...result.facts]),
    alternatives,
  );
}

/** Links from the selected column to the feature's latest result and its last page. */
function createTimeLinks(view) {
  const { feature, timeline, index } = view;
  const createColumnLink = (other) => {
    const { period, end, label } = timeline.columns[other];
    return view.createLink({ period, end }, createName(label));
  };
  const entries = [];
  const pageIndex = feature.raised_level.findLastIndex(
    (level, other) => level === 2 && other <= index,
  );
  if (pageIndex >= 0 && pageIndex !== index)
    entries.push(["Last page", createColumnLink(pageIndex)]);
  const lastIndex = timeline.columns.length - 1;
  if (view.isLive && index < lastIndex && !timeline.has_later && feature.status[lastIndex]) {
    const score = feature.status[lastIndex] !== "withheld" && `PSI ${feature.psi[lastIndex]} `;
    const badge = createBadge(feature.status[lastIndex]);
    entries.push(["Latest", [createColumnLink(lastIndex), ": ", score, badge]]);
  }
  return entries;
}

function createRelatedFeatures(view) {
  const related = Object.entries(view.report.features)
    .filter(([name, detail]) => detail.has_drifted && name !== view.feature.name)
    .toSorted(([, a], [, b]) => b.psi - a.psi);
  const links = related
    .slice(0, MAX_RELATED_FEATURES)
    .map(([feature, detail], index) => [
      index > 0 && ", ",
      view.createLink({ feature }, createName(feature)),
      ` ${detail.psi}`,
    ]);
  const omittedCount = related.length - links.length;
  return links.length
    ? [["Other drift", [links, omittedCount > 0 && ` and ${omittedCount} more`]]]
    : [];
}

function renderFindings(view, detail) {
  const { feature, state } = view;
  const location = [state.window, view.timeline.columns[view.index].label]
    .concat(state.segment === "all" ? [] : state.segment)
    .filter(Boolean);
  const heading = [
    createElement("h2", {}, createName(feature.name), " ", detail && createBadge(detail.status)),
    createElement("p", { class: "location quiet" }, location.join(" · ")),
  ];
  if (!detail) {
    const note = createNotes(["The baseline of this window does not have this feature."]);
    return setSection("findings", null, heading, note);
  }
  heading[0].append(...detail.tags.flatMap((tag) => [" ", createBadge("tag", tag)]));
  const score = [
    createElement("b", { class: "figure" }, detail.psi),
    createElement("small", {}, detail.thresholds),
  ];
  const findings = detail.findings.map(([term, lines]) => [
    term,
    lines.map((line) => createElement("p", {}, line)),
  ]);
  const anchor = { page: "featuredrifthigh", warn: "featuredriftmoderate" }[detail.status];
  const runbookLink = createElement("a", { href: `runbook#${anchor}` }, "Likely causes and fixes");
  setSection(
    "findings",
    null,
    heading,
    createDefinitionList("findings", [
      ["PSI", score],
      ...findings,
      ...createRelatedFeatures(view),
      ...createTimeLinks(view),
      ...(view.isLive && anchor ? [["Runbook", runbookLink]] : []),
    ]),
    createNotes([...view.result.warnings, ...detail.warnings]),
  );
}

function renderCause(cause) {
  setSection(
    "cause",
    "Cause",
    cause && [
      createElement("p", { class: "conclusion" }, cause.summary),
      cause.slices.length > 0 && createTable(["Slice", "Change", ">Share of drift"], cause.slices),
      createDefinitionList("findings", cause.facts),
    ],
  );
}

function createShareBar(className, count, share, maxShare) {
  const width = `${share > 0 ? Math.max((100 * share) / maxShare, 0.5) : 0}%`;
  return createElement(
    "span",
    { class: `share ${className}` },
    createElement("span", {}, createElement("span", { class: "bar", style: { width } })),
    createElement("span", { class: "percent" }, formatPercent(share)),
    createElement("small", { class: "count" }, formatInteger(count)),
  );
}

function createBinTable(view, bins, colors) {
  const computeShares = (counts) => {
    const total = computeSum(counts.filter((_, index) => index !== bins.excluded_index));
    return counts.map((count, index) => (index === bins.excluded_index ? NaN : count / total));
  };
  const referenceShares = computeShares(bins.reference_counts);
  const shares = computeShares(bins.counts);
  const maxShare = Math.max(...[...referenceShares, ...shares].filter(Number.isFinite));
  const rows = bins.labels.map((label, index) =>
    createElement(
      "tr",
      { class: bins.top_indices.includes(index) && "top-bin" },
      createElement(
        "th",
        { scope: "row" },
        colors && createSwatch(colors.get(label)),
        createName(label),
      ),
      createElement(
        "td",
        {},
        createShareBar("reference", bins.reference_counts[index], referenceShares[index], maxShare),
        createShareBar("current", bins.counts[index], shares[index], maxShare),
      ),
      createElement("td", { class: "number" }, bins.contributions[index]),
    ),
  );
  const legend = [
    ["reference", view.result.reference_label],
    ["current", "current"],
  ].map(([side, label]) =>
    createElement("span", {}, createElement("span", { class: `key ${side}` }), label),
  );
  const head = createElement(
    "tr",
    {},
    createElement("th", {}, "Bin"),
    createElement("th", {}, legend),
    createElement("th", { class: "number", title: "Contribution to PSI" }, "Contribution"),
  );
  return createElement(
    "table",
    { class: "bins" },
    createElement("thead", {}, head),
    createElement("tbody", {}, rows),
  );
}

function createSegmentTable(view) {
  const { segments, feature_names: featureNames } = view.result;
  const featureIndex = featureNames.indexOf(view.feature.name);
  if (segments.length < 2 || featureIndex < 0) return null;
  const sorted = segments.toSorted(
    (a, b) => getSeverity(b, featureIndex) - getSeverity(a, featureIndex),
  );
  const rows = sorted
    .slice(0, MAX_SEGMENT_ROWS)
    .map(({ name, row_count, psi, status }) => [
      name === view.state.segment
        ? createElement("b", {}, createName(name))
        : view.createLink({ segment: name }, createName(name)),
      formatInteger(row_count),
      psi[featureIndex],
      createBadge(status[featureIndex]),
    ]);
  const note = `The ${rows.length} with the most drift, of ${segments.length}.`;
  return [
    createTable(["Segment", ">Rows", ">PSI", ">Status"], rows),
    rows.length < segments.length && createElement("small", {}, note),
  ];
}

function renderFeatureDetail(view, series) {
  const detail = view.report.features[view.feature.name];
  const binning = view.timeline.columns.length > 1 && series.binnings[view.result.baseline];
  renderFindings(view, detail);
  renderCause(detail?.cause);
  const colors = binning ? getBinColors(binning) : null;
  setSection("bins", "Bins", detail && createBinTable(view, detail.bins, colors));
  setSection("segments", "Segments", createSegmentTable(view));
  setSection(
    "statistics",
    "Statistics",
    detail && createDefinitionList("facts", detail.statistics),
  );
}
