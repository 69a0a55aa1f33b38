// Shows the latest release of a GitHub repository. The host adds the token, if the user grants one.

import { executor, PluginError } from "./bghost/executor.js";

/**
 * @typedef {object} Release
 * @property {string} tag_name
 * @property {string} html_url
 * @property {string | null} [published_at]
 * @property {{ name: string, size: number }[]} [assets]
 */

export const run = executor(async (task) => {
  const repository = task.arg(0);
  if (!/^[\w-]+\/(?!\.+$)[\w.-]+$/.test(repository)) {
    throw new PluginError("invalid", `\`${repository}\` is not OWNER/REPO`);
  }
  const api = (task.args[1] ?? "https://api.github.com").replace(/\/+$/, "");
  if (!/^https?:\/\/./.test(api)) {
    throw new PluginError("invalid", `\`${api}\` is not an http or https URL`);
  }

  const release = await latest(api, repository);
  const date = release.published_at?.slice(0, 10) ?? "not published";
  const assets = (release.assets ?? []).map(({ name, size }) => `  ${name} (${size} bytes)`);
  return [`${repository} ${release.tag_name} (${date})`, release.html_url, ...assets].join("\n");
});

/**
 * @param {string} api
 * @param {string} repository
 * @returns {Promise<Release>}
 */
async function latest(api, repository) {
  const headers = { accept: "application/vnd.github+json", "user-agent": "bghost-releases" };
  const url = `${api}/repos/${repository}/releases/latest`;
  const response = await fetch(url, { headers }).catch(() => {
    throw new PluginError("failed", `cannot reach ${api}`);
  });
  if (response.status === 404) {
    throw new PluginError("not-found", `${repository} has no release, or is private or missing`);
  }
  if (!response.ok && response.headers.get("x-ratelimit-remaining") === "0") {
    throw new PluginError("limit", "the rate limit is used up; Secret(github) gives a higher one");
  }
  const body = await response.json().catch(() => undefined);
  if (response.ok && body?.tag_name) return body;
  const reason = body?.message ?? "that is not a release";
  throw new PluginError("failed", `${api} answered ${response.status}: ${reason}`);
}
