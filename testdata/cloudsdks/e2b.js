// Drives the E2B stand-in with E2B's own SDK, which reads the E2B_* variables.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { AuthenticationError, CommandExitError, NotFoundError, RateLimitError, Sandbox, TimeoutError } from "e2b";

async function listed(metadata, state) {
  const ids = [];
  for (const pages = Sandbox.list({ query: { metadata, state } }); pages.hasNext; ) {
    ids.push(...(await pages.nextItems()).map((each) => each.sandboxId));
  }
  return ids;
}
const secondsLeft = async (sandbox) => Math.round(((await sandbox.getInfo()).endAt - Date.now()) / 60_000) * 60;

await assert.rejects(Sandbox.create("claude", { apiKey: "wrong" }), AuthenticationError);
await assert.rejects(Sandbox.create("missing"), /template 'missing' not found/);
await assert.rejects(Sandbox.create("claude", { network: { allowOut: ["example.com"] } }), /0\.0\.0\.0\/0/);

const metadata = { app: "contract", awkward: "a b/c" };
const network = { allowOut: ["example.com"], denyOut: ["0.0.0.0/0"], allowPublicTraffic: false };
const sandbox = await Sandbox.create("claude", { metadata, network, timeoutMs: 600_000, lifecycle: { onTimeout: "pause" } });
const other = await Sandbox.create("claude", { metadata: { app: "contract" } });
await assert.rejects(Sandbox.create("claude"), RateLimitError);
assert.deepEqual(await listed({ app: "contract" }), [other.sandboxId, sandbox.sandboxId]);
assert.deepEqual(await listed(metadata), [sandbox.sandboxId]);
assert.equal(await secondsLeft(sandbox), 600);
await sandbox.setTimeout(7_200_000);
assert.equal(await secondsLeft(sandbox), 3600, "the plan clamps in silence");

const { commands, files } = sandbox;
const result = await commands.run('echo "$A $PWD"; echo e >&2', { envs: { A: "b" }, cwd: "/tmp" });
assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, "b /tmp\n", "e\n"]);
await assert.rejects(commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
await assert.rejects(commands.run("true", { cwd: "/nowhere" }), /does not exist/);
await assert.rejects(commands.run("sleep 60", { timeoutMs: 300 }), TimeoutError);

const cat = await commands.run("cat", { background: true, stdin: true, envs: { ECHOED: "yes" } });
assert.equal((await commands.list()).find((each) => each.pid === cat.pid).envs.ECHOED, "yes");
await commands.sendStdin(cat.pid, "typed\n");
await commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "typed\n");
const sleeper = await commands.run("sleep 60", { background: true });
assert.equal(await sleeper.kill(), true);
await assert.rejects(sleeper.wait(), (error) => error.exitCode === -1);
assert.equal(await commands.kill(99999), false);

const bytes = randomBytes(300_000);
assert.equal((await files.write("a/b.bin", new Blob([bytes]))).path, "/home/user/a/b.bin");
assert.equal((await commands.run("stat -c %a a/b.bin")).stdout, "644\n");
await assert.rejects(files.read("/home/user/zz"), NotFoundError);

await sandbox.pause();
assert.equal(await sandbox.isRunning(), false);
assert.deepEqual(await listed({ app: "contract" }, ["paused"]), [sandbox.sandboxId]);
const resumed = await Sandbox.connect(sandbox.sandboxId);
assert.ok(bytes.equals(await resumed.files.read("a/b.bin", { format: "bytes" })));

for (const each of [sandbox, other]) {
  assert.deepEqual([await Sandbox.kill(each.sandboxId), await Sandbox.kill(each.sandboxId)], [true, false]);
}
await assert.rejects(Sandbox.connect(sandbox.sandboxId), NotFoundError);
console.log("passed");
