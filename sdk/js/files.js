// Files, which the engine itself lacks. The manifest must declare `Read` or `Edit`.

import { getDirectories } from "wasi:filesystem/preopens@0.2.0";
import { PluginError } from "./errors.js";
import { bytes, concat, drop, payload } from "./host.js";

const CHUNK = 1 << 20;

/** @type {Record<string, [import("./errors.js").ErrorKind, string]>} */
const ERRORS = {
  access: ["denied", "permission denied"],
  "not-permitted": ["denied", "permission denied"],
  "no-entry": ["not-found", "no such file or folder"],
  "is-directory": ["failed", "it is a folder"],
  "bad-descriptor": ["failed", "it is a folder"],
  "not-directory": ["failed", "it is not a folder"],
};

/** @type {{ folder: any, prefix: string }[] | undefined} */
let roots;

/**
 * A file's text.
 * @param {string} path
 */
export function readText(path) {
  return new TextDecoder().decode(readBytes(path));
}

/**
 * A file's bytes.
 * @param {string} path
 */
export function readBytes(path) {
  return open(path, {}, { read: true }, (file) => {
    const parts = [];
    for (let offset = 0; ; ) {
      const [part, ended] = file.read(BigInt(CHUNK), BigInt(offset));
      parts.push(part);
      offset += part.length;
      if (ended) return concat(parts);
    }
  });
}

/**
 * Creates or replaces a file.
 * @param {string} path
 * @param {string | Uint8Array} data
 */
export function writeFile(path, data) {
  const all = bytes(data);
  open(path, { create: true, truncate: true }, { write: true }, (file) => {
    for (let offset = 0; offset < all.length; ) {
      offset += Number(file.write(all.slice(offset, offset + CHUNK), BigInt(offset)));
    }
  });
}

/**
 * What a folder holds, sorted by name.
 * @param {string} path
 * @returns {{ name: string, isFolder: boolean }[]}
 */
export function readFolder(path) {
  return open(path, { directory: true }, { read: true }, (folder) => {
    const stream = folder.readDirectory();
    const entries = [];
    try {
      for (let entry = stream.readDirectoryEntry(); entry; entry = stream.readDirectoryEntry()) {
        entries.push({ name: entry.name, isFolder: entry.type === "directory" });
      }
    } finally {
      drop(stream);
    }
    return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
  });
}

/**
 * Opens a path as WASI's libc would: within the longest preopened folder that begins it.
 * @template T
 * @param {string} path
 * @param {object} how
 * @param {object} rights
 * @param {(descriptor: any) => T} act
 */
function open(path, how, rights, act) {
  const bare = (/** @type {string} */ name) => `${name}/`.replace(/^(\.?\/)+/, "");
  roots ??= /** @type {[any, string][]} */ (getDirectories())
    .map(([folder, name]) => ({ folder, prefix: bare(name) }))
    .sort((a, b) => b.prefix.length - a.prefix.length);
  const root = roots.find(({ prefix }) => bare(path).startsWith(prefix));
  if (!root) throw new PluginError("denied", `${path}: permission denied`);
  const within =
    bare(path)
      .slice(root.prefix.length)
      .replace(/^\/+|\/$/g, "") || ".";
  let descriptor;
  try {
    descriptor = root.folder.openAt({ symlinkFollow: true }, within, how, rights);
    return act(descriptor);
  } catch (error) {
    const code = payload(error);
    const [kind, words] = ERRORS[code] ?? ["failed", code.replaceAll("-", " ")];
    throw new PluginError(kind, `${path}: ${words}`);
  } finally {
    drop(descriptor);
  }
}
