// The token lasts as long as the tab, and travels only in a header.
const KEY = "prefold-admin-token";

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value.trim()),
  forget: () => sessionStorage.removeItem(KEY),
};

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get())); // fetch refuses other characters
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
    headers: { Authorization: `Bearer ${bytes}` },
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Refused(response.status, body.error?.message ?? `The proxy answered ${response.status}.`);
}
