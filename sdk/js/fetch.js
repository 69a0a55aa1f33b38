// The web's `fetch`. The engine's own never frees its handles, and follows no redirect.

import { exchange } from "./http.js";

const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 20;
const EMPTY = [204, 205, 304];

/** It still serves `data:` and `blob:`. */
const enginesFetch = globalThis.fetch;

/**
 * @param {string | URL | Request} input
 * @param {RequestInit} [init]
 * @returns {Promise<Response>}
 */
export async function fetch(input, init) {
  const { signal: given, redirect = "follow", ...rest } = init ?? {};
  const request = new Request(input, rest);
  let [url, method] = [new URL(request.url), request.method];
  if (!isWeb(url)) return enginesFetch(request);
  const signal = given ?? request.signal ?? new AbortController().signal;
  const headers = new Map(request.headers);
  let body = request.body ? new Uint8Array(await request.arrayBuffer()) : undefined;

  for (let hops = 0; ; hops++) {
    url.hash = "";
    const answer = await exchange({ url, method, headers, body }, signal);
    const { status } = answer;
    const location = answer.headers.find(([name]) => name === "location")?.[1];
    if (!REDIRECTS.includes(status) || location === undefined || redirect === "manual") {
      const isEmpty = EMPTY.includes(status) || method === "HEAD";
      if (isEmpty) await answer.body.cancel();
      const response = new Response(isEmpty ? null : answer.body, {
        // A server may send a higher one than the constructor takes.
        status: Math.min(status, 599),
        headers: answer.headers,
      });
      return Object.defineProperties(response, {
        status: { value: status },
        url: { value: url.href },
        redirected: { value: hops > 0 },
      });
    }
    await answer.body.cancel();
    const next = new URL(
      location.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`),
      url,
    );
    if (redirect === "error" || hops === MAX_REDIRECTS || !isWeb(next)) {
      throw new TypeError(`NetworkError: the redirect to ${next} is not followed`);
    }
    if (status === 303 ? method !== "HEAD" : status < 303 && method === "POST") {
      [method, body] = ["GET", undefined];
      for (const name of headers.keys()) if (name.startsWith("content-")) headers.delete(name);
    }
    if (next.origin !== url.origin)
      for (const name of ["authorization", "cookie"]) headers.delete(name);
    url = next;
  }
}

/** @param {URL} url */
function isWeb(url) {
  return url.protocol === "http:" || url.protocol === "https:";
}
