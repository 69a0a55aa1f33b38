export default {
  // The host provides these modules, so the bundler must leave them alone.
  external: /^bghost:/,
  // jco's default rewrites async functions and private fields, and warns of each BigInt literal.
  transform: { target: "es2022" },
  plugins: [
    {
      // jco would swap `Error`, `console`, the timers and more for thousands of lines that imitate
      // Node, and give a `process` that bghost does not serve.
      name: "engine-globals",
      /** @param {{ transform: { inject: Record<string, unknown> } }} options */
      options(options) {
        const { AbortController, AbortSignal, Buffer, global } = options.transform.inject;
        const inject = { AbortController, AbortSignal, Buffer, global };
        return { ...options, transform: { ...options.transform, inject } };
      },
    },
  ],
};
