import { Refused } from "./api.js";

const SLOW_MS = 2000;
const GIVE_UP_MS = 120_000;
const RETRY_MS = 3000;
const STILL_WAITING = "The proxy has not answered yet. Still waiting.";

/** Keeps one part of the page true to a query. An answer to an earlier query is never left in view. */
export class Feed {
  #query = null;
  #loading = null;
  #retry = null;
  #newest = null;
  #drawn = null;
  #restsUntil = 0;

  /**
   * `load(query, signal, previous)` gets the data, and may return `previous` if nothing has changed.
   * `draw(data)` shows it in `box`, and `report(text)` tells of trouble.
   * With `onpause`, new data waits while text in the box is selected, and `onpause(isPaused)` is called.
   * With `rest`, no refresh follows a load until that many times its duration has passed.
   */
  constructor(box, { load, draw, report, onpause, rest = 0 }) {
    Object.assign(this, { box, load, draw, report, onpause, rest });
    if (onpause) document.addEventListener("selectionchange", () => this.#present());
  }

  show(query) {
    if (JSON.stringify(query) === JSON.stringify(this.#query)) return;
    this.stop();
    this.#query = query;
    this.#fetch();
  }

  /** Does nothing while an answer is on its way, however slow that is. */
  refresh() {
    if (this.#query && !this.#loading && performance.now() >= this.#restsUntil) this.#fetch();
  }

  stop() {
    this.#loading?.abort();
    clearTimeout(this.#retry);
    this.#query = this.#loading = null;
    this.#hide();
    this.report("");
  }

  #hide() {
    this.#newest = this.#drawn = null;
    this.#restsUntil = 0;
    this.box.ariaBusy = "true";
    this.onpause?.(false);
  }

  async #fetch() {
    clearTimeout(this.#retry);
    const [loading, began] = [(this.#loading = new AbortController()), performance.now()];
    const isCurrent = () => !loading.signal.aborted;
    const slow = setTimeout(() => isCurrent() && this.report(STILL_WAITING), SLOW_MS);
    try {
      const signal = AbortSignal.any([loading.signal, AbortSignal.timeout(GIVE_UP_MS)]);
      const data = await this.load(this.#query, signal, this.#newest);
      if (isCurrent()) this.#arrived(data, performance.now() - began);
    } catch (error) {
      if (isCurrent()) this.#failed(error);
    } finally {
      clearTimeout(slow);
      if (isCurrent()) this.#loading = null;
    }
  }

  #arrived(data, duration) {
    this.#newest = data;
    this.#restsUntil = duration > SLOW_MS / 2 ? performance.now() + this.rest * duration : 0;
    this.box.ariaBusy = "false";
    this.report("");
    this.#present();
  }

  #present() {
    if (this.#newest === this.#drawn) return;
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(this.box, true);
    const isPaused = Boolean(this.onpause && this.#drawn && isSelected);
    this.onpause?.(isPaused);
    if (!isPaused) this.draw((this.#drawn = this.#newest));
  }

  #failed(error) {
    if (!(error instanceof Refused)) throw error;
    if (error.mayPass) this.#retry = setTimeout(() => this.refresh(), RETRY_MS);
    else this.#hide();
    this.report(error.mayPass ? `${error.message} Trying again shortly.` : error.message, error);
  }
}
