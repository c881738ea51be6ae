// The explorer's state and navigation. The URL holds the selection: the query string when it is
// served, and the fragment in a file.

const STATE_FIELDS = ["window", "segment", "feature", "period", "end", "baseline"];
const MIN_TOUCH_TARGET_PX = 24;
const DEFAULT_ROW_LIMIT = 100;
const NARROW_SCREEN = matchMedia("(max-width: 699px)");
const TWO_PANE_SCREEN = matchMedia("(min-width: 1100px)");

class Explorer {
  #config;
  #source;
  #state;
  #view = null; // What is on screen.
  #timelineQuery = null;
  #range = null;
  #rowLimit = DEFAULT_ROW_LIMIT;
  #renderCount = 0;

  /** `config` has the `monitor` (null in a file), its `windows` and the initial `state`. */
  constructor(config, source) {
    this.#config = config;
    this.#source = source;
    // The server has already applied the query string, and found the window behind an alert.
    this.#state = config.monitor ? config.state : this.#parseFragment();
    if (config.monitor) history.replaceState(this.#state, "");
    this.#addListeners();
  }

  async refresh() {
    this.#source.clearCache();
    if (this.#timelineQuery && !this.#state.period) this.#timelineQuery = null;
    await this.render();
  }

  async render() {
    const renderIndex = ++this.#renderCount;
    const root = getElement("explorer");
    root.ariaBusy = "true";
    let message = null;
    try {
      const data = await this.#loadData({ ...this.#state });
      if (renderIndex !== this.#renderCount) return;
      if (data.result) preserveScrollPosition(() => this.#draw(data));
      else message = data.timeline.notes.join(" ");
    } catch (error) {
      if (renderIndex !== this.#renderCount) return;
      message = `Cannot load the results: ${error.message}`;
    }
    this.#renderWindowTabs();
    setSection("explorer-message", null, message);
    root.classList.toggle("empty", message !== null);
    root.ariaBusy = "false";
  }

  async #loadData(state) {
    const timeline = await this.#loadTimeline(state);
    if (!timeline.columns.length) return { timeline };
    const index = findColumnIndex(timeline.columns, state);
    const feature =
      timeline.features.find(({ name }) => name === state.feature) ??
      sortFeatures(timeline.features, "psi", index)[0];
    const { period, end } = timeline.columns[index];
    const resultQuery = { window: state.window, period, end, baseline: state.baseline };
    const [result, report, series] = await Promise.all([
      this.#source.load("result", resultQuery),
      this.#source.load("report", { ...resultQuery, segment: state.segment }),
      this.#source.load("series", { ...this.#timelineQuery, feature: feature.name }),
    ]);
    Object.setPrototypeOf(report.features, null); // Its keys are the user's feature names.
    return { state, timeline, index, feature, result, report, series };
  }

  /** The service returns a bounded number of results around one. Move them at either end. */
  async #loadTimeline(state) {
    const { window, segment, period, end } = state;
    if (this.#timelineQuery?.window === window) {
      this.#timelineQuery = { ...this.#timelineQuery, segment };
      const timeline = await this.#source.load("timeline", this.#timelineQuery);
      const index = findColumnIndex(timeline.columns, state);
      const needsEarlier = index === 0 && timeline.has_earlier;
      const needsLater = index === timeline.columns.length - 1 && timeline.has_later;
      if (!needsEarlier && !needsLater) return timeline;
      this.#range = null;
    }
    this.#timelineQuery = { window, segment, period, end };
    return this.#source.load("timeline", this.#timelineQuery);
  }

  #draw({ series, ...data }) {
    const root = getElement("explorer");
    root.classList.remove("empty");
    root.classList.toggle("feature-view", Boolean(data.state.feature));
    const plotWidth = getElement("width-probe").clientWidth;
    const view = {
      ...data,
      isLive: Boolean(this.#config.monitor),
      plotWidth,
      chartWidth: getElement("chart-width-probe").clientWidth,
      createLink: (changes, label) => this.#createLink(changes, label),
      selectColumn: (index, changes) => this.#selectColumn(index, changes),
      setRange: (range) => this.#setRange(range),
    };
    view.range = this.#range = this.#chooseRange(view);
    this.#view = view;
    const focusedUrl = document.activeElement.getAttribute("href");
    this.#renderControls(view);
    renderResultSummary(view);
    const pattern = getElement("feature-filter").value.toLowerCase();
    const features = sortFeatures(
      view.timeline.features.filter(({ name }) => name.toLowerCase().includes(pattern)),
      getElement("feature-order").value,
      view.index,
    );
    renderHeatmap(view, features.slice(0, this.#rowLimit));
    const showAll = setChildren(
      getElement("show-all"),
      `Show all ${formatInteger(features.length)}`,
    );
    showAll.hidden = features.length <= this.#rowLimit;
    renderFeatureDetail(view, series);
    renderCharts(view, series);
    renderIncidents(view);
    hideTooltip();
    const links = [...root.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === focusedUrl)?.focus({ preventScroll: true });
  }

  /** Keep the zoom level, and scroll the range only when the selection leaves it. */
  #chooseRange({ timeline, index, state, chartWidth }) {
    const totalCount = timeline.columns.length;
    const previous = this.#view?.state.window === state.window ? this.#range : null;
    if (!previous) {
      const length = NARROW_SCREEN.matches
        ? Math.floor(chartWidth / MIN_TOUCH_TARGET_PX)
        : totalCount;
      return ColumnRange.centerOn(index, length, totalCount);
    }
    const showedAll = previous.length === previous.totalCount && !NARROW_SCREEN.matches;
    const range = new ColumnRange(
      previous.start,
      showedAll ? totalCount : previous.length,
      totalCount,
    );
    return range.includes(index) ? range : ColumnRange.centerOn(index, range.length, totalCount);
  }

  #setRange(range) {
    this.#range = range;
    const { index } = this.#view;
    this.#selectColumn(range.includes(index) ? index : range.indices[range.length >> 1]);
  }

  #zoom(factor) {
    const { index, range } = this.#view;
    this.#setRange(ColumnRange.centerOn(index, range.length * factor, range.totalCount));
  }

  #selectColumn(index, changes = {}) {
    const column = this.#view?.timeline.columns[index];
    if (column) this.#navigate({ period: column.period, end: column.end, ...changes });
  }

  /** Step from the state and not from the screen, so that quick repeats all count. */
  #step(offset) {
    if (!this.#view) return;
    this.#selectColumn(findColumnIndex(this.#view.timeline.columns, this.#state) + offset);
  }

  async #navigate(changes) {
    const previous = this.#state;
    const state = (this.#state = this.#mergeState(changes));
    const isNewView = ["window", "segment", "feature"].some(
      (name) => state[name] !== previous[name],
    );
    history[isNewView ? "pushState" : "replaceState"](state, "", this.#formatUrl(state));
    await this.render();
    // With one pane, the feature view and the heat map replace each other.
    if (!TWO_PANE_SCREEN.matches && state.feature !== previous.feature) {
      const selectedRow = !state.feature && document.querySelector(".row.selected");
      if (selectedRow) selectedRow.scrollIntoView({ block: "center" });
      else getElement("explorer").scrollIntoView();
    }
  }

  #mergeState(changes) {
    return { ...this.#state, baseline: null, ...changes };
  }

  #formatUrl(state) {
    const { monitor } = this.#config;
    if (!monitor) return `#${encodeQuery(state)}`;
    // Without `newest`, a feature's URL opens the window behind its alert.
    const newest = state.feature && !state.end ? 1 : null;
    return `?${encodeQuery({ monitor, ...state, newest })}`;
  }

  #parseFragment() {
    const query = new URLSearchParams(location.hash.slice(1));
    if (!query.has("window")) return this.#config.state;
    return Object.fromEntries(STATE_FIELDS.map((name) => [name, query.get(name)]));
  }

