export const add = {
  description: "Adds two numbers.",
  inputSchema: { type: "object", required: ["a", "b"], properties: { a: { type: "number" }, b: { type: "number" } } },
  execute: async (/** @type {{a: number, b: number}} */ { a, b }) => ({ sum: a + b }),
};
