// Starts the explorer, if the document has one, and keeps a served document up to date.

const REFRESH_INTERVAL_MS = 30_000;

function createExplorer() {
  const configElement = getElement("explorer-config");
  if (!configElement) return null;
  const config = JSON.parse(configElement.textContent);
  const source = config.monitor
    ? new HttpSource(config.monitor)
    : new EmbeddedSource(getElement("explorer-data").textContent);
  return new Explorer(config, source);
}

function filterMonitors() {
  const terms = getElement("monitor-filter")?.value.toLowerCase().split(" ") ?? [];
  for (const element of document.querySelectorAll("[data-search]")) {
    element.hidden = !terms.every((term) => element.dataset.search.toLowerCase().includes(term));
  }
}

/** Replace each part marked `data-refresh` in place, which keeps the scroll position. */
async function refreshDocument(url, explorer) {
  const previousVersion = getElement("status")?.dataset.version;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(REFRESH_INTERVAL_MS) });
    const current = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const element of document.querySelectorAll("[data-refresh]")) {
      const replacement = current.getElementById(element.id);
      if (!replacement) throw new Error(`the response has no element with id ${element.id}`);
      for (const { id, open } of element.querySelectorAll("details[id]")) {
        current.getElementById(id)?.toggleAttribute("open", open);
      }
      element.replaceWith(replacement);
    }
    getElement("offline").hidden = true;
  } catch {
    getElement("offline").hidden = false;
    return;
  }
  filterMonitors();
  if (!explorer) return;
  const isEmpty = getElement("explorer").classList.contains("empty");
  if (isEmpty || getElement("status").dataset.version !== previousVersion) await explorer.refresh();
}

const explorer = createExplorer();
explorer?.render();
getElement("monitor-filter")?.addEventListener("input", filterMonitors);
if (document.querySelector("[data-refresh]")) {
  const url = location.href;
  const refreshIfVisible = () => document.hidden || refreshDocument(url, explorer);
  setInterval(refreshIfVisible, REFRESH_INTERVAL_MS);
  document.addEventListener("visibilitychange", refreshIfVisible);
}
