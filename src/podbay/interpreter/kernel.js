// Runs JavaScript cells as a browser's console does: with top-level await, and declarations that may be repeated.
{
  const fs = require("node:fs"), net = require("node:net"), util = require("node:util"), vm = require("node:vm");
  const [requests, replies] = process.argv.splice(1).map(Number);
  const session = new (require("node:inspector").Session)();
  session.connect();
  const post = util.promisify(session.post).bind(session);
  const hidden = (name, value) => Object.defineProperty(globalThis, name, { value, configurable: true });
  hidden("__import", (specifier, options) => import(specifier, options));

  // A cell is a script, so its imports become calls.
  const withoutImports = (code) => {
    if (!/\bimport\b/.test(code)) return code;
    const edits = [];
    const visit = (node) => {
      if (node.type === "ImportExpression") edits.push([node.start, node.start, "__"]);
      if (node.type === "ImportDeclaration") {
        const module = `await __import(${node.source.raw})`;
        const member = (each) => (each.imported ? `[${JSON.stringify(each.imported.name ?? each.imported.value)}]` : "");
        const bind = (each) =>
          `var ${each.local.name} = (${module})${each.type === "ImportDefaultSpecifier" ? ".default" : member(each)};`;
        edits.push([node.start, node.end, node.specifiers.map(bind).join(" ") || `void ${module};`]);
      }
      for (const child of Object.values(node).flat()) if (child?.type) visit(child);
    };
    try {
      visit(require("acorn").parse(code, { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true }));
    } catch {
      return code; // the engine has the better message
    }
    edits.sort((a, b) => b[0] - a[0]);
    return edits.reduce((text, [start, end, insert]) => text.slice(0, start) + insert + text.slice(end), code);
  };

  const local = async ({ objectId, value, unserializableValue }) => {
    if (!objectId && !unserializableValue) return [value];
    const taken = [];
    hidden("__take", (found) => taken.push(found));
    const global = (await post("Runtime.evaluate", { expression: "globalThis", objectGroup: "cell" })).result.objectId;
    const argument = objectId ? { objectId } : { unserializableValue };
    await post("Runtime.callFunctionOn", { objectId: global, functionDeclaration: "(v) => __take(v)", arguments: [argument] });
    return taken;
  };

  const failure = (error) => ({
    type: "error",
    name: String(error?.name ?? "Error"),
    value: String(error?.message ?? util.inspect(error)),
    traceback: String(error?.stack ?? "").split(/\n +at [^\n]*node:inspector/)[0],
  });

  const evaluate = async (code) => {
    const request = { expression: withoutImports(code), replMode: true, awaitPromise: true, objectGroup: "cell" };
    hidden("__start", () => post("Runtime.evaluate", request));
    // Only this can stop a cell that never yields.
    const answer = await vm.runInThisContext("__start()", { breakOnSigint: true });
    const [value] = await local(answer.exceptionDetails?.exception ?? answer.result);
    if (answer.exceptionDetails) return [failure(value)];
    return value === undefined ? [] : [{ type: "result", main: true, data: { "text/plain": util.inspect(value) } }];
  };

  let interrupt = () => {};
  process.on("SIGINT", () => interrupt(new Error("interrupted")));
  for (const event of ["uncaughtException", "unhandledRejection"]) process.on(event, (error) => console.error(error));

  const input = new net.Socket({ fd: requests, writable: false }).on("close", () => process.exit());
  require("node:readline").createInterface({ input }).on("line", async (line) => {
    const { code, lasting, passing } = JSON.parse(line);
    Object.assign(process.env, lasting);
    const before = Object.keys(passing).map((name) => [name, process.env[name]]);
    Object.assign(process.env, passing);
    const interrupted = new Promise((_, reject) => (interrupt = reject));
    const events = await Promise.race([evaluate(code), interrupted]).catch((error) => [failure(error)]);
    for (const [name, value] of before) value === undefined ? delete process.env[name] : (process.env[name] = value);
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
    fs.writeFileSync(replies, JSON.stringify(events) + "\n");
  });
}
