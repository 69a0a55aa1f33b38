// Prints the names and contents of the files in the folder that its argument names, or fetches a URL.

import { getArguments } from "wasi:cli/environment@0.2.12";
import { getDirectories } from "wasi:filesystem/preopens@0.2.12";

function show(path) {
  const [root] = getDirectories().find(([, name]) => name === "/");
  const folder = root.openAt({}, path, { directory: true }, { read: true });
  const entries = folder.readDirectory();
  const names = [];
  for (let entry = entries.readDirectoryEntry(); entry; entry = entries.readDirectoryEntry()) {
    names.push(entry.name);
  }
  for (const name of names.sort()) {
    const [bytes] = folder.openAt({}, name, {}, { read: true }).read(256n, 0n);
    console.log(`${name}: ${new TextDecoder().decode(bytes)}`);
  }
}

export const run = {
  async run() {
    const [, target] = getArguments();
    if (target.startsWith("http")) {
      const failed = () => "no answer";
      console.log(await fetch(target).then((response) => response.text(), failed));
    } else {
      show(target);
    }
  },
};
