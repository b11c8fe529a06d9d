// The token lasts as long as the tab, and travels only in a header.
const KEY = "prefold-admin-token";

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value.trim()),
  forget: () => sessionStorage.removeItem(KEY),
  onrejected: () => {},
};

/** The status is 0 if no answer came. */
export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** True if the same call may succeed later. */
  get mayPass() {
    return !(this.status >= 400 && this.status < 500);
  }
}

export const get = (path, query, signal) => send(path, query, signal, (response) => response.json());

export const getFile = (path, query) =>
  send(path, query, undefined, async (response) => {
    const [, name] = /filename\*=UTF-8''(.*)/.exec(response.headers.get("Content-Disposition")) ?? [];
    return new File([await response.blob()], decodeURIComponent(name ?? path), { type: "text/csv" });
  });

async function send(path, query = {}, signal, read) {
  const given = Object.entries(query).filter(([, value]) => value);
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get())); // fetch refuses other characters
  const headers = { Authorization: `Bearer ${bytes}` };
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, { headers, signal }).catch(unreachable);
  if (response.ok) return read(response).catch(unreachable);
  const body = await response.json().catch(() => ({}));
  if (response.status === 401 || (response.status === 403 && path === "summary")) token.onrejected();
  throw new Refused(response.status, body.error?.message ?? `The proxy answered ${response.status}.`);
}

function unreachable() {
  throw new Refused(0, "The proxy cannot be reached.");
}
