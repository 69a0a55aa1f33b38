// Prints src/protocol.ts, from the schema of the `bghost` that $BGHOST names.

const { execFileSync } = require("node:child_process");
const { compile } = require("json-schema-to-typescript");

/** Names that would hide a global type, or that say too little outside Rust's modules. */
const NAMES = { Record: "TaskRecord", Notification: "TaskNotification", Nothing: "Empty" };

const object = (properties) => ({
  type: "object",
  additionalProperties: false,
  properties,
  required: Object.keys(properties),
});
const mapValues = (table, change) =>
  Object.fromEntries(Object.entries(table).map(([key, value]) => [key, change(value)]));

/** Writes a schema that repeats all fields of `$defs[name]` as that type and the rest. */
function extending($defs, name, schema) {
  const base = $defs[name].properties;
  const same = (key) => JSON.stringify(base[key]) === JSON.stringify(schema.properties?.[key]);
  if (schema === $defs[name] || !Object.keys(base).every(same)) return schema;
  const own = Object.entries(schema.properties).filter(([key]) => !(key in base));
  const rest = { ...object(Object.fromEntries(own)), required: schema.required };
  return { description: schema.description, allOf: [{ $ref: `#/$defs/${name}` }, rest] };
}

/** Beside a `$ref`, a description would make a numbered copy of the type. */
const bareReferences = (_, value) => (value?.$ref ? { $ref: value.$ref } : value);

async function main() {
  const text = execFileSync(process.env.BGHOST ?? "bghost", ["serve", "--schema"]);
  const { $defs, methods, to_client, error } = JSON.parse(text, bareReferences);
  const [start, respawn] = [methods["task/start"], methods["task/respawn"]];
  if (!start.params.$ref) {
    $defs.TaskSpec = start.params;
    start.params = { $ref: "#/$defs/TaskSpec" };
    respawn.params = extending($defs, "TaskSpec", respawn.params);
  }
  // A schema without a type would become an object.
  $defs.Changed.properties.request.tsType = "unknown";
  $defs.Changed = extending($defs, "Record", $defs.Changed);
  const { description, oneOf, ...common } = $defs.Notification;
  const variants = oneOf.map((variant) => extending($defs, "Record", variant));
  $defs.Notification = { description, allOf: [common, { oneOf: variants }] };
  $defs.Nothing = { tsType: "Record<string, never>" };
  for (const [name, schema] of Object.entries($defs)) schema.title = NAMES[name] ?? name;

  const root = object({
    methods: object(mapValues(methods, object)),
    to_client: object(mapValues(to_client, object)),
    error,
  });
  const types = await compile({ ...root, $defs }, "Protocol", {
    additionalProperties: false,
    bannerComment: "// Generated from `bghost serve --schema` by `npm run generate`. Do not edit.",
    style: { printWidth: 100, bracketSpacing: true, trailingComma: "all" },
  });
  process.stdout.write(types.replace(/\/\*\*\n *\* (.*)\n *\*\//g, "/** $1 */"));
}

main();
