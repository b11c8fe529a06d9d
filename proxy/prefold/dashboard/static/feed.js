import { Refused } from "./api.js";

const SLOW_MS = 2000;
const GIVE_UP_MS = 120_000;
const RETRY_MS = 3000;
const STILL_WAITING = "The proxy has not answered yet. Still waiting.";

/** Keeps one part of the page true to a query. What answered another query is never left in view. */
export class Feed {
  #query = null;
  #loading = null;
  #retry = null;

  /** `load(query, signal)` gets the data, `draw(data)` shows it in `box`, and `report(text)` tells of trouble. */
  constructor(box, { load, draw, report }) {
    Object.assign(this, { box, load, draw, report });
  }

  show(query) {
    if (JSON.stringify(query) === JSON.stringify(this.#query)) return;
    this.stop();
    this.#query = query;
    this.#fetch();
  }

  /** Never overtakes an answer that is on its way, however slow. */
  refresh() {
    if (this.#query && !this.#loading) this.#fetch();
  }

  stop() {
    this.#loading?.abort();
    clearTimeout(this.#retry);
    this.#query = this.#loading = null;
    this.box.ariaBusy = "true";
    this.report("");
  }

  async #fetch() {
    clearTimeout(this.#retry);
    const loading = (this.#loading = new AbortController());
    const isCurrent = () => !loading.signal.aborted;
    const slow = setTimeout(() => isCurrent() && this.report(STILL_WAITING), SLOW_MS);
    try {
      const data = await this.load(this.#query, AbortSignal.any([loading.signal, AbortSignal.timeout(GIVE_UP_MS)]));
      if (isCurrent()) this.#arrived(data);
    } catch (error) {
      if (isCurrent()) this.#failed(error);
    } finally {
      clearTimeout(slow);
      if (isCurrent()) this.#loading = null;
    }
  }

  #arrived(data) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(this.box, true);
    const isStale = this.box.ariaBusy === "true";
    this.box.ariaBusy = "false";
    this.report("");
    if (isStale || !isSelected) this.draw(data);
  }

  #failed(error) {
    if (!(error instanceof Refused)) throw error;
    const mayPass = !(error.status >= 400 && error.status < 500);
    this.report(mayPass ? `${error.message} Trying again shortly.` : error.message);
    if (mayPass) this.#retry = setTimeout(() => this.refresh(), RETRY_MS);
  }
}
