// Element builders. render.py concatenates the scripts into one module, so they share a scope.
// Data reaches the document only as text nodes and attribute values, never as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
// Control characters are invisible, and a bidirectional override reverses the text after it.
const INVISIBLE_CHARACTERS = /[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const STATUS_LABELS = { withheld: "no score" };

function escapeInvisible(text) {
  return String(text).replace(
    INVISIBLE_CHARACTERS,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Replace the children of `parent`. Arrays are flattened; null, false and "" are skipped. */
function setChildren(parent, ...children) {
  const nodes = children.flat(Infinity).filter((child) => child || child === 0);
  parent.replaceChildren(
    ...nodes.map((child) => (child instanceof Node ? child : escapeInvisible(child))),
  );
  return parent;
}

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

function createElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Isolate a name from the user's data, so that its text direction affects nothing else. */
function createName(text) {
  return createElement("bdi", {}, text);
}

function createBadge(status, label = STATUS_LABELS[status] ?? status) {
  return createElement("span", { class: `badge ${status}` }, label);
}

function createNotes(notes) {
  return notes.map((note) => createElement("p", { class: "note" }, note));
}

/** `entries` are [term, description] pairs. */
function createDefinitionList(className, entries) {
  const items = entries.map(([term, description]) =>
    createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, description)),
  );
  return createElement("dl", { class: className }, items);
}

/** A heading that starts with ">" marks a right-aligned column. */
function createTable(headings, rows) {
  const createRow = (tag, cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell, index) =>
        createElement(tag, { class: headings[index].startsWith(">") && "number" }, cell),
      ),
    );
  const labels = headings.map((heading) => heading.replace(/^>/, ""));
  return createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", labels)),
    createElement(
      "tbody",
      {},
      rows.map((cells) => createRow("td", cells)),
    ),
  );
}

function getElement(id) {
  return document.getElementById(id);
}

/** Fill the section with this id, and hide it if there is no content. */
function setSection(id, heading, ...content) {
  const section = setChildren(getElement(id), content);
  section.hidden = !section.hasChildNodes();
  if (heading) section.prepend(createElement("h2", {}, heading));
}

function formatInteger(value) {
  return value.toLocaleString("en-US");
}

/** The same rule as `format_percent` in drift/formatting.py. */
function formatPercent(share) {
  if (!Number.isFinite(share)) return "-";
  if (share > 0 && share <= 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  return `${(100 * share).toFixed(1)}%`;
}

function computeSum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function clamp(value, min, max) {
  return Math.max(min, Math.min(value, max));
}