  #createLink(changes, label, attributes = {}) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#navigate(changes);
    };
    const href = this.#formatUrl(this.#mergeState(changes));
    return createElement("a", { href, onclick, ...attributes }, label);
  }

  #renderWindowTabs() {
    const { windows } = this.#config;
    const tabs = windows.map((window) =>
      this.#createLink({ window, period: null }, createName(window), {
        "aria-current": window === this.#state.window && "page",
      }),
    );
    setSection("window-tabs", null, windows.length > 1 && tabs);
  }

  #renderControls(view) {
    const { timeline, index, range, result, state } = view;
    const lastIndex = timeline.columns.length - 1;
    setChildren(getElement("period"), createName(timeline.columns[index].label));
    getElement("earlier").disabled = index === 0;
    getElement("later").disabled = index === lastIndex;
    getElement("latest").disabled = index === lastIndex;
    getElement("zoom-in").disabled = range.length <= MIN_SLOT_COUNT;
    getElement("zoom-out").disabled = range.length === range.totalCount;
    getElement("zoom").hidden = range.totalCount <= MIN_SLOT_COUNT;
    setChildren(getElement("range"), createRangeSelector(view));
    const options = result.segments.map(({ name, status }) => {
      const worstStatus = ["page", "warn"].find((candidate) => status.includes(candidate));
      const suffix = worstStatus ? ` (${worstStatus})` : "";
      const label = (name === "all" ? "All rows" : name) + suffix;
      return createElement(
        "option",
        { value: name, selected: name === state.segment && "" },
        label,
      );
    });
    setChildren(getElement("segment"), options).hidden = options.length < 2;
    getElement("importance-order").hidden = timeline.features.every(({ rank }) => rank === null);
  }

  #addListeners() {
    const clickHandlers = {
      earlier: () => this.#step(-1),
      later: () => this.#step(1),
      latest: () => this.#navigate({ period: null, end: null }),
      "zoom-in": () => this.#zoom(1 / 2),
      "zoom-out": () => this.#zoom(2),
      "all-features": () => this.#navigate({ feature: null }),
      "show-all": () => {
        this.#rowLimit = Infinity;
        this.render();
      },
    };
    for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).onclick = handler;
    getElement("segment").onchange = (event) => this.#navigate({ segment: event.target.value });
    getElement("feature-filter").oninput = () => this.render();
    getElement("feature-order").onchange = () => this.render();
    addEventListener("keydown", (event) => {
      const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
      if (offset && !hasModifier && !event.target.matches("input, select")) this.#step(offset);
    });
    addEventListener("popstate", (event) => {
      this.#state = event.state ?? this.#parseFragment();
      this.render();
    });
    let width = innerWidth; // A phone's address bar changes only the height, at each scroll.
    addEventListener("resize", () => {
      if (width !== innerWidth) this.render();
      width = innerWidth;
    });
  }
}

/** Keep the section at the centre of the screen in place while the sections above it resize. */
function preserveScrollPosition(update) {
  const anchor = document.elementFromPoint(innerWidth / 3, innerHeight / 2)?.closest("section");
  const top = anchor?.getBoundingClientRect().top;
  update();
  if (scrollY > 0 && anchor?.offsetParent) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

/** The column that `state` names; else the first that ends at or after it; else the latest. */
function findColumnIndex(columns, { period, end }) {
  if (end === null) return columns.length - 1;
  const exactIndex = columns.findIndex((column) => column.period === period && column.end === end);
  const periodIndex = columns.findIndex((column) => column.period === period);
  const nextIndex = columns.findIndex((column) => Number(column.end) >= Number(end));
  return [exactIndex, periodIndex, nextIndex].find((index) => index >= 0) ?? columns.length - 1;
}
