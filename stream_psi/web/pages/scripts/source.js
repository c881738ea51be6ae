// Where the explorer's resources come from. web/explorer/resources.py defines them.

/** Resources from the service, cached until the next refresh. */
class HttpSource {
  #monitor;
  #responses = new Map();

  constructor(monitor) {
    this.#monitor = monitor;
  }

  load(resource, query) {
    const url = `explorer/${resource}?${encodeQuery({ monitor: this.#monitor, ...query })}`;
    if (!this.#responses.has(url)) this.#responses.set(url, this.#fetch(url));
    return this.#responses.get(url);
  }

  clearCache() {
    this.#responses.clear();
  }

  async #fetch(url) {
    try {
      const response = await fetch(url);
      const body = await response.json();
      if (!response.ok) throw new Error(body.error);
      return body;
    } catch (error) {
      this.#responses.delete(url);
      throw error;
    }
  }
}

/** Resources embedded in the file: base64 of gzip of lines, each a JSON key, a tab and a value. */
class EmbeddedSource {
  static KEY_FIELDS = {
    timeline: ["window", "segment"],
    series: ["window", "segment", "feature"],
    result: ["window", "period", "end"],
    report: ["window", "period", "end", "segment"],
  };
  #valuesByKey;

  constructor(base64) {
    this.#valuesByKey = this.#decode(base64);
  }

  async load(resource, query) {
    const key = [resource, ...EmbeddedSource.KEY_FIELDS[resource].map((name) => query[name])];
    const value = (await this.#valuesByKey).get(JSON.stringify(key));
    if (!value) throw new Error(`the file has no ${key.join(" ")}`);
    return JSON.parse(value);
  }

  async #decode(base64) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    const text = await new Response(stream).text();
    return new Map(text.split("\n").map((line) => line.split("\t")));
  }
}

function encodeQuery(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
}
