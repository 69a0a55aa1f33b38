// One request and its answer, through `wasi:http`. It is no part of the API.

import { handle } from "wasi:http/outgoing-handler@0.2.10";
import { Fields, OutgoingBody, OutgoingRequest } from "wasi:http/types@0.2.10";
import { drop, payload } from "./host.js";
import { Writer } from "./streams.js";
import { until } from "./wait.js";

const CHUNK = 64 << 10;
/** A body of up to this size is read even if nobody asks for it, which frees its handles. */
const READ_AHEAD = 256 << 10;

/** @typedef {{ url: URL, method: string, headers: Map<string, string>, body?: Uint8Array }} Asked */

/**
 * @param {Asked} asked
 * @param {AbortSignal} signal
 */
export async function exchange(asked, signal) {
  signal.throwIfAborted();
  /** @type {unknown[]} Dropped from the last. */
  const held = [];
  /** @type {(resource: any) => any} */
  const hold = (resource) => held[held.push(resource) - 1];
  try {
    const request = prepare(asked);
    const body = asked.body?.length ? hold(request.body()) : undefined;
    const future = handle(request, undefined);
    // It is not waited for, as a server may answer before it has read all.
    if (body) upload(held.pop(), asked.body, signal);
    hold(future);
    await until(future, signal);
    const { tag, val } = future.get().val;
    if (tag === "err") throw { payload: val };
    /** @type {[string, Uint8Array][]} */
    const entries = hold(hold(val).headers()).entries();
    const text = (/** @type {Uint8Array} */ bytes) =>
      Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
    return {
      status: Number(val.status()),
      headers: entries.map(
        ([name, value]) => /** @type {[string, string]} */ ([name, text(value)]),
      ),
      body: download(val.consume(), signal),
    };
  } catch (error) {
    throw failure(error, asked.url);
  } finally {
    held.reverse().forEach(drop);
  }
}

/** @param {Asked} asked */
function prepare({ url, method, headers, body }) {
  const fields = new Fields();
  const length =
    body || method === "POST" || method === "PUT"
      ? [["content-length", `${body?.length ?? 0}`]]
      : [];
  for (const [name, value] of [
    ...[...headers].filter(([name]) => name !== "content-length"),
    ...length,
  ]) {
    try {
      fields.append(
        name,
        Uint8Array.from(value, (character) => character.charCodeAt(0)),
      );
    } catch (error) {
      // As in a browser, a header that is the host's to set is left out.
      if (payload(error).tag === "forbidden") continue;
      drop(fields);
      throw error;
    }
  }
  const request = new OutgoingRequest(fields);
  try {
    request.setMethod({ tag: "other", val: method });
    request.setScheme({ tag: url.protocol === "https:" ? "HTTPS" : "HTTP" });
    request.setAuthority(url.host);
    request.setPathWithQuery(url.pathname + url.search);
    return request;
  } catch (error) {
    drop(request);
    throw error;
  }
}

/**
 * If it fails, the answer says why.
 * @param {any} body
 * @param {Uint8Array | undefined} rest
 * @param {AbortSignal} signal
 */
async function upload(body, rest, signal) {
  const writer = new Writer(body.write());
  try {
    while (rest?.length) {
      await until(writer, signal);
      rest = writer.offer(rest);
    }
    writer.close();
    OutgoingBody.finish(body, undefined);
  } catch {
    writer.close();
    if (rest?.length) drop(body);
  }
}

/**
 * @param {any} body
 * @param {AbortSignal} signal
 * @returns {ReadableStream<Uint8Array>}
 */
function download(body, signal) {
  const [stream, end] = [body.stream(), new AbortController()];
  const abort = () => close(signal.reason);
  const close = (/** @type {unknown} */ reason) => {
    if (end.signal.aborted) return;
    end.abort(reason);
    signal.removeEventListener("abort", abort);
    [stream, body].forEach(drop);
  };
  signal.addEventListener("abort", abort);
  return new ReadableStream(
    {
      async pull(controller) {
        for (;;) {
          end.signal.throwIfAborted();
          try {
            const bytes = stream.read(BigInt(CHUNK));
            if (bytes.length) return controller.enqueue(bytes);
          } catch (error) {
            const { tag, val } = payload(error);
            drop(val);
            close(undefined);
            if (tag === "closed") return controller.close();
            throw new TypeError("NetworkError: the answer broke off");
          }
          await until(stream, end.signal);
        }
      },
      cancel: close,
    },
    { highWaterMark: READ_AHEAD, size: (bytes) => bytes.length },
  );
}

/**
 * @param {unknown} error
 * @param {URL} url
 */
function failure(error, url) {
  const { tag = "invalid", val } = payload(error) ?? {};
  return new TypeError(
    `NetworkError: ${url.origin}: ${typeof val === "string" ? val : tag.replaceAll("-", " ")}`,
  );
}
