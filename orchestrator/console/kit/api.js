// The daemon's API, under the token of this tab.

import { parse } from "./json.js";

const TOKEN = "orkas.token";
const TIMEOUT_MS = 30_000;
const NO_ANSWER = "The daemon does not answer.";
const MAY_BE_DONE = "No reply came from the daemon, so this may or may not have been done.";

/** The request may have reached the daemon all the same. */
export class NoReply extends Error {}

export class Refusal extends Error {
  /** @param {number} status @param {{code: string, message: string}} error */
  constructor(status, { code, message }) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export const session = {
  /** @type {Caller} */
  caller: { name: "", roles: [], scopes: null },
  /** Hears of a token that stopped working. */
  expired: () => {},
  /** @param {Role} role */
  may: (role) => session.caller.roles.includes(role),
  token: () => sessionStorage.getItem(TOKEN),
  /** @param {string | null} token */
  keep: (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN)),
};

/**
 * A path with a query, in which no part can be taken for syntax.
 * @param {string[]} path
 * @param {Record<string, string | number | null | undefined>} query
 */
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return path.map(encodeURIComponent).join("/") + (given.length ? `?${search}` : "");
}

/** A link to a page of the console. @type {typeof address} */
export const page = (path, query) => `#/${address(path, query)}`;

/** @param {string} route @param {RequestInit} options */
export async function send(route, options = {}) {
  const [token, headers] = [session.token(), new Headers(options.headers)];
  if (token) headers.set("authorization", `Bearer ${token}`);
  const reply = await fetch(`../v1/${route}`, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new NoReply(NO_ANSWER);
  });
  if (reply.ok) return reply;
  if (reply.status === 401) session.expired();
  const body = await reply.json().catch(() => null);
  // An error in another shape than the daemon's is a proxy's, which may have passed the request on.
  if (!body?.error && reply.status >= 500) throw new NoReply(NO_ANSWER);
  throw new Refusal(reply.status, body?.error ?? { message: `The daemon answered ${reply.status}.` });
}

/** @param {string} route @param {RequestInit} options @param {string} silence What to say if no reply comes. */
async function call(route, options, silence) {
  try {
    const reply = await send(route, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return parse((await reply.text()) || "null");
  } catch (error) {
    throw error instanceof Refusal ? error : new NoReply(silence);
  }
}

/** @type {<T>(path: string[], query?: Parameters<typeof address>[1]) => Promise<T>} */
export const get = (path, query) => call(address(path, query), {}, NO_ANSWER);

/** A POST that changes nothing. @type {<T>(path: string[], body: unknown) => Promise<T>} */
export const lookUp = (path, body) =>
  call(address(path), { method: "POST", body: JSON.stringify(body) }, NO_ANSWER);

/** @type {<T>(path: string[], body?: unknown, headers?: HeadersInit) => Promise<T>} */
export const post = (path, body = {}, headers = {}) =>
  call(address(path), { method: "POST", body: JSON.stringify(body), headers }, MAY_BE_DONE);

/** Gives null if it was gone already, as after a reply that was lost. @type {<T>(path: string[]) => Promise<T | null>} */
export const remove = (path) => call(address(path), { method: "DELETE" }, MAY_BE_DONE).catch(nullIfMissing);

/** @param {unknown} error */
export function nullIfMissing(error) {
  if (error instanceof Refusal && error.status === 404) return null;
  throw error;
}
