import assert from "node:assert/strict";
import { Sandbox, CommandExitError } from "e2b";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";

const sandbox = await Sandbox.create({ metadata: { from: "js" }, envs: { A: "1" } });
try {
  assert.equal((await sandbox.commands.run("echo $A")).stdout, "1\n");
  await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);

  let changed;
  const change = new Promise((resolve) => (changed = resolve));
  const watch = await sandbox.files.watchDir("/home/user", changed);
  await sandbox.files.write([{ path: "one", data: "1" }, { path: "deep/two", data: new Blob(["2"]) }]);
  assert.equal((await change).name, "one");
  await watch.stop();
  assert.equal(await sandbox.files.read("deep/two"), "2");
  assert.equal(await (await fetch(await sandbox.downloadUrl("one"))).text(), "1");

  let screen = "";
  const terminal = await sandbox.pty.create({ cols: 91, rows: 27, onData: (data) => (screen += Buffer.from(data)) });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /27 91/);

  await sandbox.pause();
  const [listed] = await Sandbox.list({ query: { metadata: { from: "js" } } }).nextItems();
  assert.deepEqual([listed.sandboxId, listed.state], [sandbox.sandboxId, "paused"]);
  assert.equal(await (await Sandbox.connect(sandbox.sandboxId)).files.read("one"), "1");
} finally {
  await sandbox.kill();
}

const interpreter = await Interpreter.create();
try {
  assert.equal((await interpreter.runCode("6 * 7")).text, "42");
  const context = await interpreter.createCodeContext({ language: "bash", cwd: "/etc" });
  assert.deepEqual((await interpreter.runCode("pwd", { context })).logs.stdout, ["/etc\n"]);
} finally {
  await interpreter.kill();
}
console.log("done");
